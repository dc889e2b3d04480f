"""The views of the tasks' answers, each against what the API itself replies."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.support.select import Select

from api.console.copies import run_copies
from api.console.repository import HOSTILE_SETTING
from oarlock.codecs.run_lengths import decode_mask
from support.ocr_fakes import bars
from support.ocr_pages import document

pytestmark = pytest.mark.system

CELLS = (
    "return [...document.querySelectorAll('.stage tr')].map(row => [...row.cells].map(c => c.textContent))"
)


@pytest.fixture(autouse=True)
def labels_stay_text(page):
    yield
    assert page.script("return document.getElementById('injected')") is None


@pytest.fixture
def photo(tmp_path):
    """Red, green and blue bands. It is stored on its side, as a phone does."""
    pixels = np.zeros((60, 120, 3), "uint8")
    for band, (start, end) in enumerate([(0, 60), (60, 100), (100, 120)]):
        pixels[:, start:end, band] = 255
    turn = Image.Exif()
    turn[0x0112] = 6
    file = tmp_path / "photo.jpg"
    Image.fromarray(pixels).rotate(90, expand=True).save(file, exif=turn, quality=100, subsampling=0)
    return file


def dropped(page, keyed, model, route, file):
    """What the API answers for the file, once the page shows its own result."""
    page.show(model)
    page.drop(file)
    assert page.outcome().startswith("version 1")
    return keyed.http.post(f"/{route}?model={model}", files={"file": file.read_bytes()}).json()["results"]


def copied(page, label):
    page.driver.execute_cdp_cmd(
        "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    )
    page.click(label)
    page.sees(".stage [role=status]", "Copied")
    return page.script("return navigator.clipboard.readText()")


def test_a_photo_gives_labels_with_bars(page, keyed, photo):
    [result] = dropped(page, keyed, "classifier", "classify", photo)
    assert page.script(CELLS)[1:] == [
        [each["label"], "", f"{each['score']:.2%}"] for each in result["labels"]
    ]
    assert HOSTILE_SETTING in page.texts(".stage th")
    assert (
        page.find(".bar-fill")
        .get_attribute("style")
        .startswith(f"width: {int(100 * result['labels'][0]['score'])}")
    )
    reply, printed = run_copies(page, photo.parent)
    assert (reply["results"], printed.strip()) == ([result], str([result]))


def test_boxes_lie_on_the_photo(page, keyed, photo):
    [result] = dropped(page, keyed, "detector", "detect", photo)
    assert page.texts(".words tbody th") == [each["label"] for each in result["objects"]] != []
    picture, box = page.find(".overlaid img").rect, page.find(".box:last-child").rect
    zoom = 120 / picture["width"]
    assert picture["height"] * zoom == pytest.approx(60, abs=0.5)
    left, top = box["x"] - picture["x"], box["y"] - picture["y"]
    drawn = np.array([left, top, left + box["width"], top + box["height"]]) * zoom
    np.testing.assert_allclose(drawn, result["objects"][0]["box"], atol=1)


def test_a_mask_has_the_colours_of_its_key(page, keyed, photo):
    [result] = dropped(page, keyed, "segmenter", "segment", photo)
    classes = np.array(Image.open(io.BytesIO(base64.b64decode(result["mask"]))))
    drawn = page.pixels("canvas.mask")
    swatches = page.script(
        "return [...document.querySelectorAll('.swatch')].map(e => getComputedStyle(e).backgroundColor)"
    )
    assert len(set(swatches)) == 3
    for label, swatch in zip(result["labels"], swatches, strict=True):
        assert {f"rgb({r}, {g}, {b})" for r, g, b, _ in drawn[classes == label["index"]]} == {swatch}
    assert page.texts(".words tbody th") == [label["label"] for label in result["labels"]]


def test_a_tiff_which_the_browser_cannot_show_is_drawn_by_the_server(page, keyed, tmp_path):
    Image.new("RGB", (90, 50), "red").save(file := tmp_path / "photo.tif")
    dropped(page, keyed, "segmenter", "segment", file)
    assert page.find(".overlaid img").get_property("naturalWidth") == 90


def test_a_photo_s_lines_are_outlined_beside_text_that_is_copied(page, keyed, tmp_path):
    bars(2).save(file := tmp_path / "note.png")
    [result] = dropped(page, keyed, "ocr", "ocr", file)
    assert page.sees(".read") == result["text"] + "\n" == f"{HOSTILE_SETTING}\n" * 2
    ActionChains(page.driver, duration=0).move_to_element(
        page.find(".read .block:last-child span:last-child")
    ).perform()
    corners = [",".join(map(str, corner)) for corner in result["lines"][1]["polygon"]]
    assert page.find("polygon.lit").get_attribute("points") == " ".join(corners)
    assert copied(page, "Copy text") == result["text"]


def test_each_page_of_a_pdf_is_drawn(page, keyed, tmp_path):
    (file := tmp_path / "two.pdf").write_bytes(document([bars(1), bars(2, (300, 160))]))
    results = dropped(page, keyed, "ocr", "ocr", file)
    for at, result in enumerate(results):
        Select(page.find(".stage select")).select_by_index(at)
        assert page.find(f"img[alt='Page {at + 1}']").get_property("naturalWidth") == result["width"]
        assert len(page.texts(".read span")) == len(page.texts(".overlaid polygon")) == at + 1
    assert run_copies(page, tmp_path)[0]["results"] == results
    assert page.find(".overlaid").rect["width"] > 550
    assert page.texts("g.block text") == [str(at + 1) for at in range(len(results[1]["blocks"]))]
    markdown = keyed.http.post("/ocr?pages=2", content=file.read_bytes(), headers={"accept": "text/markdown"})
    assert page.sees(".markdown") == markdown.text
    assert copied(page, "Copy all pages") == "\n\n".join(result["text"] for result in results)


def test_sentences_give_their_similarities(page, keyed, tmp_path):
    texts = ["good boat", f"bad {HOSTILE_SETTING}", "it's a query"]
    page.show("embedder")
    page.type("\n\n".join(texts))
    page.run()
    reply, printed = run_copies(page, tmp_path)
    assert printed.strip() == str(reply["results"])
    vectors = np.array([result["embedding"] for result in reply["results"]])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert page.script(CELLS)[1:] == [
        [f"{at + 1} {texts[at]}", *(f"{cosine:.2f}" for cosine in row)]
        for at, row in enumerate(vectors @ vectors.T)
    ]
    page.type("good")
    page.run()
    assert "2 values" in page.sees(".stage")


def test_documents_are_ranked(page, tmp_path):
    page.expected = ["/rerank.* 400"]
    page.show("reranker")
    page.type("boat", ".query input")
    page.type(f"bad\ngood good\n{HOSTILE_SETTING}")
    page.run()
    assert page.texts(".stage tbody th") == ["good good", HOSTILE_SETTING, "bad"]
    reply, printed = run_copies(page, tmp_path)
    assert [result["index"] for result in reply["results"]] == [1, 2, 0]
    assert str(reply["results"]) in printed
    page.type(" ")
    assert page.run() == "400 invalid_input"
    assert "documents" in page.sees(".result .callout")


def test_each_sentence_gets_its_labels(page):
    page.show("mood")
    page.type("good\nbad bad")
    page.run()
    assert page.texts(".quoted, .stage tbody tr:first-child th") == ["good", "glad", "bad bad", "sad"]


def test_pasted_and_dropped_rows_give_a_table(page, tmp_path):
    page.show("table")
    page.click("Table")
    assert page.sees("textarea").startswith("a,b,c\n")
    page.type("c\tb\ta\n0\t0\t99\n\n0\t99\t0\n")
    page.run()
    assert page.script(CELLS) == [
        ["Row", "Label", "Probability", "c", "b", "a"],
        ["2", "cat", "100.00%", "0", "0", "99"],
        ["4", HOSTILE_SETTING, "100.00%", "0", "99", "0"],
    ]
    reply, printed = run_copies(page, tmp_path)
    assert str(reply["results"]) in printed

    (file := tmp_path / "rows.csv").write_text('1;"2,5";3\r\n' * 250, "utf-8-sig")
    page.show("scale")
    page.drop(file)
    page.outcome()
    assert page.script(CELLS)[1] == ["1", "3", "7.5", "9", "1", "2,5", "3"]
    page.sees(".stage", "The first 200 of 250")
    page.click("Tensors")


def test_a_scan_is_seen_from_above(page, tmp_path):
    points = np.float32([[0, 0, 0, 0.5], [20, 0, 1, 0.5], [20, 10, 2, 0.5]])
    points.tofile(file := tmp_path / "it's, a scan.bin")
    page.show("points")
    page.drop(file)
    page.outcome()
    assert "3 points. x runs right, 0 to 20; y runs up, 0 to 10" in page.sees(".scan figcaption")
    opacity = page.pixels(".scan canvas")[..., 3]
    assert (opacity[[8, -8]][:, [8, -8]] > 0).tolist() == [[False, True], [True, True]]
    reply, printed = run_copies(page, tmp_path)
    assert reply["outputs"]["y"]["data"] == points.tolist()
    assert "20." in printed

    page.expected = ["/predict.* 400"]
    np.save(file := tmp_path / "wider.npy", np.pad(points[:2], [(0, 0), (0, 1)]))
    page.drop(file)
    assert page.outcome() == "400 invalid_input"
    page.type("5", ".editor input")
    page.run()
    page.sees(".scan figcaption", "2 points")


def on_the_photo(page, selector):
    """The box of an element, in the pixels of a photo that is 120 wide."""
    picture, shape = page.find(".overlaid img").rect, page.find(selector).rect
    left, top = shape["x"] - picture["x"], shape["y"] - picture["y"]
    return np.array([left, top, left + shape["width"], top + shape["height"]]) * 120 / picture["width"]


def test_masks_keypoints_and_rotated_boxes_lie_on_the_photo(page, keyed, photo):
    [[masked]] = (result["objects"] for result in dropped(page, keyed, "masks", "detect", photo))
    assert np.array_equal(page.pixels("canvas.masks")[..., 3] > 0, decode_mask(masked["mask"]))
    assert "AGPL" in page.sees("#facts")
    [[posed]] = (result["objects"] for result in dropped(page, keyed, "pose", "detect", photo))
    assert len(page.texts(".shapes circle")) == 1
    middle = on_the_photo(page, ".shapes circle").reshape(2, 2).mean(axis=0)
    np.testing.assert_allclose(middle, posed["keypoints"][0][:2], atol=1)
    [[turned]] = (result["objects"] for result in dropped(page, keyed, "rotated", "detect", photo))
    np.testing.assert_allclose(on_the_photo(page, ".shapes polygon"), turned["box"], atol=1)


def test_a_webp_that_is_stored_on_its_side_is_shown_upright_under_its_outlines(page, keyed, tmp_path):
    turn = Image.Exif()
    turn[0x0112] = 6
    bars(2).rotate(90, expand=True).save(file := tmp_path / "note.webp", exif=turn, lossless=True)
    [result] = dropped(page, keyed, "ocr", "ocr", file)
    assert page.find(".overlaid img").get_property("naturalWidth") == result["width"] == bars(2).width


def test_entities_are_marked_in_the_text(page):
    text = f"\N{ROWBOAT} {HOSTILE_SETTING} Oslo\n李明 boat"
    page.show("tagger")
    page.type(text)
    page.run()
    assert (page.sees(".entities"), page.texts(".entities mark")) == (text, ["Oslo", "李明"])
    assert page.find("mark").get_attribute("data-label") == HOSTILE_SETTING


def test_a_sparse_vector_shows_its_heaviest_words(page, tmp_path):
    page.show("sparse")
    page.type("good Oslo")
    page.run()
    assert page.texts(".stage tbody th") == ["Oslo", "good", "[SEP]", "[CLS]"]
    reply, printed = run_copies(page, tmp_path)
    assert str(reply["results"]) in printed


def test_a_dropped_text_file_is_a_text_on_each_line_and_what_was_typed_is_kept(page, tmp_path):
    page.show("embedder")
    page.type("my own words")
    (tmp_path / "lines.txt").write_text("good\r\nbad\r\nboat\r\n", "utf-8-sig")
    page.drop(tmp_path / "lines.txt")
    page.outcome()
    assert page.texts(".stage tbody th") == ["1 good", "2 bad", "3 boat"]
    (tmp_path / "wrong.doc").write_text("")
    page.drop(tmp_path / "wrong.doc")
    page.click("Back to what you typed")
    assert page.sees("textarea") == "my own words"


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("a|b|c|note\n99|0|0|x, y\n", ["2", "cat", "100.00%", "99", "0", "0", "x, y"]),
        ("Sales in May\n\na,b,c\n99,0,0\n", ["4", "cat", "100.00%", "99", "0", "0"]),
        ("99,5;0,5;0\n", ["1", "cat", "100.00%", "99,5", "0,5", "0"]),
    ],
)
def test_the_cells_are_those_that_the_server_read(page, text, row):
    page.show("table")
    page.click("Table")
    page.type(text)
    page.run()
    assert page.script(CELLS)[1:] == [row]


def test_a_large_answer_keeps_its_digits_and_many_rows_can_be_copied(page, tmp_path):
    page.show("optional")
    page.click("Table")
    # Chromium takes minutes to insert so many lines as typing.
    page.script("arguments[0].value = arguments[1]", page.find("textarea"), "118517.53\n" * 15_000)
    page.run()
    assert page.script(CELLS)[1][1] == "237035.06"
    assert len(run_copies(page, tmp_path)[0]["results"]) == 15_000
