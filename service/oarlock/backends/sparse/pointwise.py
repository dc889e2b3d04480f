"""Operations in which a site does not look at its neighbours. All apply to active sites only."""

import numpy as np

from oarlock.backends.sparse.sites import Sites, run_starts
from oarlock.backends.sparse.tensor import SparseTensor
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array


def relu(x: SparseTensor) -> SparseTensor:
    return x.with_values(x.values.clip(0, np.inf))  # Twice as fast as np.maximum with a scalar.


def relu6(x: SparseTensor) -> SparseTensor:
    return x.with_values(x.values.clip(0, 6))


def leaky_relu(x: SparseTensor, slope: float) -> SparseTensor:
    return x.with_values(x.values.clip(0, np.inf) + x.values.clip(-np.inf, 0) * float(slope))


def scale_shift(x: SparseTensor, scale: Array | None, shift: Array) -> SparseTensor:
    """`x * scale + shift` per channel: a frozen BatchNorm or, without `scale`, a bias."""
    values = x.values.copy() if scale is None else x.values * scale.astype(x.values.dtype)
    values += shift.astype(values.dtype)
    return x.with_values(values)


def batch_norm(x: SparseTensor, scale: Array, shift: Array, epsilon: float) -> SparseTensor:
    """Normalise each channel by its mean and variance over the sites of all samples."""
    if x.nnz <= 1:  # Paddle passes a lone site through unchanged.
        return x
    centred = x.values - x.values.mean(axis=0, dtype=np.float64).astype(x.values.dtype)
    variance = np.square(centred).mean(axis=0, dtype=np.float64)
    return scale_shift(x.with_values(centred), scale / np.sqrt(variance + epsilon), shift)


def add(x: SparseTensor, y: SparseTensor) -> SparseTensor:
    """The sum, active wherever either is, even where the two cancel."""
    if x.shape != y.shape or x.sites.grid != y.sites.grid:
        raise InvalidInput(f"Sparse tensors of shapes {list(x.shape)} and {list(y.shape)} cannot be added.")
    if x.sites is y.sites or np.array_equal(x.sites.keys, y.sites.keys):
        return x.with_values(x.values + y.values)
    keys = np.sort(np.concatenate([x.sites.keys, y.sites.keys]), kind="stable")
    keys = keys[run_starts(keys)]
    values = np.zeros((len(keys), *x.values.shape[1:]), x.values.dtype)
    values[np.searchsorted(keys, x.sites.keys)] = x.values
    values[np.searchsorted(keys, y.sites.keys)] += y.values
    return SparseTensor(Sites(keys, x.sites.grid), values)
