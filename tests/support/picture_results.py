"""Hold a picture's result against a toolkit's, as the scripts in tests/references keep them."""

import base64
import io

import numpy as np
from PIL import Image

from oarlock.codecs.run_lengths import decode_mask

_NUMBERS = {"score", "box", "polygon", "keypoints"}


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
    ours, worst = list(result[key]), {}
    assert len(ours) == len(expected[key])
    assert [each["score"] for each in ours] == sorted((each["score"] for each in ours), reverse=True)
    for other in sorted(expected[key], key=lambda each: -each["score"]):
        # Rounding may swap two objects whose scores are all but equal.
        tied = [each for each in ours if ours[0]["score"] - each["score"] < 1e-4 and "box" in each] or ours[
            :1
        ]
        ours.remove(own := min(tied, key=lambda each: _apart(each, other)))
        assert (own["index"], own["label"]) == (other["index"], other.get("label", own["label"]))
        found = {name: np.abs(np.subtract(own[name], other[name])).max() for name in other.keys() & _NUMBERS}
        if "keypoints" in other:
            found["score"] = max(
                found["score"], np.abs(np.subtract(own["keypoints"], other["keypoints"]))[:, 2].max()
            )
        if "mask_edges" in other:
            mask, edges = decode_mask(own["mask"]).ravel(), other["mask_edges"]
            theirs = np.cumsum(np.bincount(edges, minlength=mask.size)) % 2 == 1
            found["object's mask"] = (mask ^ theirs).sum() / (mask | theirs).sum()
        worst |= {name: max(worst.get(name, 0), size) for name, size in found.items()}
    return worst


def _apart(own, other):
    return (own["index"] != other["index"], np.abs(np.subtract(own.get("box", 0), other.get("box", 0))).max())


def assert_alike(result, expected):
    allowed = {"score": 2e-3, "box": 1, "embedding": 1e-3, "mask": 1e-3}
    allowed |= {"polygon": 1, "keypoints": 1, "object's mask": 0.01}
    found = differences(result, expected)
    assert all(size <= allowed[kind] for kind, size in found.items()), found
    return found
