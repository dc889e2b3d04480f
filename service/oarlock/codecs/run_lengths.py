"""Masks as COCO's compressed run lengths: `{"size": [height, width], "counts": "..."}`.

Runs go down each column, and begin with zeros. From the fourth on, each is stored as its difference from the
last but one. A number takes five bits a character, lowest first, and a sixth bit says that more follow.
"""

from typing import Any

import numpy as np

from oarlock.spec.tensors import Array

_SHIFTS = np.arange(0, 40, 5)
_FIRST_CHARACTER, _MORE, _BITS = 48, 32, 31


def encode_mask(part: Array, left: int, top: int, size: tuple[int, int]) -> dict[str, Any]:
    """`part` is a window of the mask, which is false elsewhere. `size` is the whole's width and height."""
    width, height = size
    framed = np.zeros((part.shape[1], len(part) + 2), bool)
    framed[:, 1:-1] = part.T
    columns, rows = np.divmod(np.flatnonzero(framed[:, 1:] != framed[:, :-1]), len(part) + 1)
    # A run that goes on from the foot of a column to the head of the next has two edges in one place.
    edges, times = np.unique((columns + left) * height + rows + top, return_counts=True)
    runs = np.diff([0, *edges[(times == 1) & (edges < width * height)], width * height])
    runs[3:] -= runs[1:-2].copy()
    pieces = runs[:, None] >> _SHIFTS
    has_more = (pieces >= _MORE // 2) | (pieces < -_MORE // 2)
    is_written = np.column_stack([np.ones(len(runs), bool), has_more[:, :-1]])
    codes = ((pieces & _BITS) + _MORE * has_more + _FIRST_CHARACTER)[is_written]
    return {"size": [height, width], "counts": codes.astype(np.uint8).tobytes().decode()}


def decode_mask(mask: dict[str, Any]) -> Array:
    """As `[height, width]` booleans."""
    codes = np.frombuffer(mask["counts"].encode(), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    is_last = codes < _MORE
    starts = np.flatnonzero(np.append(True, is_last[:-1]))
    places = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    pieces = (codes & _BITS) - _MORE * (is_last & (codes >= _MORE // 2))
    runs = np.add.reduceat(pieces << 5 * places, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(mask["size"][::-1]).T
