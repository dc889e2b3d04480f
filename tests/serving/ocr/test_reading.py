"""The real PP-OCR models on drawn pages. tests/references/paddlex_ocr.py puts the same pages to PaddleX."""

import io
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import ocr_models
from support.ocr_pages import LETTER, cases, page, saved
from support.server import Server, arrays

CASES = cases()
TITLE = saved(page(LETTER[:1], (1700, 260)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        ocr_models.lay_out(tmp_path_factory.mktemp("ppocr"), "onnx", ("det", "rec", "cls"))
    ) as server:
        yield server


def read(server, file, **query):
    response = server.http.post("/ocr", content=file, params=query)
    assert response.status_code == 200, response.text
    return response.json()["results"]


@pytest.mark.parametrize("name", CASES)
def test_a_drawn_page_is_read_exactly_and_in_order(server, name):
    make, expected = CASES[name]
    results = read(server, make())
    assert [[line["text"] for line in result["lines"]] for result in results] == expected
    assert [result["text"] for result in results] == list(map("\n".join, expected))
    if name == "photo":
        assert (results[0]["width"], results[0]["height"]) == (3000, 4000)


def test_a_bad_file_can_be_marked_among_the_others(server):
    files = [("file", data) for data in (b"%PDF-cut", TITLE, TITLE[:-200])]
    results = server.http.post("/ocr?on_error=mark", files=files).json()["results"]
    assert [result.get("code") or result["text"] for result in results] == [
        "invalid_input",
        LETTER[0],
        "invalid_input",
    ]


def test_box_and_score_are_those_of_paddlex(server):
    [line] = read(server, saved(page(LETTER[:1])))[0]["lines"]
    assert np.abs(np.subtract(line["polygon"], [[133, 115], [608, 123], [607, 167], [133, 159]])).max() <= 1
    assert line["score"] == pytest.approx(0.9993, abs=2e-3)


def test_callers_share_batches_and_their_lines_do_not_depend_on_each_other(server, tmp_path):
    files = [TITLE, saved(page([LETTER[0]] * 2 + [LETTER[4]], (1700, 460)))] * 2
    alone = [read(server, file)[0]["lines"] for file in files[:2]]
    ocr_models.lay_out(tmp_path, "onnx", ("det", "rec", "cls"))
    (tmp_path / "rec/model.yaml").write_text("batching: {max_wait_ms: 200}")  # Else only where that pays.
    with Server(tmp_path) as batching, ThreadPoolExecutor(4) as callers:
        together = [results[0]["lines"] for results in callers.map(lambda file: read(batching, file), files)]
        runs, rows = (batching.metric(f"oarlock_batch_size_{part}", model="rec") for part in ("count", "sum"))
    for lines, expected in zip(together, alone * 2, strict=True):
        assert lines == [{**line, "score": pytest.approx(line["score"], abs=1e-5)} for line in expected]
    assert rows >= 8 > runs


def test_the_result_is_drawn_on_the_page(server):
    response = server.http.post("/ocr", content=TITLE, headers={"accept": "image/png"})
    pixels = np.asarray(Image.open(io.BytesIO(response.content)), int)
    down, across = np.nonzero(pixels[..., 0] - pixels[..., 2] > 100)
    polygon = np.array(read(server, TITLE)[0]["lines"][0]["polygon"])
    assert pixels.shape == (260, 1700, 3)
    assert [across.max(), down.max()] == pytest.approx(polygon.max(axis=0), abs=3)


def test_the_example_is_read_and_the_settings_are_shown(server):
    example = server.http.get("/models/ocr/example?task=true").json()
    assert server.http.post("/ocr", json=example).json()["results"][0]["text"] == "Departure\n10:45"
    described = server.model("ocr")
    assert described["task"] == "ocr"
    assert "text detector det: resize: long side at most 960, sides to multiples of 32" in described["steps"]


def test_pictures_on_predict_are_prepared_as_the_export_says(server):
    line = b64encode(saved(page(["2866"], (400, 260)).crop((125, 112, 245, 165)))).decode()
    [[scores]] = arrays(
        server.http.post("/predict", json={"model": "rec", "input": {"image": line}})
    ).values()
    characters = ["", *ocr_models.recogniser_settings()["PostProcess"]["character_dict"], " "]
    best = scores.argmax(axis=1)
    assert "".join(characters[index] for index in best[np.diff(best, prepend=0) != 0]) == "2866"
    assert len(scores) == 320 // 8


def test_the_front_loads_no_picture_library(server):
    read(server, CASES["blank"][0]())
    with Path(f"/proc/{server.process.pid}/maps").open() as mapped:
        assert not [line for line in mapped if any(name in line for name in ("cv2", "pdfium", "pyclipper"))]


@pytest.mark.paddle
def test_old_paddle_exports_with_a_text_file_and_no_settings(tmp_path):
    for kind in ("det", "rec"):
        ocr_models.copy_weights(tmp_path / kind, kind, "paddle")
    (tmp_path / "rec/ppocr_keys_v1.txt").write_bytes(ocr_models.dictionary_file().read_bytes())
    (tmp_path / "reader").mkdir()
    (tmp_path / "reader/pipeline.yaml").write_text("ocr: {detect: det, recognize: rec}")
    with Server(tmp_path) as server:
        assert read(server, TITLE)[0]["text"] == LETTER[0]
        assert server.model("reader")["notes"] == [
            "det has no inference.yml, so it gets the usual settings of PP-OCR."
        ]
