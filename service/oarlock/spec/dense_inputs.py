"""Checks for a dense input, which takes an array or COO."""

import numpy as np

from oarlock.errors import InvalidInput
from oarlock.spec.casting import cast
from oarlock.spec.coo import canonical, read_indices
from oarlock.spec.description import InputSpec
from oarlock.spec.shapes import check_shape
from oarlock.spec.tensors import DTYPES, Array, Coo, Tensor, blank


def bind_dense(tensor: Tensor, spec: InputSpec) -> Tensor:
    if isinstance(tensor, Coo):
        return _bind_coo(tensor, spec)
    check_shape(tensor.shape, spec.shape)
    array = cast(tensor, DTYPES[spec.dtype])
    if spec.range:
        check_range(array, spec.range)
    return array


def _bind_coo(given: Coo, spec: InputSpec) -> Tensor:
    if not given.shape:
        if spec.shape or given.indices.size:
            raise InvalidInput("COO for a dense input needs a `shape`.")
        # A scalar has no dimension to index. This is how `output_format: coo` writes one.
        if given.values.shape not in ((0,), (1,)):
            raise InvalidInput("COO for a scalar has at most one value.")
        nothing = blank((), DTYPES[spec.dtype])
        return bind_dense(given.values.reshape(()) if given.values.size else nothing, spec)
    check_shape(given.shape, spec.shape)
    coo = canonical(read_indices(given.indices), cast(given.values, DTYPES[spec.dtype]), given.shape)
    if spec.range:
        check_range(coo.values, spec.range)
        if coo.values.size < np.prod(coo.shape):
            check_range(np.zeros(1, coo.dtype), spec.range)
    return coo


def check_range(array: Array, bounds: tuple[int | float, int | float]) -> None:
    if not array.size:
        return
    lowest, highest = bounds
    if array.dtype.kind == "f":
        # A value that was written as the bound has been rounded, so the bound is too.
        with np.errstate(over="ignore"):
            lowest, highest = np.array(bounds, float).astype(array.dtype).tolist()
    for extreme in (array.min(), array.max()):
        if not lowest <= extreme.item() <= highest:
            raise InvalidInput(f"{extreme!s} is out of the range {list(bounds)} that this input takes.")
