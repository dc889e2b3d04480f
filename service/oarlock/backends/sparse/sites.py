"""Which cells of a grid are active."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array

Grid = tuple[int, ...]

# Half of int64's range, so that a key plus an offset within the grid cannot overflow either.
_MAX_CELLS = 2**62


def steps_of(grid: Grid) -> list[int]:
    """How far a key moves for one cell along each axis."""
    if prod(max(size, 1) for size in grid) > _MAX_CELLS:
        raise TooLarge(
            f"The sparse grid {list(grid)} has more than 2^62 cells, the most that can be numbered."
        )
    return [prod(grid[axis + 1 :]) for axis in range(len(grid))]


def keys_of(indices: Array | Sequence[Array], grid: Grid) -> Array:
    """Each cell's position in row-major order."""
    keys = np.zeros(len(indices[0]), np.int64)
    for along_axis, step in zip(indices, steps_of(grid), strict=True):
        keys += along_axis * np.int64(step)
    return keys


def run_starts(ordered: Array) -> Array:
    """True at the first of each run of equal elements."""
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


@dataclass(frozen=True, eq=False)
class Sites:
    """Strictly increasing keys. Tensors on the same sites share this object, and so its rulebooks."""

    keys: Array
    grid: Grid
    rulebooks: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def indices(self) -> Array:
        indices = np.empty((len(self.grid), len(self)), np.int64)
        rest = self.keys
        for axis in range(len(self.grid) - 1, 0, -1):
            # NumPy vectorises division by a scalar, but not the remainder.
            quotient = rest // max(self.grid[axis], 1)
            np.subtract(rest, quotient * self.grid[axis], out=indices[axis])
            rest = quotient
        indices[0] = rest
        return indices
