"""Hold a picture's result against a toolkit's, as the scripts in tests/references keep them."""

import base64
import io

import numpy as np
from PIL import Image


def mask_of(result):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(result["mask"]))))


def differences(result, expected):
    """The largest of each kind. What must be equal is asserted."""
    if "embedding" in expected:
        return {"embedding": np.abs(np.subtract(result["embedding"], expected["embedding"])).max()}
    if "diagonal" in expected:
        mask = mask_of(result)
        assert [result["width"], result["height"]] == expected["size"] == list(mask.shape[::-1])
        counts = np.bincount(mask.ravel(), minlength=len(expected["pixels"]))
        assert {each["index"]: each["pixels"] for each in result["labels"]} == {
            index: count for index, count in enumerate(counts) if count
        }
        moved = np.abs(counts - expected["pixels"]).max() / mask.size
        return {"mask": max(moved, np.mean(np.diagonal(mask) != list(map(int, expected["diagonal"]))))}
    key = "labels" if "labels" in expected else "objects"
    theirs = sorted(expected[key], key=lambda each: -each["score"])
    assert [each["index"] for each in result[key]] == [each["index"] for each in theirs]
    worst = {}
    for own, other in zip(result[key], theirs, strict=True):
        assert own["label"] == other.get("label", own["label"])
        for name in other.keys() & {"score", "box"}:
            worst[name] = max(worst.get(name, 0), np.abs(np.subtract(own[name], other[name])).max())
    return worst


def assert_alike(result, expected):
    allowed = {"score": 2e-3, "box": 1, "embedding": 1e-3, "mask": 1e-3}
    found = differences(result, expected)
    assert all(size <= allowed[kind] for kind, size in found.items()), found
    return found
