"""Loops over sorted keys that find which sites a window joins, with no table of the grid's size.

Numba compiles them. Whether a neighbour exists cannot be predicted, so they do not branch on it: they always
write a candidate, and add the condition to the count. An unsigned index spares the test for a negative one.
"""

import numpy as np
from numpy import uint64 as unsigned

from oarlock.spec.tensors import Array

END = np.full(4, np.iinfo(np.int64).max)
"""Follows the keys that `find_pairs` searches, so that it can look ahead without checking their length."""


def renumber(keys: Array, grid: Array, steps: Array, renumbered: Array) -> None:
    """Gives each cell of the grid the sum of its indices times `steps`."""
    size, line_start, renumbered_start = grid[-1], -grid[-1], 0
    for i in range(len(keys)):
        if keys[i] >= line_start + size:  # Division is slow, and sorted keys often share a line.
            rest = unsigned(keys[i]) // unsigned(size)
            line_start, renumbered_start = np.int64(rest) * size, 0
            for axis in range(len(grid) - 2, -1, -1):
                rest, index = rest // unsigned(grid[axis]), rest % unsigned(grid[axis])
                renumbered_start += np.int64(index) * steps[axis]
        renumbered[i] = renumbered_start + (keys[i] - line_start) * steps[-1]


def find_pairs(
    keys: Array,
    corners: Array,
    shifts: Array,
    firsts: Array,
    near: Array,
    starts: Array,
    sources: Array,
    targets: Array,
) -> int:
    """Lists, tap by tap, each `source` and `target` for which `keys[source] == corners[target] + shift`.

    A row of `shifts` has the taps that lie side by side, and so share a search. It begins at the row's
    entry in `firsts`. `near` is room for a number for each corner. Returns the number of pairs.
    """
    lines, columns = shifts.shape
    pairs = 0
    for line in range(lines):
        at, candidates = firsts[line], 0
        shift, reach = shifts[line, 0], shifts[line, columns - 1] - shifts[line, 0]
        for target in range(len(corners)):
            low = corners[target] + shift
            while keys[unsigned(at + 3)] < low:
                at += 4
            a, b, c = keys[unsigned(at)], keys[unsigned(at + 1)], keys[unsigned(at + 2)]
            at += (a < low) + (b < low) + (c < low)
            near[unsigned(candidates)] = at << 16 | target  # One number for both spares a register.
            candidates += keys[unsigned(at)] <= low + reach

        for column in range(columns):
            starts[line * columns + column], shift = pairs, shifts[line, column]
            for candidate in range(candidates):
                source, target = near[candidate] >> 16, near[candidate] & 0xFFFF
                wanted = corners[unsigned(target)] + shift
                while keys[unsigned(source)] < wanted:  # Only a dilated window skips sites.
                    source += 1
                found = keys[unsigned(source)] == wanted
                sources[unsigned(pairs)], targets[unsigned(pairs)] = source, target
                near[candidate] += found << 16
                pairs += found
    starts[lines * columns] = pairs
    return pairs


def spread(
    keys: Array,
    step: int,
    geometry: tuple[int, ...],
    shifts: Array,
    anchors: Array,
    runs: Array,
    lengths: Array,
) -> None:
    """Applies a window along one axis, where a cell is `step` keys. Each tap gives a sorted run of keys.

    `shifts` has each tap's offset as whole strides and a remainder. `anchors` is room for `[3, keys]`.
    """
    size, output_size, stride, padding = geometry
    for i in range(len(keys)):
        line = np.int64(unsigned(keys[i]) // unsigned(step)) if step > 1 else keys[i]
        outer = np.int64(unsigned(line) // unsigned(size))
        padded = line - outer * size + padding
        anchor = np.int64(unsigned(padded) // unsigned(stride))
        moved = keys[i] + (outer * output_size + anchor - line) * step
        anchors[0, i], anchors[1, i], anchors[2, i] = anchor, padded - anchor * stride, moved
    for tap in range(len(shifts)):
        run, length, strides, remainder = runs[tap], 0, shifts[tap, 0], shifts[tap, 1]
        for i in range(len(keys)):
            run[unsigned(length)] = anchors[2, i] - strides * step
            length += (anchors[1, i] == remainder) & (
                unsigned(anchors[0, i] - strides) < unsigned(output_size)
            )
        lengths[tap] = length


def unite(first: Array, second: Array, merged: Array) -> int:
    """Merges two strictly increasing runs into one, and returns its length."""
    i = j = length = 0
    while i < len(first) and j < len(second):
        a, b = first[unsigned(i)], second[unsigned(j)]
        merged[unsigned(length)] = min(a, b)
        i, j, length = i + (a <= b), j + (b <= a), length + 1
    for key in first[i:] if i < len(first) else second[j:]:
        merged[unsigned(length)] = key
        length += 1
    return length
