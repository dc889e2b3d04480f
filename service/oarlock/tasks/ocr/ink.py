"""The marks on a page that may be letters. They tell the size of its text before, and without, any model."""

from dataclasses import dataclass

import cv2
import numpy as np

from oarlock.spec.tensors import Array

_PAPER_STEP, _PAPER_WINDOW = 8, 9  # The paper's shade is the median over 72 pixels.
_LEAST_CONTRAST = 48
_LEAST_SIZE = 3
_NEIGHBOURS = 8


@dataclass(frozen=True, slots=True)
class Marks:
    boxes: Array
    sizes: Array
    """About the height of a small letter, whichever way the text runs."""

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, chosen: Array) -> "Marks":
        return Marks(self.boxes[chosen], self.sizes[chosen])

    @property
    def centres(self) -> Array:
        return np.asarray((self.boxes[:, :2] + self.boxes[:, 2:]) / 2)

    def scaled(self, factor: float) -> "Marks":
        return Marks(self.boxes * factor, self.sizes * factor)


def find_marks(pixels: Array) -> Marks:
    """Dark on light or light on dark, without specks, rules, frames and solid shapes."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    sparse = cv2.medianBlur(np.ascontiguousarray(grey[::_PAPER_STEP, ::_PAPER_STEP]), _PAPER_WINDOW)
    paper = cv2.resize(sparse, grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
    _, ink = cv2.threshold(cv2.absdiff(grey, paper), _LEAST_CONTRAST, 1, cv2.THRESH_BINARY)
    left, top, width, height = cv2.boundingRect(ink)
    if not width:
        return Marks(np.empty((0, 4)), np.empty(0))
    stats = cv2.connectedComponentsWithStats(ink[top : top + height, left : left + width])[2][1:]
    starts, sides = stats[:, :2] + [left, top], stats[:, 2:4].astype(float)
    short, long, fill = sides.min(axis=1), sides.max(axis=1), stats[:, 4] / sides.prod(axis=1)
    # Small letters run together into words, whose length says nothing of their size.
    sizes = np.minimum(long, 1.5 * short)
    is_solid = (fill > 0.9) | ((fill > 0.75) & (long < 1.3 * short))
    is_letter = (short >= _LEAST_SIZE) & (long < 15 * short) & (fill > 0.15) & ~is_solid
    return Marks(np.hstack([starts, starts + sides]), sizes)[is_letter]


def are_in_words(marks: Marks) -> Array:
    """Letters stand in rows of their own size, or in small groups on clear paper. Texture does neither."""
    if len(marks) < 2:
        return np.zeros(len(marks), bool)
    from scipy.spatial import KDTree

    centres, sizes = marks.centres, marks.sizes[:, None]
    distances, near = (each[:, 1:] for each in KDTree(centres).query(centres, _NEIGHBOURS + 1))
    near = near.clip(max=len(marks) - 1)  # One that is lacking is infinitely far away.
    lengths = (marks.boxes[:, 2:] - marks.boxes[:, :2]).max(axis=1)
    is_close = distances < sizes + (lengths[:, None] + lengths[near]) / 2
    is_like = is_close & (np.abs(np.log(marks.sizes[near] / sizes)) < np.log(1.7))
    first, second = (centres[near[:, at]] - centres for at in (0, 1))
    is_between = (first * second).sum(axis=1) < -0.9 * distances[:, :2].clip(1, 1e9).prod(axis=1)
    is_in_a_row = is_between & is_like[:, :2].all(axis=1)
    is_around = distances < 5 * sizes + lengths[:, None]
    around = is_around.sum(axis=1)
    rows_around = (is_in_a_row[near] & is_around).sum(axis=1)
    return np.asarray(is_like[:, 0] & ((around <= 3) | (rows_around >= 0.35 * around)))


def paper_colour(pixels: Array) -> list[int]:
    step = max(min(pixels.shape[:2]) // 32, 1)
    return [int(level) for level in np.median(pixels[::step, ::step], axis=(0, 1))]


def ruled_columns(pixels: Array) -> Array:
    """Those in which there is ink from top to bottom. A rule may lean by a pixel."""
    if not pixels.size:
        return np.empty(0, int)
    grey = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY)
    shade = np.full_like(grey, np.median(grey[::2, ::2]))
    ink = cv2.dilate((cv2.absdiff(grey, shade) > _LEAST_CONTRAST).view(np.uint8), np.ones((1, 2), np.uint8))
    return np.flatnonzero(ink.min(axis=0))
