"""Which input site each output site reads through each tap of a window, laid out for the kernels."""

from itertools import product
from typing import NamedTuple

import numpy as np

from oarlock.backends.sparse.compiler import compiled, read_only
from oarlock.backends.sparse.neighbours import END, find_pairs, spread, unite
from oarlock.backends.sparse.sites import Grid, Sites, steps_of
from oarlock.backends.sparse.threads import share
from oarlock.backends.sparse.window import Window
from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array

# Few enough that a block's rows stay in cache, and enough to hide the cost of a call.
_ROWS_PER_BLOCK = 1024
_MAX_SITES = 2**32 - len(END)
_KEYS = read_only("int64")

PAIR_TYPES = ("int64[::1]", "uint32[::1]", "uint16[::1]")
"""Those of a block's `starts`, `sources` and `targets`."""


class Block(NamedTuple):
    """A run of output rows. Row `targets[i]`, counted from the run's first, reads input row `sources[i]`."""

    rows: slice
    starts: Array
    """Tap `t` has the pairs from `starts[t]` up to `starts[t + 1]`, and at most one for each row."""
    sources: Array
    targets: Array


def rulebook_for(sites: Sites, window: Window, threads: int = 1) -> tuple[Sites, list[Block]]:
    """The output's sites and the blocks that cover them. They are kept for as long as `sites` lives."""
    if window not in sites.rulebooks:
        grid = window.output_grid(sites.grid)
        output = sites if window.keeps_sites else _reached(sites, window, grid)
        # None rather than `sites`, as a reference cycle would hold the memory until the next collection.
        sites.rulebooks[window] = None if output is sites else output, _blocks(sites, window, output, threads)
    output, blocks = sites.rulebooks[window]
    return sites if output is None else output, blocks


def _geometry(window: Window, grid: Grid, output_grid: Grid) -> Array:
    moves = [(1, 0), *((axis.stride, axis.padding) for axis in window.axes)]
    return np.array(
        [(*sizes, *move) for *sizes, move in zip(grid, output_grid, moves, strict=True)], np.int64
    )


def _reached(sites: Sites, window: Window, output_grid: Grid) -> Sites:
    """The output cells that read any site. A window is a box, so it can be applied one axis at a time."""
    spread_along = compiled(spread, _KEYS, "int64", _KEYS, "int64[:, ::1]", "int64[:, ::1]", "int64[::1]")
    merge = compiled(unite, _KEYS, _KEYS, "int64[::1]")
    steps_of(output_grid)  # Refuses a grid whose cells cannot be numbered.
    keys, grid, geometry = sites.keys, list(sites.grid), _geometry(window, sites.grid, output_grid)
    # Axes that shrink go first, so that no grid on the way is larger than both the input's and the output's.
    for at in sorted(range(1, len(grid)), key=lambda at: output_grid[at] > grid[at]):
        axis = window.axes[at - 1]
        shifts = np.array([divmod(tap * axis.dilation, axis.stride) for tap in range(axis.kernel)], np.int64)
        runs, lengths = np.empty((axis.kernel, len(keys)), np.int64), np.zeros(axis.kernel, np.int64)
        spread_along(keys, steps_of(tuple(grid))[at], geometry[at], shifts, runs, lengths)
        keys, grid[at] = runs[0, : lengths[0]], output_grid[at]
        for run, length in zip(runs[1:], lengths[1:], strict=True):
            merged = np.empty(len(keys) + length, np.int64)
            keys = merged[: merge(keys, run[:length], merged)]
    if window.subm:  # See Conv.mixes_samples.
        keys = np.intersect1d(keys, sites.keys, assume_unique=True)
    return Sites(keys, output_grid)


def _blocks(sites: Sites, window: Window, output: Sites, threads: int) -> list[Block]:
    search = compiled(find_pairs, _KEYS, _KEYS, *["int64[:, ::1]"] * 3, *PAIR_TYPES)
    if len(sites) > _MAX_SITES:
        raise TooLarge(f"A sparse layer was given {len(sites)} sites, and takes {_MAX_SITES} at most.")
    keys, geometry = np.concatenate([sites.keys, END]), _geometry(window, sites.grid, output.grid)
    reaches = (range(0, axis.kernel * axis.dilation, axis.dilation) for axis in window.axes)
    offsets = np.array(list(product([0], *reaches)), np.int64)

    def block(first: int) -> Block:
        cells = output.keys[first : first + _ROWS_PER_BLOCK]
        scratch = np.empty((len(geometry) + 3, len(cells)), np.int64)
        starts, most = np.empty(len(offsets) + 1, np.int64), len(offsets) * len(cells)
        sources, targets = np.empty(most, np.uint32), np.empty(most, np.uint16)
        pairs = search(keys, cells, geometry, offsets, scratch, starts, sources, targets)
        return Block(slice(first, first + len(cells)), starts, sources[:pairs].copy(), targets[:pairs].copy())

    return share(block, range(0, len(output), _ROWS_PER_BLOCK), threads)
