"""Which input site each output site reads through each tap of a window."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from oarlock.sparse.sites import Sites, keys_of
from oarlock.sparse.window import Window
from oarlock.tensors import Array


@dataclass(frozen=True, slots=True, eq=False)
class Rulebook:
    sites: Sites | None
    """The output's sites, or None where they are the input's."""
    pairs: list[tuple[Array, Array]]


def rulebook_for(sites: Sites, window: Window) -> Rulebook:
    if window not in sites.rulebooks:
        sites.rulebooks[window] = _build(sites, window)
    rulebook: Rulebook = sites.rulebooks[window]
    return rulebook


def _build(sites: Sites, window: Window) -> Rulebook:
    grid = window.output_grid(sites.grid)
    found = []
    for taps in product(*(range(axis.kernel) for axis in window.axes)):
        valid = np.ones(len(sites), bool)
        cells = [sites.indices[0]]
        for axis, tap, index, size in zip(window.axes, taps, sites.indices[1:], grid[1:], strict=True):
            cell, rest = np.divmod(index + axis.padding - tap * axis.dilation, axis.stride)
            valid &= (rest == 0) & (cell >= 0) & (cell < size)
            cells.append(cell)
        keys = keys_of(cells, grid)
        if window.subm:
            valid &= np.isin(keys, sites.keys)
        found.append((np.flatnonzero(valid), keys[valid]))
    output = Sites(np.unique(np.concatenate([keys for _, keys in found])), grid)
    pairs = [(sources, np.searchsorted(output.keys, keys)) for sources, keys in found]
    return Rulebook(None if window.keeps_sites else output, pairs)
