"""How far one task result is from another: labels and text must be equal, and numbers close."""

import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from math import inf
from typing import Any

import numpy as np

from oarlock.codecs.run_lengths import decode_mask
from oarlock.errors import quote
from oarlock.spec.manifest import Golden

_IN_PIXELS = re.compile(r"\.(box|polygon)\[|\.keypoints\[\d+\]\[[01]\]")
_SHARE_OF_A_MASK = 0.001  # Rounding moves a few pixels at the edge of a class.
_SHARE_OF_AN_OBJECT = 0.01


@dataclass(frozen=True, slots=True)
class Difference:
    largest: float
    problem: str | None
    """Where it is furthest past the tolerance, and how."""


def result_difference(actual: Any, expected: Any, rules: Golden) -> Difference:
    """Keys that `expected` leaves out are not compared."""
    largest, worst, problem = 0.0, 0.0, None
    for where, got, wanted, distance, allowed in _leaves(actual, expected, "results", rules):
        largest = max(largest, distance)
        if distance - allowed > worst:
            worst, problem = distance - allowed, f"{where} is {quote(got)}, not {quote(wanted)}"
    return Difference(largest, problem)


def _leaves(
    actual: Any, expected: Any, where: str, rules: Golden
) -> Iterator[tuple[str, Any, Any, float, float]]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key == "sparse_embedding" and (weights := _weights_side_by_side(actual.get(key), value)):
                yield from _leaves(*weights, f"{where}.{key}", rules)
            elif key == "mask" and "box" in actual and actual.get(key) != value:
                share = _share_outside_both(actual.get(key), value)
                yield f"the share of other pixels in {where}.mask", share, 0, share, _SHARE_OF_AN_OBJECT
            elif key == "mask" and "width" in actual and actual.get(key) != value:
                yield (
                    f"the share of other pixels in {where}.mask",
                    (share := share_of_other_pixels(actual[key], value)),
                    0,
                    share,
                    _SHARE_OF_A_MASK,
                )
            else:
                yield from _leaves(actual.get(key), value, f"{where}.{key}", rules)
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            yield f"the length of {where}", len(actual), len(expected), inf, 0
            return
        for at, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            yield from _leaves(got, wanted, f"{where}[{at}]", rules)
    elif type(expected) in (int, float) and type(actual) in (int, float):
        is_exact = type(expected) is type(actual) is int and not where.endswith(".pixels")
        allowed = 0 if is_exact else rules.atol + rules.rtol * abs(expected)
        if _IN_PIXELS.search(where):
            allowed = max(allowed, 1)
        yield where, actual, expected, abs(actual - expected), allowed
    elif actual != expected:
        yield where, actual, expected, inf, 0


def _weights_side_by_side(actual: Any, expected: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """By index, since rounding may turn a tiny weight into none."""
    try:
        vectors = [dict(zip(each["indices"], each["values"], strict=True)) for each in (actual, expected)]
        one, other = ({str(at): float(own.get(at, 0)) for at in vectors[0] | vectors[1]} for own in vectors)
        return one | {"size": actual["size"]}, other | {"size": expected["size"]}
    except (KeyError, TypeError, ValueError):
        return None


def _share_outside_both(actual: Any, expected: Any) -> float:
    """Of the pixels in either of two objects' masks: 1 less their IoU."""
    try:
        if actual["size"] != expected["size"]:
            return 1
        one, other = decode_mask(actual), decode_mask(expected)
    except (AttributeError, IndexError, KeyError, MemoryError, TypeError, ValueError):
        return 1
    return float((one ^ other).sum() / max((one | other).sum(), 1))


def share_of_other_pixels(actual: str, expected: Any) -> float:
    from PIL import Image

    try:
        one, other = (
            np.asarray(Image.open(BytesIO(b64decode(each)), formats=["PNG"])) for each in (actual, expected)
        )
    except (OSError, TypeError, ValueError):
        return 1
    return float(np.mean(one != other)) if one.shape == other.shape else 1
