"""The answers of PaddleX 3.7.2 and transformers 5.27, which the scripts in tests/references recorded."""

import json
from pathlib import Path

import pytest

from support.picture_exports import HUGGING_FACE, PADDLE, PICTURES, fingerprint
from support.picture_models import Loaded
from support.picture_results import assert_alike

PADDLEX, TRANSFORMERS = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_text()) for name in ("paddlex", "transformers")
)


def processor(name):
    kind, settings = HUGGING_FACE[name]
    return {"preprocessor_config.json": settings | {"image_processor_type": f"{kind}ImageProcessor"}}


@pytest.mark.parametrize("name", PADDLE)
def test_paddlex(tmp_path, name):
    network, settings = PADDLE[name]
    model = Loaded(tmp_path, network, {"inference.yml": settings})
    assert model.task.route == PADDLEX[name]["route"]
    for key, data in PICTURES.items():
        assert assert_alike(model.answer(data), PADDLEX[name]["results"][f"{key}.png"])


@pytest.mark.parametrize("name", HUGGING_FACE)
def test_transformers_pixels(tmp_path, name):
    model = Loaded(tmp_path, "pooled", processor(name))
    for key, data in PICTURES.items():
        own, theirs = fingerprint(model.tensors(data)["pixel_values"]), TRANSFORMERS[name][key]["pixels"]
        assert own["shape"] == theirs["shape"]
        assert own["sums"] == pytest.approx(theirs["sums"], rel=1e-5, abs=1e-4)


@pytest.mark.parametrize(("name", "family"), [("detr", "Detr"), ("rt-detr", "RTDetr")])
def test_transformers_boxes(tmp_path, name, family):
    config = {"architectures": [f"{family}ForObjectDetection"], "id2label": {"0": "cat", "2": "dog"}}
    model = Loaded(tmp_path, "queries", processor(name) | {"config.json": config})
    for key, data in PICTURES.items():
        result, tensors = model.answer(data), model.tensors(data)
        assert assert_alike(result, TRANSFORMERS[name][key])["box"] < 1e-3
        assert {(each["index"], each["label"]) for each in result["objects"]} >= {
            (0, "cat"),
            (1, "1"),
            (2, "dog"),
        }
        assert tensors["pixel_mask"].all()
        assert tensors["pixel_mask"].shape[1:] == tensors["pixel_values"].shape[2:]


def test_transformers_masks(tmp_path):
    config = {"architectures": ["SegformerForSemanticSegmentation"]}
    model = Loaded(tmp_path, "pooled", processor("segformer") | {"config.json": config})
    for key, data in PICTURES.items():
        counts = {each["index"]: each["pixels"] for each in model.answer(data)["labels"]}
        assert counts == pytest.approx(dict(enumerate(TRANSFORMERS["segformer"][key]["counts"])), abs=2)
