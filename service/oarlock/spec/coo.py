"""The COO rules. What leaves here is sorted, unique and in range: Paddle is wrong or crashes on less."""

from math import prod

import numpy as np

from oarlock.errors import InvalidInput
from oarlock.spec.casting import cast
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import DTYPES, Array, Coo, dense_bytes

_INT64 = DTYPES["int64"]


def read_indices(indices: Array) -> Array:
    if indices.ndim != 2:
        raise InvalidInput(f"COO indices must have two dimensions, not shape {list(indices.shape)}.")
    if indices.dtype == bool:
        raise InvalidInput("COO indices must be integers, not true and false.")
    try:
        return cast(indices, _INT64)
    except InvalidInput as error:
        raise InvalidInput(f"in its indices, {error}") from None


def canonical(indices: Array, values: Array, shape: tuple[int, ...]) -> Coo:
    """`indices` is int64 `[dims, nnz]`, and `values` already has the model's dtype."""
    dims, nnz = indices.shape
    if not values.ndim:
        raise InvalidInput("COO values must be a list with one item per entry.")
    if nnz == 0 and not len(values):
        # JSON cannot show the other dimensions of an empty list.
        dims = min(dims or len(shape), len(shape))
        return Coo(np.empty((dims, 0), _INT64), np.empty((0, *shape[dims:]), values.dtype), shape)
    if nnz != len(values):
        hint = "; with one row per entry, send `points`" if dims == len(values) else ""
        raise InvalidInput(
            f"indices of shape {[dims, nnz]} list {nnz} entries, but values has {len(values)}{hint}."
        )
    if not dims or dims > len(shape) or values.shape[1:] != shape[dims:]:
        raise InvalidInput(
            f"{dims} sparse dimensions and values of shape {list(values.shape)} "
            f"do not make a tensor of shape {list(shape)}."
        )
    _check_bounds(indices, shape)
    return _merged(indices, values, shape)


def _check_bounds(indices: Array, shape: tuple[int, ...]) -> None:
    extremes = zip(indices.min(axis=1).tolist(), indices.max(axis=1).tolist(), shape, strict=False)
    for axis, (lowest, highest, size) in enumerate(extremes):
        if lowest < 0:
            raise InvalidInput(f"index {lowest} in dimension {axis} is negative.")
        if highest >= size:
            raise InvalidInput(f"index {highest} is out of range for dimension {axis}, whose size is {size}.")


def _merged(indices: Array, values: Array, shape: tuple[int, ...]) -> Coo:
    grid = shape[: len(indices)]
    if prod(grid) < 1 << 62:
        keys = np.ravel_multi_index(tuple(indices), grid)
        if (keys[1:] > keys[:-1]).all():
            return Coo(indices, values, shape)
        order = np.argsort(keys, kind="stable")
    else:
        order = np.lexsort(indices[::-1])
    indices, values = indices.take(order, axis=1), values[order]
    is_first = _starts_a_site(indices)
    if is_first.all():
        return Coo(indices, values, shape)
    if values.dtype.kind != "f":
        repeated = indices[:, is_first.argmin()].tolist()
        raise InvalidInput(f"index {repeated} appears twice, and duplicates are summed only for floats.")
    starts = np.flatnonzero(is_first)
    try:
        with np.errstate(over="raise", invalid="ignore"):
            sums = np.add.reduceat(values, starts, dtype=np.float64).astype(values.dtype)
    except FloatingPointError:
        raise InvalidInput(f"the sum of its duplicate entries does not fit {values.dtype.name}.") from None
    return Coo(indices.take(starts, axis=1), sums, shape)


def _starts_a_site(sorted_indices: Array) -> Array:
    is_first = np.ones(sorted_indices.shape[1], bool)
    is_first[1:] = (sorted_indices[:, 1:] != sorted_indices[:, :-1]).any(axis=0)
    return is_first


def with_sparse_dims(coo: Coo, dims: int, limit: Limit) -> Coo:
    """The same tensor with as many sparse dimensions as the model's, such as channels made dense."""
    given = len(coo.indices)
    if given == dims:
        return coo
    if given < dims:
        inner = Coo.from_dense(coo.values, 1 + dims - given)
        indices = np.concatenate([coo.indices[:, inner.indices[0]], inner.indices[1:]])
        return Coo(indices, inner.values, coo.shape)
    is_first = _starts_a_site(coo.indices[:dims])
    shape = (int(is_first.sum()), *coo.shape[dims:])
    limit.check(dense_bytes(shape, coo.dtype), "its values")
    values = np.zeros(shape, coo.dtype)
    values[(np.cumsum(is_first) - 1, *coo.indices[dims:])] = coo.values
    return Coo(coo.indices[:dims, is_first], values, coo.shape)
