"""The value that the kernels take and return."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from oarlock.backends.sparse.sites import Sites, keys_of, run_starts
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array, Coo


@dataclass(frozen=True, slots=True, eq=False)
class SparseTensor:
    """One row of `values` for each site, in row-major order of the sites."""

    sites: Sites
    values: Array

    @classmethod
    def from_coo(cls, coo: Coo) -> "SparseTensor":
        """The tensor that `coo` holds. Sorted, unique entries are taken as they are, without a copy."""
        return cls.from_indices(coo.indices, coo.values, coo.shape)

    @classmethod
    def from_indices(cls, indices: Array, values: Array, shape: Sequence[int]) -> "SparseTensor":
        """Check and sort `[sparse dimensions, nnz]` indices, and sum the values of duplicates.

        `shape` ends with the dense dimensions, those of one row of `values`. Raises `InvalidInput` for an
        index outside it or for sizes that disagree, and `TooLarge` for a grid of more than 2^62 cells.
        """
        shape = tuple(map(int, shape))
        _check(indices, values, shape)
        grid = shape[: len(indices)]
        keys = keys_of(indices.astype(np.int64, copy=False), grid)
        if not (keys[1:] > keys[:-1]).all():
            order = np.argsort(keys, kind="stable")
            keys, values = keys[order], values.take(order, axis=0)
            if not (first := run_starts(keys)).all():
                keys, values = keys[first], np.add.reduceat(values, np.flatnonzero(first), dtype=values.dtype)
        return cls(Sites(keys, grid), values)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sites.grid, *self.values.shape[1:])

    @property
    def nnz(self) -> int:
        return len(self.sites)

    def indices(self, dtype: DTypeLike = np.int64) -> Array:
        """`[sparse dimensions, nnz]`, as a new array."""
        return self.sites.indices.astype(dtype)

    def with_values(self, values: Array) -> "SparseTensor":
        """Other values on the same sites, which keep their rulebooks."""
        if len(values) != self.nnz:
            raise InvalidInput(f"A sparse tensor with {self.nnz} entries was given {len(values)} values.")
        return SparseTensor(self.sites, values)

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.values.dtype)
        if dense.size:
            dense.reshape(-1, *self.values.shape[1:])[self.sites.keys] = self.values
        return dense


def _check(indices: Array, values: Array, shape: tuple[int, ...]) -> None:
    if indices.dtype.kind not in "iu" or indices.ndim != 2 or not 0 < len(indices) <= len(shape):
        raise InvalidInput(
            f"The indices of a sparse tensor of shape {list(shape)} are {indices.dtype} "
            f"{list(indices.shape)}; expected integers, one row per sparse dimension."
        )
    expected = (indices.shape[1], *shape[len(indices) :])
    if values.shape != expected:
        raise InvalidInput(
            f"The values of a sparse tensor of shape {list(shape)} with {indices.shape[1]} indices "
            f"have shape {list(values.shape)}; expected {list(expected)}."
        )
    if not indices.size:
        return
    for axis, along_axis in enumerate(indices):
        for index in (int(along_axis.min()), int(along_axis.max())):
            if not 0 <= index < shape[axis]:
                raise InvalidInput(
                    f"Index {index} in dimension {axis} is outside the sparse tensor's shape {list(shape)}."
                )
