"""Finding the pairs of sites that a window joins, with no table of the grid's size."""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from oarlock.backends.sparse.sites import Grid, Sites, keys_of, run_starts, steps_of
from oarlock.backends.sparse.window import Window
from oarlock.spec.tensors import Array


class Pairs(NamedTuple):
    """For one tap, output row `targets[i]` reads input row `sources[i]`. Both increase strictly."""

    sources: Array
    targets: Array


def pairs_in_place(sites: Sites, window: Window) -> list[Pairs]:
    """The pairs of each tap of a window that keeps its sites."""
    *outer, last = (range(-(axis.kernel // 2), axis.kernel // 2 + 1) for axis in window.axes)
    centre = (0,) * len(outer)
    # Only the taps after the centre are searched: if a is b's neighbour, b is a's through the opposite tap.
    after = _pairs_in_row(sites, centre, range(1, last.stop))
    for row in product(*outer):
        if row > centre:
            after += _pairs_in_row(sites, row, last)
    rows = np.arange(len(sites))
    return [*(Pairs(targets, sources) for sources, targets in reversed(after)), Pairs(rows, rows), *after]


def _pairs_in_row(sites: Sites, row: tuple[int, ...], columns: range) -> list[Pairs]:
    """The taps that lie side by side along the last axis, at the offset `row` along the others."""
    inside = np.ones(len(sites), bool)
    for axis, offset in enumerate(row, start=1):
        inside &= _stays_inside(sites, axis, offset)
    if not columns or not inside.any():
        return [Pairs(*np.empty((2, 0), np.intp))] * len(columns)
    shift = sum(offset * step for offset, step in zip(row, steps_of(sites.grid)[1:-1], strict=True))
    wanted = sites.keys + (shift + columns.start)
    # One search serves the whole row: in sorted keys, the next cell is at this position or the one after.
    positions = _positions(sites.keys, wanted) if any(row) else np.arange(1, len(sites) + 1)
    pairs = []
    for column in columns:
        found = sites.keys.take(positions, mode="clip") == wanted
        targets = np.flatnonzero(found & inside & _stays_inside(sites, -1, column))
        pairs.append(Pairs(positions.take(targets), targets))
        positions += found
        wanted += 1
    return pairs


def _stays_inside(sites: Sites, axis: int, offset: int) -> Array:
    """Past a border, a key would wrap round to another row or another sample."""
    index: Array = sites.indices[axis]
    return index >= -offset if offset < 0 else index < sites.grid[axis] - offset


def _positions(keys: Array, wanted: Array) -> Array:
    """`searchsorted` for sorted `wanted`, in linear time: a stable sort merges the two runs."""
    merged = np.concatenate([wanted, keys]).argsort(kind="stable")
    return np.flatnonzero(merged < len(wanted)) - np.arange(len(wanted))


def pairs_to_new_sites(sites: Sites, window: Window, grid: Grid) -> tuple[Sites, list[Pairs]]:
    """The cells of the output's `grid` that read any site, and the pairs of each tap."""
    # A tap that reaches a site at all takes it to its anchor less a shift that is the same for all sites.
    anchors, shifts, reached = [sites.indices[0]], [], []
    for axis, index, size in zip(window.axes, sites.indices[1:], grid[1:], strict=True):
        padded = index + axis.padding
        anchor = padded // axis.stride
        phase = padded - anchor * axis.stride
        taps = [divmod(tap * axis.dilation, axis.stride) for tap in range(axis.kernel)]
        anchors.append(anchor)
        shifts.append([shift for shift, _ in taps])
        reached.append(
            [(phase == rest) & (anchor >= shift) & (anchor < size + shift) for shift, rest in taps]
        )
    anchor_keys = keys_of(anchors, grid)
    shift_keys = keys_of(np.array(list(product([0], *shifts))).T, grid)

    sources, keys = [], []
    for shift_key, masks in zip(shift_keys, product(*reached), strict=True):
        rows = np.flatnonzero(reduce(np.logical_and, masks))
        cells = anchor_keys.take(rows) - shift_key
        if window.subm:  # See Conv.mixes_samples.
            active = sites.keys.take(_positions(sites.keys, cells), mode="clip") == cells
            rows, cells = rows[active], cells[active]
        sources.append(rows)
        keys.append(cells)
    unique, targets = _unique_of_runs(np.concatenate(keys))
    ends = np.cumsum([len(rows) for rows in sources])
    return Sites(unique, grid), list(map(Pairs, sources, np.split(targets, ends[:-1])))


def _unique_of_runs(keys: Array) -> tuple[Array, Array]:
    """`np.unique` with its inverse, for keys that are a few sorted runs."""
    order = keys.argsort(kind="stable")
    ordered = keys.take(order)
    first = run_starts(ordered)
    inverse = np.empty(len(keys), np.intp)
    inverse[order] = first.cumsum() - 1
    return ordered.compress(first), inverse
