"""A page's pixels as they are read, and the way between those and the coordinates of the reply."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oarlock.spec.tensors import Array
from oarlock.tasks.pictures.steps import Size, size_of


@dataclass(frozen=True, slots=True)
class View:
    drawn: Array
    """RGB in square pixels, turned as the file has it."""
    size: Size
    """Of the page, in the reply's coordinates."""
    rotation: int = 0
    """How far the page was found turned clockwise, in degrees."""
    redraw: Callable[[float], Array] | None = None
    """For a PDF: draws it again, so many times larger, as far as the limit allows."""

    @property
    def pixels(self) -> Array:
        """Turned upright."""
        return np.rot90(self.drawn, self.rotation // 90)

    def turned(self, degrees: int) -> "View":
        return replace(self, rotation=(self.rotation + degrees) % 360)

    def sharpened(self, factor: float) -> "View":
        return replace(self, drawn=self.redraw(factor), redraw=None) if self.redraw and factor > 1 else self

    def to_page(self, points: Array) -> Array:
        return _turn(points / size_of(self.pixels), self.rotation // 90) * self.size

    def from_page(self, points: Array) -> Array:
        return _turn(points / self.size, -self.rotation // 90) * size_of(self.pixels)


def _turn(shares: Array, quarters: int) -> Array:
    """Points in a unit square, turned clockwise with it."""
    for _ in range(quarters % 4):
        shares = np.stack([1 - shares[..., 1], shares[..., 0]], axis=-1)
    return shares
