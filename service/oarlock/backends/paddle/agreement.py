"""Whether two ways of running a program gave one answer."""

import numpy as np

from oarlock.spec.tensors import Array


def agree(result: Array, reference: Array, tolerance: float) -> bool:
    """Floats may differ by `tolerance` times the largest in `reference`."""
    if result.shape != reference.shape or result.dtype.kind != "f":
        return np.array_equal(result, reference)
    filled = np.flatnonzero(np.logical_or(result, reference))  # A dense grid is large, and mostly zeros.
    result, reference = result.take(filled), reference.take(filled)
    largest = float(np.abs(reference).max(initial=0, where=np.isfinite(reference)))
    return np.allclose(result, reference, rtol=0, atol=tolerance * largest, equal_nan=True)
