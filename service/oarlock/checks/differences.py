"""How far one answer is from another."""

import numpy as np

from oarlock.spec.tensors import Array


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
