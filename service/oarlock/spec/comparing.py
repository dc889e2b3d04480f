"""How far one answer is from another. Every check of an answer goes by these rules."""

from dataclasses import dataclass

import numpy as np

from oarlock.spec.tensors import Array


@dataclass(frozen=True, slots=True)
class Tolerance:
    """An element may be off by the sum of the three."""

    absolute: float = 0
    relative: float = 0
    of_largest: float = 0
    """Times the largest of the expected array, since a small sum has the rounding of its large terms."""


@dataclass(frozen=True, slots=True)
class Comparison:
    largest: float
    """Of the differences."""
    largest_past: float = 0
    """Of those that are past the tolerance."""
    worst: tuple[int, ...] | None = None
    """The element that is furthest past its own tolerance. It is () where the shapes differ."""

    @property
    def agrees(self) -> bool:
        return self.worst is None


def compare(actual: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    if actual.shape != expected.shape:
        return Comparison(np.inf, np.inf, ())
    # Only these are worked on, since a large grid may be mostly equal zeros.
    places = np.flatnonzero(actual != expected)
    theirs = expected.take(places)
    distance = differences(actual.take(places), theirs)
    allowed = tolerance.absolute + magnitudes(theirs) * (
        tolerance.relative if actual.dtype.kind == "f" else 0
    )
    if tolerance.of_largest:
        allowed += tolerance.of_largest * largest_in(expected)
    largest = float(distance.max(initial=0))
    if not (is_past := distance > allowed).any():
        return Comparison(largest)
    # The largest difference may be a large value's, and well within its tolerance.
    with np.errstate(over="ignore", invalid="ignore"):
        times = np.where(is_past, distance / np.maximum(allowed, 1e-100), 0)
    worst = np.unravel_index(places[times.argmax()], actual.shape)
    return Comparison(largest, float(distance[is_past].max()), tuple(map(int, worst)))


def largest_in(array: Array) -> float:
    """The largest magnitude among its finite floats."""
    if array.dtype.kind != "f":
        return 0.0
    return float(np.abs(array).max(initial=0, where=np.isfinite(array)))


def differences(actual: Array, expected: Array) -> Array:
    """Element by element. Two NaNs agree, and unequal values with no distance are infinitely far apart."""
    if actual.dtype.kind not in "biuf" or expected.dtype.kind not in "biuf":
        return np.where(actual.astype(object) == expected.astype(object), 0.0, np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    if actual.dtype.kind != "f" and expected.dtype.kind != "f":
        distance = np.maximum(distance, 1)  # Large integers can differ and still be one float.
    agree = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(agree, 0.0, np.where(np.isnan(distance), np.inf, distance))


def magnitudes(array: Array) -> Array:
    """What a relative tolerance applies to: finite floats, and nothing else."""
    if array.dtype.kind != "f":
        return np.zeros(array.shape)
    return np.where(np.isfinite(array), np.abs(array.astype(np.float64)), 0.0)
