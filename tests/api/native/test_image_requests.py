"""Images through a real server."""

import base64
import io
import subprocess

import numpy as np
import pytest
from PIL import Image

from support.ocr_pages import saved
from support.programs import require
from support.server import ROOT, arrays

PIXELS = np.random.default_rng(1).integers(0, 256, (12, 20, 3), np.uint8)
TENSOR = (PIXELS.transpose(2, 0, 1)[None] / 255).astype(np.float32)
AS_PNG = {"accept": "image/png"}


FILE = saved(Image.fromarray(PIXELS))
TEXT = base64.b64encode(FILE).decode()


def upload(server, model, *files, **options):
    return server.http.post(f"/predict?model={model}", files=[("x", file) for file in files], **options)


def test_every_form_gives_the_same_tensor(server):
    texts = (TEXT, [TEXT], f"data:image/png;base64,{TEXT}", base64.encodebytes(FILE).decode())
    replies = [server.post("rgb", {"x": {"image": text}}) for text in texts]
    replies.append(upload(server, "rgb", FILE))
    for label in ("image/png", "image/jpeg", "IMAGE/*; q=1", "application/x-npy"):
        replies.append(server.http.post("/predict?model=rgb", content=FILE, headers={"content-type": label}))
    for reply in replies:
        np.testing.assert_array_equal(arrays(reply)["y"], TENSOR)


def test_several_images_are_a_batch_in_order(server):
    flipped = saved(Image.fromarray(PIXELS[::-1]))
    in_json = server.post("rgb", {"x": {"image": [TEXT, base64.b64encode(flipped).decode()]}})
    for reply in (in_json, upload(server, "rgb", FILE, flipped)):
        np.testing.assert_array_equal(arrays(reply)["y"], np.concatenate([TENSOR, TENSOR[:, :, ::-1]]))


def test_a_large_image_in_json(server):
    noise = np.random.default_rng(2).integers(0, 256, (1100, 1100, 3), np.uint8)
    text = base64.b64encode(saved(Image.fromarray(noise))).decode()
    body = {"model": "rgb bytes é", "input": {"image": text}}
    reply = server.http.post("/predict", json=body, headers={"accept": "application/x-npy"})
    assert reply.headers["x-oarlock-model"] == "rgb%20bytes%20%C3%A9"
    np.testing.assert_array_equal(np.load(io.BytesIO(reply.content))[0], noise)


@pytest.mark.parametrize("model", ["caffe", "chain"])
def test_settings_apply_and_a_png_reply_undoes_them(server, model):
    expected = (PIXELS[:, :, ::-1] - np.array([104, 117, 123])) / [1, 2, 4]
    np.testing.assert_array_equal(arrays(upload(server, model, FILE))["y"][0], expected.transpose(2, 0, 1))
    reply = upload(server, model, FILE, headers=AS_PNG)
    assert reply.headers["content-type"] == "image/png"
    np.testing.assert_array_equal(Image.open(io.BytesIO(reply.content)), PIXELS)


def test_settings_that_cannot_fit_fail_the_load(server):
    model = server.model("misfit")
    assert model["state"] == "failed"
    assert "model.yaml: inputs.x.image.mean: it lists 2 values" in model["error"]


@pytest.mark.parametrize(
    ("model", "node", "words"),
    [
        ("unclear", {"image": TEXT}, "set `layout`"),
        ("matrix", {"image": TEXT}, "cannot take an image"),
        ("rgb", {"image": []}, "one or more"),
        ("rgb", {"image": [TEXT, 1]}, "one or more"),
        ("rgb", {"image": None}, "base64"),
        ("rgb", {"image": ""}, "is empty"),
        ("rgb", {"image": "photo.png"}, "not valid base64"),
        ("rgb", {"image": "https://example.invalid/photo.png"}, "fetches nothing"),
        ("rgb", {"image": TEXT[:400]}, "cut short"),
        ("rgb", {"image": base64.b64encode(saved(Image.fromarray(PIXELS), "PDF")).decode()}, "is a PDF"),
        ("rgb", {"image": TEXT, "shape": [1, 3, 12, 20]}, "no 'shape' beside it"),
        ("rgb", {"imag": TEXT}, "did you mean 'image'"),
    ],
)
def test_refusals_name_the_input_and_the_cause(server, model, node, words):
    reply = server.post(model, {"x": node})
    assert reply.status_code == 400
    assert reply.json()["error"].startswith("Input 'x'")
    assert words in reply.json()["error"]


@pytest.mark.parametrize(("model", "side"), [("thumbnail", 2100), ("rgb", 1300)])
def test_source_and_result_are_both_limited(server, model, side):
    reply = upload(server, model, saved(Image.new("1", (side, side))))
    assert (reply.status_code, "--max-tensor-mb" in reply.json()["error"]) == (413, True)


def test_the_deadline_covers_decoding(server):
    reply = upload(server, "thumbnail&timeout_ms=0.001", FILE)
    assert (reply.status_code, "timeout_ms" in reply.json()["error"]) == (504, True)


@pytest.mark.system
def test_curl_classifies_a_digit(examples):
    command = [require("curl"), "-sf", "--noproxy", "*", f"{examples.url}/predict?model=lenet-qat"]
    command += ["-F", f"image=@{ROOT / 'examples/digit.png'}", "-H", "Accept: application/x-npy"]
    scores = np.load(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    assert scores[0, 7] > 0.9


def test_a_colour_photograph_comes_back_three_times_larger(examples):
    photo = Image.fromarray(PIXELS[:4, :6]).resize((60, 40), Image.Resampling.BICUBIC)
    reply = examples.http.post(
        "/predict?model=super-resolution", files={"image": saved(photo, "JPEG")}, headers=AS_PNG
    )
    enlarged = Image.open(io.BytesIO(reply.content))
    assert (enlarged.size, enlarged.mode) == ((180, 120), "L")
    plain = photo.convert("L").resize(enlarged.size, Image.Resampling.BICUBIC)
    assert np.abs(np.asarray(enlarged, float) - plain).mean() < 4
