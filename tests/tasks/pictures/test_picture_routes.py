"""Pictures through a real server."""

import base64
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.picture_exports import PADDLE, PICTURES, classifier, picture
from support.picture_models import write_export
from support.picture_results import assert_alike
from support.server import MODELS, ROOT, Server, arrays

PADDLEX = json.loads(Path(__file__).with_name("paddlex.json").read_text())
DIGIT = (ROOT / "examples/digit.png").read_bytes()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for name, file in {
        "short-side": "inference.yml",
        "picodet": "infer_cfg.yml",
        "resized": "deploy.yaml",
    }.items():
        write_export(models / name, PADDLE[name][0], {file: PADDLE[name][1]})
    write_export(models / "unknown-op", "classifier", {"inference.yml": classifier({"RandAugment": None})})
    for name in ("lenet-qat", "face-embedding-onnx"):
        shutil.copytree(MODELS / name, models / name)
    (models / "chain").mkdir()
    (models / "chain/pipeline.yaml").write_text("steps: [{model: short-side}]")
    with Server(models) as server:
        yield server


def send(server, route, model, *files, **options):
    parts = [("image", ("file", data)) for data in files]
    return server.http.post(f"/{route}", params={"model": model} if model else {}, files=parts, **options)


def results(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["results"]


def test_a_bad_picture_can_be_marked_among_the_others(server):
    files = (DIGIT, DIGIT[:-30], b"no picture")
    assert send(server, "classify", "lenet-qat", *files).status_code == 400
    good, *bad = results(send(server, "classify", "lenet-qat", *files, data={"on_error": "mark"}))
    assert good["labels"][0]["label"] == "seven"
    assert [(each["error"][:7], each["code"]) for each in bad] == [
        (f"Item {n}:", "invalid_input") for n in (2, 3)
    ]


@pytest.mark.parametrize("name", ["short-side", "picodet", "resized"])
def test_the_toolkits_answer_for_each_picture(server, name):
    route, expected = PADDLEX[name]["route"], PADDLEX[name]["results"]
    assert server.model(name)["task"] == route
    for key, result in zip(PICTURES, results(send(server, route, name, *PICTURES.values())), strict=True):
        assert assert_alike(result, expected[f"{key}.png"])


def test_boxes_stay_with_their_caller(server):
    files = [picture(60 + 7 * number, 150 - 5 * number) for number in range(16)]
    alone = [results(send(server, "detect", None, data))[0] for data in files]
    with ThreadPoolExecutor(16) as threads:
        together = list(threads.map(lambda data: results(send(server, "detect", None, data))[0], files))
    for own, other in zip(alone, together, strict=True):
        assert assert_alike(own, other)["box"] < 1e-3


@pytest.mark.parametrize("model", ["short-side", "chain"])
def test_the_exporters_steps_drive_predict(server, model):
    expected = PADDLEX["short-side"]["results"]["wide.png"]["labels"]
    (scores,) = arrays(send(server, "predict", model, PICTURES["wide"]))["y"]
    assert [scores[each["index"]] for each in expected] == pytest.approx(
        [each["score"] for each in expected], abs=1e-4
    )
    body = {"model": "picodet", "input": {"image": base64.b64encode(PICTURES["wide"]).decode()}}
    assert arrays(server.http.post("/predict", json=body))["boxes"].shape == (3, 6)


@pytest.mark.parametrize("route", ["detect", "segment"])
def test_the_drawn_picture(server, route):
    reply = send(server, route, None, PICTURES["turned"], headers={"Accept": "image/png"})
    assert Image.open(io.BytesIO(reply.content), formats=["PNG"]).size == (90, 157)


@pytest.mark.parametrize("route", ["classify", "predict"])
def test_an_unknown_op_refuses_pictures_and_not_tensors(server, route):
    reply = send(server, route, "unknown-op", PICTURES["wide"])
    assert reply.status_code == 400
    assert "RandAugment" in reply.text
    assert server.predict("unknown-op", {"x": np.zeros((1, 3, 24, 32))})["y"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"%PDF-1.7\n", "is a PDF file"),
        (PICTURES["wide"][:900], "cut short"),
        (b"plain words", "no known type"),
    ],
    ids=["pdf", "cut", "text"],
)
def test_a_file_that_is_no_picture(server, data, words):
    reply = send(server, "classify", "short-side", data)
    assert reply.status_code == 400
    assert words in reply.text


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "GIF"])
def test_the_example_reads_a_digit(server, kind):
    file = io.BytesIO()
    Image.open(io.BytesIO(DIGIT)).save(file, kind)
    as_body = {"content": file.getvalue(), "headers": {"Content-Type": f"image/{kind.lower()}"}}
    as_json = {"json": {"input": {"image": base64.b64encode(file.getvalue()).decode()}}}
    (scores,) = arrays(send(server, "predict", "lenet-qat", DIGIT))["probabilities"]
    for request in (as_body, as_json, {"files": {"image": file.getvalue()}}):
        (result,) = results(server.http.post("/classify?model=lenet-qat", **request))
        assert result["labels"][0] == {"label": "seven", "index": 7, "score": pytest.approx(scores[7])}


def test_the_example_backbone_embeds(server):
    (result,) = results(send(server, "embed", None, DIGIT))
    (feature,) = arrays(send(server, "predict", "face-embedding-onnx", DIGIT))["feature"]
    np.testing.assert_allclose(result["embedding"], feature, rtol=1e-6)
