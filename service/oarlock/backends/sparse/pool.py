"""Sparse pooling."""

from collections.abc import Sequence

import numpy as np

from oarlock.backends.sparse.compiler import compiled, read_only
from oarlock.backends.sparse.rulebook import PAIR_TYPES, RowBlock, rulebook_for
from oarlock.backends.sparse.tensor import SparseTensor
from oarlock.backends.sparse.threads import share
from oarlock.backends.sparse.window import Window
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array


def max_pool(
    x: SparseTensor,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    paddings: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    threads: int = 1,
) -> SparseTensor:
    """The largest value at each window's active sites: an empty cell is not a zero. Strides default to 1."""
    if x.values.ndim != 2:
        raise InvalidInput(f"Sparse pooling needs one row of channels for each site, not {list(x.shape)}.")
    values, dtype = np.require(x.values, requirements=["C", "A"]), x.values.dtype
    keep_largest = compiled(_keep_largest, read_only(dtype, 2), *PAIR_TYPES[1:], f"{dtype}[:, ::1]")
    sites, blocks = rulebook_for(x.sites, Window.of(kernel, strides, paddings, dilations), threads)
    output = np.full((len(sites), values.shape[1]), -np.inf, dtype)

    def fill(block: RowBlock) -> None:
        keep_largest(values, block.sources, block.targets, output[block.rows])

    share(fill, blocks, threads)
    return SparseTensor(sites, output)


def _keep_largest(values: Array, sources: Array, targets: Array, output: Array) -> None:
    for pair in range(len(sources)):
        source, target = sources[pair], targets[pair]
        for channel in range(values.shape[1]):
            value, largest = values[source, channel], output[target, channel]
            output[target, channel] = value if (value > largest) | (value != value) else largest  # Keeps NaN.
