"""Which input site each output site reads through each tap of a window, laid out for the kernels."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from oarlock.backends.sparse.compiler import compiled, read_only
from oarlock.backends.sparse.neighbours import END, find_pairs, renumber, spread, unite
from oarlock.backends.sparse.sites import Grid, Sites, steps_of
from oarlock.backends.sparse.threads import share
from oarlock.backends.sparse.window import Axis, Window
from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array

# Few enough that a block's rows stay in cache, and enough to hide the cost of a call. 2^16 at most.
_ROWS_PER_BLOCK = 1024
_MAX_SITES = 2**32 - len(END)
_KEYS = read_only("int64")

PAIR_TYPES = ("int64[::1]", "uint32[::1]", "uint16[::1]")
"""Those of a block's `starts`, `sources` and `targets`."""


class RowBlock(NamedTuple):
    """A run of output rows. Row `targets[i]`, counted from the run's first, reads input row `sources[i]`."""

    rows: slice
    starts: Array
    """Tap `t` has the pairs from `starts[t]` up to `starts[t + 1]`, and at most one for each row."""
    sources: Array
    targets: Array


def rulebook_for(sites: Sites, window: Window, threads: int = 1) -> tuple[Sites, list[RowBlock]]:
    """The output's sites and the blocks that cover them. They are kept for as long as `sites` lives."""
    if window not in sites.rulebooks:
        grid = window.output_grid(sites.grid)
        output = sites if window.keeps_sites else _reached(sites, window, grid)
        # None rather than `sites`, as a reference cycle would hold the memory until the next collection.
        sites.rulebooks[window] = None if output is sites else output, _blocks(sites, window, output, threads)
    output, blocks = sites.rulebooks[window]
    return sites if output is None else output, blocks


def _reached(sites: Sites, window: Window, output_grid: Grid) -> Sites:
    """The output cells that read any site. A window is a box, so it can be applied one axis at a time."""
    spread_along = compiled(
        spread, _KEYS, "int64", "UniTuple(int64, 4)", *["int64[:, ::1]"] * 3, "int64[::1]"
    )
    merge = compiled(unite, _KEYS, _KEYS, "int64[::1]")
    steps_of(output_grid)  # Refuses a grid whose cells cannot be numbered.
    keys, grid = sites.keys, list(sites.grid)
    # Axes that shrink go first, so that no grid on the way is larger than both the input's and the output's.
    for at in sorted(range(1, len(grid)), key=lambda at: output_grid[at] > grid[at]):
        axis = window.axes[at - 1]
        shifts = np.array([divmod(tap * axis.dilation, axis.stride) for tap in range(axis.kernel)], np.int64)
        runs, lengths = np.empty((axis.kernel, len(keys)), np.int64), np.empty(axis.kernel, np.int64)
        geometry = (grid[at], output_grid[at], axis.stride, axis.padding)
        anchors = np.empty((3, len(keys)), np.int64)
        spread_along(keys, prod(grid[at + 1 :]), geometry, shifts, anchors, runs, lengths)
        keys, grid[at] = runs[0, : lengths[0]], output_grid[at]
        for run, length in zip(runs[1:], lengths[1:], strict=True):
            merged = np.empty(len(keys) + length, np.int64)
            keys = merged[: merge(keys, run[:length], merged)]
    if window.subm:  # See Conv.mixes_samples.
        keys = np.intersect1d(keys, sites.keys, assume_unique=True)
    return Sites(keys, output_grid)


def _blocks(sites: Sites, window: Window, output: Sites, threads: int) -> list[RowBlock]:
    """Cells are numbered anew in the padded grid, where no window wraps round to another line or sample."""
    search = compiled(find_pairs, _KEYS, _KEYS, "int64[:, ::1]", "int64[::1]", "int64[::1]", *PAIR_TYPES)
    axes = (Axis(1, 1, 0, 1), *window.axes)
    padded = [size + 2 * axis.padding for size, axis in zip(sites.grid, axes, strict=True)]
    if len(sites) > _MAX_SITES or prod(padded) >= END[0]:
        raise TooLarge(
            f"{len(sites)} sites in the padded sparse grid {padded} are more than can be numbered."
        )
    steps = np.array([prod(padded[at + 1 :]) for at in range(len(padded))], np.int64)
    keys = corners = _renumbered(sites, steps)
    if not window.keeps_sites:
        corners = _renumbered(output, steps * [axis.stride for axis in axes])
    reaches = ([tap * axis.dilation - axis.padding for tap in range(axis.kernel)] for axis in axes)
    shifts = (np.array(list(product(*reaches))) @ steps).reshape(-1, axes[-1].kernel)
    rows = range(0, len(output), _ROWS_PER_BLOCK)
    firsts = keys.searchsorted(corners[rows, None] + shifts[:, 0])

    def block(number: int) -> RowBlock:
        own = slice(rows[number], min(rows[number] + rows.step, rows.stop))
        near, starts = np.empty(own.stop - own.start, np.int64), np.empty(shifts.size + 1, np.int64)
        sources, targets = (np.empty(shifts.size * len(near), dtype) for dtype in (np.uint32, np.uint16))
        pairs = search(keys, corners[own], shifts, firsts[number], near, starts, sources, targets)
        return RowBlock(own, starts, sources[:pairs].copy(), targets[:pairs].copy())

    return share(block, range(len(rows)), threads)


def _renumbered(sites: Sites, steps: Array) -> Array:
    keys = np.empty(len(sites) + len(END), np.int64)
    compiled(renumber, _KEYS, _KEYS, _KEYS, "int64[::1]")(sites.keys, np.array(sites.grid), steps, keys)
    keys[len(sites) :] = END
    return keys
