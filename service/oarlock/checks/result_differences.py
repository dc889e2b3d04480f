"""How far one task result is from another: labels and text must be equal, and numbers close."""

from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from math import inf
from typing import Any

import numpy as np

from oarlock.errors import quote
from oarlock.spec.manifest import Golden

_IN_PIXELS = ("box", "polygon")
_SHARE_OF_A_MASK = 0.001  # Rounding moves a few pixels at the edge of a class.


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
            if key == "mask" and "width" in actual and actual.get(key) != value:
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
        if any(f".{key}[" in where for key in _IN_PIXELS):
            allowed = max(allowed, 1)
        yield where, actual, expected, abs(actual - expected), allowed
    elif actual != expected:
        yield where, actual, expected, inf, 0


def share_of_other_pixels(actual: str, expected: Any) -> float:
    from PIL import Image

    try:
        one, other = (
            np.asarray(Image.open(BytesIO(b64decode(each)), formats=["PNG"])) for each in (actual, expected)
        )
    except (OSError, TypeError, ValueError):
        return 1
    return float(np.mean(one != other)) if one.shape == other.shape else 1
