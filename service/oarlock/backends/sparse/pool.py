"""Sparse pooling."""

from collections.abc import Sequence

import numpy as np

from oarlock.backends.sparse.rulebook import rulebook_for
from oarlock.backends.sparse.tensor import SparseTensor
from oarlock.backends.sparse.window import Window


def max_pool(
    x: SparseTensor,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    paddings: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> SparseTensor:
    """The largest value at each window's active sites: an empty cell is not a zero. Strides default to 1."""
    sites, blocks = rulebook_for(x.sites, Window.of(kernel, strides, paddings, dilations))
    output = np.full((len(sites), *x.values.shape[1:]), -np.inf, x.values.dtype)
    for block in blocks:
        gathered, largest = x.values.take(block.sources, axis=0), output[block.rows]
        for _, pairs in block.taps:
            targets = block.targets[pairs]
            largest[targets] = np.maximum(largest.take(targets, axis=0), gathered[pairs])
    return SparseTensor(sites, output)
