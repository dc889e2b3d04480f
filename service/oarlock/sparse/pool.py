"""Sparse pooling."""

from collections.abc import Sequence

import numpy as np

from oarlock.sparse.rulebook import rulebook_for
from oarlock.sparse.tensor import SparseTensor
from oarlock.sparse.window import Window


def max_pool(
    x: SparseTensor,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    paddings: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
) -> SparseTensor:
    """The largest value at each window's active sites: an empty cell is not a zero. Strides default to 1."""
    rulebook = rulebook_for(x.sites, Window.of(kernel, strides, paddings, dilations))
    sites = x.sites if rulebook.sites is None else rulebook.sites
    output = np.full((len(sites), *x.values.shape[1:]), -np.inf, x.values.dtype)
    for sources, targets in rulebook.pairs:
        output[targets] = np.maximum(output[targets], x.values[sources])
    return SparseTensor(sites, output)
