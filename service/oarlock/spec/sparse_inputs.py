"""Checks for a sparse input, which takes COO, dense data, or the graph's two raw tensors."""

from math import prod

import numpy as np

from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.casting import cast
from oarlock.spec.coo import canonical, read_indices, with_sparse_dims
from oarlock.spec.dense_inputs import check_range
from oarlock.spec.description import InputSpec, SparseSource
from oarlock.spec.limits import Limit
from oarlock.spec.shapes import check_shape
from oarlock.spec.tensors import DTYPES, Coo, Tensor


def raw_pair(spec: InputSpec, source: SparseSource) -> tuple[InputSpec, InputSpec]:
    """The raw indices and values tensors, as the graph takes them."""
    assert spec.shape is not None
    layout = (-1, source.dims) if source.transposed else (source.dims, -1)
    values = InputSpec(spec.name, spec.dtype, (-1, *spec.shape[source.dims :]))
    return InputSpec(source.indices, source.indices_dtype, layout), values


def from_raw_pair(indices: Tensor, values: Tensor, spec: InputSpec, source: SparseSource) -> Coo:
    if isinstance(indices, Coo) or isinstance(values, Coo):
        raise InvalidInput(f"send it as COO, or as plain values beside {source.indices!r}, not both.")
    if not indices.size and not values.size:
        return Coo(indices.reshape(source.dims, 0), values.reshape(0))
    for array, raw in zip((indices, values), raw_pair(spec, source), strict=True):
        try:
            check_shape(array.shape, raw.shape)
        except InvalidInput as error:
            raise InvalidInput(f"for the raw tensor {raw.name!r}, {error}") from None
    return Coo(indices.T if source.transposed else indices, values)


def bind_sparse(tensor: Tensor, spec: InputSpec, source: SparseSource, limit: Limit) -> Coo:
    assert spec.shape is not None
    dtype = DTYPES[spec.dtype]
    if isinstance(tensor, Coo):
        indices = read_indices(tensor.indices)
        samples = int(indices[0].max(initial=0)) + 1 if indices.size else 1
        shape = tensor.shape or (samples, *spec.shape[1:])
        _check_samples(shape, spec, source)
        coo = with_sparse_dims(canonical(indices, cast(tensor.values, dtype), shape), source.dims, limit)
    else:
        if tensor.ndim < len(spec.shape) - 1:
            raise InvalidInput(
                f"this input is sparse; send COO, dense data of shape {list(spec.shape)}, "
                f"or the raw tensor {source.indices!r} beside these values."
            )
        _check_samples(tensor.shape, spec, source)
        dense = cast(tensor, dtype)
        most_sites = min(int(np.count_nonzero(dense)), prod(dense.shape[: source.dims]))
        limit.check(most_sites * source.dims * 8, "its indices")
        coo = Coo.from_dense(dense, source.dims)
    if spec.range:
        check_range(coo.values, spec.range)
    if source.max_points is not None and coo.nnz > source.max_points:
        raise TooLarge(
            f"{coo.nnz} entries are past the limit of {source.max_points} that Paddle's CPU kernels "
            "can finish in time (max_run_ms in model.yaml)."
        )
    return coo


def _check_samples(shape: tuple[int, ...], spec: InputSpec, source: SparseSource) -> None:
    check_shape(shape, spec.shape)
    if not 1 <= shape[0] <= source.max_samples:
        raise InvalidInput(
            f"dimension 0 counts {shape[0]} samples, and one run holds 1 to {source.max_samples}."
        )
