"""Loops over sorted keys that find which sites a window joins, with no table of the grid's size.

Numba compiles them. Whether a neighbour exists cannot be predicted, so they do not branch on it: they always
write a candidate, and add the condition to the count. An unsigned index spares the test for a negative one.
"""

import numpy as np
from numpy import uint64 as unsigned

from oarlock.spec.tensors import Array

END = np.full(4, np.iinfo(np.int64).max)
"""Follows the keys that `find_pairs` searches, so that it can look ahead without checking their length."""


def find_pairs(
    keys: Array,
    outputs: Array,
    geometry: Array,
    offsets: Array,
    scratch: Array,
    starts: Array,
    sources: Array,
    targets: Array,
) -> int:
    """Lists, tap by tap, the input rows that a block of output cells reads. Returns the number of pairs.

    `geometry` has a row for each axis, samples included: input size, output size, stride, padding.
    `offsets` has a row for each tap: how far it reaches along each axis. The last axis varies fastest.
    `scratch` is `[axes + 3, outputs]`.
    """
    last, count = len(geometry) - 1, len(outputs)
    line, position, kept = last + 1, last + 2, last + 3  # Rows of scratch, after the window's corners.
    for i in range(count):
        rest = unsigned(outputs[i])
        for axis in range(last, -1, -1):
            size = unsigned(geometry[axis, 1])
            index, rest = (rest % size, rest // size) if axis else (rest, rest)
            scratch[unsigned(axis), i] = np.int64(index) * geometry[axis, 2] - geometry[axis, 3]

    width, reach = geometry[last, 0], offsets[len(offsets) - 1, last]
    corners, lines, positions, rows = scratch[last], scratch[line], scratch[position], scratch[kept]
    pairs = candidates = 0
    for tap in range(len(offsets)):
        along = offsets[tap, last]
        if along == 0:
            # The taps that lie side by side read one line of the grid, and share a search for its start.
            for i in range(count):
                lines[i] = scratch[0, i]
            for axis in range(1, last):
                size, offset = geometry[axis, 0], offsets[tap, axis]
                for i in range(count):
                    index_in = scratch[unsigned(axis), i] + offset
                    inside = (lines[i] >= 0) & (index_in >= 0) & (index_in < size)
                    lines[i] = lines[i] * size + index_in if inside else -1
            at, candidates = -1, 0
            for i in range(count):
                if lines[i] < 0:
                    continue
                start = lines[i] * width
                low = start + min(max(corners[i], 0), width)
                if at < 0:
                    at, end = 0, len(keys)
                    while at < end:
                        middle = (at + end) >> 1
                        at, end = (middle + 1, end) if keys[unsigned(middle)] < low else (at, middle)
                step = 4
                while step == 4:
                    step = 0
                    for ahead in range(4):
                        step += keys[unsigned(at + ahead)] < low
                    at += step
                positions[unsigned(candidates)], rows[unsigned(candidates)] = at, i
                candidates += keys[unsigned(at)] <= start + corners[i] + reach

        starts[tap] = pairs
        for candidate in range(candidates):
            row, at = rows[candidate], positions[candidate]
            column = corners[unsigned(row)] + along
            wanted = lines[unsigned(row)] * width + column if unsigned(column) < unsigned(width) else -1
            while keys[unsigned(at)] < wanted:  # Only a dilated window skips sites.
                at += 1
            found = keys[unsigned(at)] == wanted
            sources[unsigned(pairs)], targets[unsigned(pairs)] = at, row
            pairs += found
            positions[candidate] = at + found
    starts[len(offsets)] = pairs
    return pairs


def spread(keys: Array, step: int, geometry: Array, shifts: Array, runs: Array, lengths: Array) -> None:
    """Applies a window along one axis, where a cell is `step` keys. Each tap gives a sorted run of keys.

    `geometry` is that axis's row, as above. `shifts` has each tap's offset as strides and a remainder.
    """
    size, output_size, stride, padding = geometry[0], geometry[1], geometry[2], geometry[3]
    for key in keys:
        line = np.int64(unsigned(key) // unsigned(step))
        outer = np.int64(unsigned(line) // unsigned(size))
        padded = line - outer * size + padding
        anchor = np.int64(unsigned(padded) // unsigned(stride))
        for tap in range(len(shifts)):
            index = anchor - shifts[tap, 0]
            runs[tap, unsigned(lengths[tap])] = (outer * output_size + index - line) * step + key
            on_a_stride = padded - anchor * stride == shifts[tap, 1]
            lengths[tap] += on_a_stride & (unsigned(index) < unsigned(output_size))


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
