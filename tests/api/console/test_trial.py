"""Trying a model: files, the views of a result, exact numbers, and copied code."""

import ast
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver.support.select import Select

from api.console.copies import run_copies
from api.console.repository import HOSTILE, HOSTILE_SETTING
from support.server import ROOT, arrays

pytestmark = pytest.mark.system


def mixed(ids=((1,),), x=((1.0,),), size=(1, 1, 1, 1), **envelope):
    return {"model": "mixed", "inputs": {"ids": ids, "x": x, "size": size}, **envelope}


def test_a_dropped_digit_gives_its_labels(shipped, examples):
    digit = ROOT / "examples" / "digit.png"
    reply = examples.http.post(
        "/predict?model=lenet-qat", content=digit.read_bytes(), headers={"content-type": "image/png"}
    )
    scores = arrays(reply)["probabilities"][0]
    shipped.show("lenet-qat")
    shipped.drop(digit)
    shipped.outcome()
    assert shipped.view() == "Labels"
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    assert shipped.texts(".classes tbody th") == [names[index] for index in np.argsort(-scores)[:5]]
    assert shipped.texts(".classes td:last-child")[0] == f"{scores.max():.2%}"


def test_a_pipeline_s_labels_name_the_classes(page):
    page.show("ranked")
    page.sees(".title", "Pipeline")
    page.write_request({"model": "ranked", "input": [[1, 2, 3]]})
    page.run()
    assert page.texts(".classes tbody tr") == ["dog9", f"{HOSTILE_SETTING}6"]


def test_a_dropped_npy_gives_before_and_after(shipped, examples, tmp_path):
    image = np.random.default_rng(0).uniform(0.3, 0.7, (1, 1, 10, 14)).astype("float32")
    np.save(tmp_path / "noise.npy", image)
    shipped.show("super-resolution")
    shipped.drop(tmp_path / "noise.npy")
    shipped.outcome()
    assert shipped.view() == "Picture"
    assert "float32 [1, 1, 10, 14]" in shipped.sees(".file")
    larger = examples.predict("super-resolution", {"image": image})["output"]
    for title, expected in (("Before", image), ("After", larger)):
        drawn = shipped.pixels(f"canvas[aria-label={title}]")[..., 0]
        np.testing.assert_allclose(drawn, expected[0, 0].clip(0, 1) * 255, atol=0.51)

    Image.new("RGB", (20, 12), "grey").save(tmp_path / "photo.jpg")
    shipped.find("input[type=file]").send_keys(str(tmp_path / "photo.jpg"))
    shipped.sees(".pictures figcaption", "After 60 \N{MULTIPLICATION SIGN} 36")
    shipped.find(".pictures img[alt='photo.jpg']")
    assert "no colour" not in shipped.sees(".stage")


@pytest.mark.parametrize(("size", "is_file"), [((20, 12), False), ((520, 490), True)])
def test_a_colour_photo_s_grey_result_is_explained_and_a_large_one_comes_as_png(
    shipped, tmp_path, size, is_file
):
    file = tmp_path / f"{size[0]}.jpg"
    Image.new("RGB", size, "red").save(file)
    shipped.show("super-resolution")
    shipped.drop(file)
    assert shipped.outcome().startswith("version 1")
    shown = shipped.sees(".stage", "takes one channel")
    assert f"After {3 * size[0]} \N{MULTIPLICATION SIGN} {3 * size[1]}" in shown
    assert ("PNG" in shown) == is_file
    shipped.click("Copy as curl")
    assert ("Accept: image/png" in shipped.sees(".snippet pre")) == is_file
    if is_file:
        shipped.click("Copy as Python")
        subprocess.run(
            [sys.executable, "-c", shipped.sees(".snippet pre", "httpx")], cwd=tmp_path, check=True
        )
        assert Image.open(tmp_path / "result.png").width == 3 * size[0]

    shipped.driver.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    shipped.click("Download")
    shipped.until((tmp_path / "after.png").exists, "the download")
    assert Image.open(tmp_path / "after.png").width == 3 * size[0]
    shipped.click("Enlarge")
    width = shipped.find("dialog img").rect["width"]
    shipped.click("Zoom in")
    assert shipped.find("dialog img").rect["width"] > 1.9 * width > 2000
    shipped.click("Close")
    shipped.find(".pictures figure:first-child img")


def test_a_reply_past_what_the_browser_can_read_names_the_limit(page):
    refusal = page.script(
        """const real = fetch, piece = new Uint8Array(26e6);
        const endless = new Response(new ReadableStream({ pull: (stream) => stream.enqueue(piece) }));
        return import("./static/api.js").then(({ call }) => {
            window.fetch = async () => ((window.fetch = real), endless);
            return call("predict").catch((error) => error.message);
        })"""
    )
    assert "past the 250 MB that the console can read" in refusal


@pytest.mark.parametrize("form", ["dense", "coo", "b64"])
def test_a_sparse_result_is_a_heat_map_in_any_format(shipped, examples, form):
    points = {"points": [[0, 4, 6], [0, 20, 9]], "values": [[1, 2, 3], [4, 5, 6]]}
    expected = examples.predict("sparse-conv", {"values": points})["output"][0, :, :, 2]
    shipped.show("sparse-conv")
    shipped.write_request({"model": "sparse-conv", "input": points, "output_format": form})
    shipped.run()
    assert shipped.view() == "Heat map"
    shipped.type("2", ".stage input")
    shipped.sees(".heat code", "output[0, :, :, 2]")
    shipped.run()  # The channel stays.
    shipped.sees(".heat code", "output[0, :, :, 2]")
    opacity = shipped.pixels(".heat-grid canvas")[..., 3]
    np.testing.assert_array_equal(opacity > 0, expected != 0)
    assert opacity.argmax() == np.abs(expected).argmax()


@pytest.mark.parametrize(
    ("size", "expected", "caption"),
    [
        ([1, 3, 9, 12], "Picture", "Output 12 \N{MULTIPLICATION SIGN} 9"),
        ([1, 9, 12, 3], "Picture", "Output 12 \N{MULTIPLICATION SIGN} 9"),
        ([2, 16, 9, 12], "Heat map", "grown[0, 0, :, :]"),
        ([1, 1000, 1, 1], "Top classes", "Score"),
        ([1, 1, 1, 1], "JSON", '"grown"'),
        ([0, 3, 9, 12], "JSON", '"data": []'),
    ],
)
def test_the_shape_chooses_the_view(page, size, expected, caption):
    page.show("mixed")
    page.write_request(mixed(size=size, outputs=["grown"]))
    page.run()
    assert page.view() == expected
    assert caption in page.sees(".stage")


def test_long_integers_and_nan_arrive_and_return_unchanged(page):
    ids, x = [[2**63 - 1, 2**53 + 1, -(2**53) - 1]], [["NaN", "-Infinity", 0.1]]
    page.show("mixed")
    page.write_request(mixed(ids, x, outputs=["same_ids", "same_x"], id='a "9007199254740993" ]'))
    page.run()
    assert "NaN in 1 of 3" in page.sees(".stage")
    Select(page.find(".spread select")).select_by_index(0)
    reply = json.loads(page.sees(".stage pre"))
    assert [output["data"] for output in reply["outputs"].values()] == [ids, x]
    page.click("Top classes")
    assert page.texts(".classes td:last-child") == list(map(str, ids[0]))


def test_indices_with_values_are_seen_from_above(page):
    picture = page.script(
        """return import("./static/result/sparse_pair.js").then(({ fromAbove }) => {
            const { shape, values } = fromAbove([
                { dtype: "int64", shape: [4, 3], values: BigInt64Array.from(arguments[0].flat(), BigInt) },
                { dtype: "float32", shape: [3, 2], values: Float32Array.of(1, -5, 2, 3, 7, 0) },
            ]);
            return [shape, [...values]];
        })""",
        [[0, 0, 0], [0, 9, 4], [0, 0, 1], [2, 2, 0]],
    )
    assert picture == [[1, 2, 3], [0, 0, -5, 7, 0, 0]]


def test_a_large_example_is_shown_short_and_sent_whole(shipped):
    shipped.show("face-embedding")
    shipped.click("Tensors")
    assert len(shipped.sees(".editor pre", "… 108 more")) < 30_000
    assert shipped.run().startswith("version 1")
    assert shipped.view() == "Heat map"


def test_a_large_reply_is_cut_short(page):
    page.show("mixed")
    page.write_request(mixed(size=[1, 1, 1500, 1100], outputs=["grown"]))
    assert "MB" in page.run()
    assert page.pixels(".pictures canvas").shape[:2] == (1500, 1100)
    page.click("JSON")
    text = page.sees(".stage pre")
    assert len(text) < 2000
    assert "… 1,090 more" in text
    assert "… 1,496 more" in text


def test_files_that_cannot_be_sent_are_explained(page, tmp_path):
    page.expected = ["/predict.* 400"]
    for name in ("notes.txt", "cut.npy"):
        (tmp_path / name).write_text("nothing")
    page.show("scale")
    page.click("Example")
    assert page.run().startswith("version 2")
    page.drop(tmp_path / "notes.txt")
    page.sees(".editor .callout", "Cannot send notes.txt")
    assert page.texts(".result, .head [role=status]") == ["", "Run the request to see its result."]
    assert page.texts(".request button:disabled") == ["Run", "Copy as curl", "Copy as Python"]
    page.drop(tmp_path / "cut.npy")
    assert page.outcome() == "400 invalid_input"


def test_an_edit_outlasts_a_look_at_another_model(page):
    page.show("mixed")
    page.write_request('{"half": "done')
    page.show("ranked")
    page.click("Example")
    page.sees("textarea", '"ranked"')
    page.show("mixed")
    assert page.sees("textarea") == '{"half": "done'


def test_the_example_loads_once_the_server_is_back(page, proxy):
    page.expected = ["/models.* 502"]
    page.driver.refresh()
    page.show("scale")
    proxy.canned = dict.fromkeys(["/models", "/models/det/example"], (502, ""))
    page.sees("#offline")
    page.show("det")
    page.sees(".editor .callout", "Cannot load the example")
    proxy.canned = {}
    page.sees(".editor .code", '"det"')


def test_copied_json_runs(page, tmp_path):
    page.show(HOSTILE)
    page.click("Example")
    sent = json.loads(page.sees("textarea"))["inputs"]["x"]
    reply, printed = run_copies(page, tmp_path)
    assert reply["outputs"] == ast.literal_eval(printed)["outputs"] == {"y": sent}


def test_a_copied_file_request_runs(page, tmp_path):
    file = tmp_path / "it's $HOME.npy"
    np.save(file, np.float32([[1, 2, 3]]))
    page.show("scale", version=1)
    page.drop(file)
    reply, printed = run_copies(page, tmp_path)
    assert reply["outputs"]["y"]["data"] == [[2, 4, 6]]
    assert "[[2., 4., 6.]]" in printed


def test_a_copied_large_example_runs(shipped, tmp_path):
    shipped.show("face-embedding-onnx")
    shipped.click("Tensors")
    reply, printed = run_copies(shipped, tmp_path)
    assert reply["outputs"] == ast.literal_eval(printed)["outputs"]
    assert reply["outputs"]["feature"]["shape"] == [2, 128]
