"""Which of a PDF page's characters the eye sees, and the lines that they make.

The page is drawn with its text and without. A character is seen where the two differ, which rules out
text that is covered, clipped, off the page, or in the colour of its ground.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from pypdfium2 import raw

from oarlock.spec.tensors import Array
from oarlock.tasks.ocr import pdf, pdf_lines
from oarlock.tasks.ocr.ink import ruled_columns
from oarlock.tasks.ocr.pdf_text import Characters
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.boxes import corners, hull_of, hulls

_LEAST_CONTRAST = 32
_LEAST_GLYPH_INK = 0.02  # In squares of the font's size.
_MOST_SIZE_RATIO = 2.2  # Within a line. A superscript has at least half the size of its base.
_MOST_GAP = 0.9  # Within a line, in sizes of the font. Some layouts have only 1 between their columns.


class Layer:
    """The characters that run in the page's direction, in the pixels of its upright view.

    A character goes by its place in `texts`, and a line is an array of such places.
    """

    def __init__(self, page: Any, zoom: float, view: View, characters: Characters) -> None:
        self._page, self.view = page, view
        angles = np.array([each.angle for each in characters.objects]) - view.rotation
        level = np.flatnonzero(np.abs((angles + 180) % 360 - 180) < 0.5)
        cells = hulls(view.from_page(corners(characters.cells[level]) * view.size))
        sizes = np.array([characters.objects[at].points for at in level]) * zoom
        order = pdf_lines.left_to_right([characters.texts[at] for at in level], cells, sizes)
        level, self.cells, self.sizes = level[order], cells[order], sizes[order]
        self.texts = [characters.texts[at] for at in level]
        self._objects = [characters.objects[at] for at in level]
        self.fonts = np.array([each.font for each in self._objects])
        self.ink = hulls(view.from_page(corners(characters.ink[level]) * view.size))
        self.blank = self.without_text(zoom)
        self.ground = replace(view, drawn=self.blank).pixels
        """`blank`, upright."""
        for at in self._after_drawn_underscores():
            self.texts[at] = self.texts[at] and f"_{self.texts[at].strip()}"

    def without_text(self, zoom: float) -> Array:
        handles = {id(each): each.handle for each in self._objects}.values()
        for handle in handles:
            raw.FPDFPageObj_SetIsActive(handle, False)
        pixels = pdf.draw(self._page, zoom)
        for handle in handles:
            raw.FPDFPageObj_SetIsActive(handle, True)
        return pixels

    def _after_drawn_underscores(self) -> list[int]:
        """TeX draws one as a short rule. Unlike an underline, it lies in a gap and under neither side."""
        this, following, size = self.cells[:-1], self.cells[1:], self.sizes[1:]
        gap, drop = (following[:, 0] - this[:, 2]) / size.clip(1), np.abs(following[:, 3] - this[:, 3])
        after = np.flatnonzero((gap > 0.3) & (gap < _MOST_GAP) & (drop < 0.3 * size))
        this, following, size = this[after], following[after], size[after, None]
        height, width = self.ground.shape[:2]
        rows = (following[:, 3:] + size * np.linspace(-0.4, 0.15, 24)).astype(int).clip(0, height - 1)

        def is_ruled(left: Array, right: Array) -> Array:
            columns = ((left + right) / 2).astype(int).clip(0, width - 1)
            strips = self.ground[rows, columns[:, None]].min(axis=2).astype(int)
            return np.asarray(strips[:, [0, -1]].min(axis=1) - strips.min(axis=1) > 2 * _LEAST_CONTRAST)

        is_underlined = is_ruled(this[:, 0], this[:, 2]) | is_ruled(following[:, 0], following[:, 2])
        return list(after[is_ruled(this[:, 2], following[:, 0]) & ~is_underlined] + 1)

    def text_of(self, span: Array) -> str:
        return pdf_lines.spell([self.texts[at] for at in span], self.cells[span], self.sizes[span])

    def visible_lines(self) -> list[Array]:
        """The places of each one's characters."""
        if not self.texts:
            return []
        difference = cv2.absdiff(self.view.drawn, self.blank)
        changed = ~cv2.inRange(difference, (0, 0, 0), (_LEAST_CONTRAST,) * 3) >> 7
        changed = np.ascontiguousarray(np.rot90(changed, self.view.rotation // 90))
        is_seen, is_hidden = self._seen_and_hidden(changed)
        # Text that is wholly hidden parts a line. Any other fault leaves the whole line to the picture.
        breaks = np.flatnonzero(self._ends_a_line() | (is_hidden[1:] != is_hidden[:-1])) + 1
        spans = [span for span in np.split(np.arange(len(is_seen)), breaks) if not is_hidden[span[0]]]
        is_sound = is_seen & np.array([bool(text) for text in self.texts])
        is_alone = _overlap_no_other(np.array([hull_of(self.ink[span]) for span in spans]).reshape(-1, 4))
        spans = [span for span, alone in zip(spans, is_alone, strict=True) if alone and is_sound[span].all()]
        return self._without_stray_ink(spans, changed)

    def _without_stray_ink(self, spans: list[Array], changed: Array) -> list[Array]:
        """Ink that belongs to no character is a glyph that is mapped to a space, as ligatures may be."""
        for left, top, right, bottom in (self.ink + np.array([-1, -1, 2, 2])).clip(0).astype(int).tolist():
            changed[top:bottom, left:right] = 0

        def stray_ink(span: Array) -> float:
            left, top, right, bottom = np.clip(hull_of(self.ink[span]), 0, None).astype(int)
            return float(changed[top:bottom, left:right].sum() / self.sizes[span].max() ** 2)

        return [span for span in spans if stray_ink(span) < _LEAST_GLYPH_INK]

    def _seen_and_hidden(self, changed: Array) -> tuple[Array, Array]:
        """A character is seen if it has changed pixels towards each of its four sides."""
        sums = cv2.integral(changed)
        last = np.array(sums.shape[::-1]) - 1

        def has_ink(start: tuple[float, float], end: tuple[float, float]) -> Array:
            origins, sides = self.ink[:, :2], self.ink[:, 2:] - self.ink[:, :2]
            left, top = np.floor(origins + sides * start).clip(0, last).astype(int).T
            right, bottom = np.ceil(origins + sides * end).clip(0, last).astype(int).T
            return np.asarray(sums[bottom, right] + sums[top, left] > sums[top, right] + sums[bottom, left])

        parts = [((0, 0), (1, 0.4)), ((0, 0.6), (1, 1)), ((0, 0), (0.4, 1)), ((0.6, 0), (1, 1))]
        inked = np.array([has_ink(*part) for part in parts])
        return inked.min(axis=0), ~inked.max(axis=0)

    def _ends_a_line(self) -> Array:
        """For each character but the last."""
        this, following, size = self.cells[:-1], self.cells[1:], np.maximum(self.sizes[:-1], self.sizes[1:])
        gap = np.maximum(following[:, 0] - this[:, 2], this[:, 0] - following[:, 2])
        rise = np.abs(following[:, [1, 3]].mean(axis=1) - this[:, [1, 3]].mean(axis=1))
        is_another = np.array([a is not b for a, b in pairwise(self._objects)], bool)
        narrower = np.minimum(this[:, 2] - this[:, 0], following[:, 2] - following[:, 0])
        is_typed_over = is_another & (gap < -0.6 * narrower) & (narrower > 0)
        is_latin = np.array([text.isascii() for text in self.texts[1:]], bool)
        steps_back = is_latin & (following[:, 2] < this[:, 0] + 0.1 * narrower) & (narrower > 0.1 * size)
        is_resized = size > _MOST_SIZE_RATIO * np.minimum(self.sizes[:-1], self.sizes[1:])
        ends: Array = (gap > _MOST_GAP * size) | (rise > 0.6 * size) | is_typed_over | steps_back | is_resized
        for at in np.flatnonzero(is_another & ~ends & (gap > 0.2 * size)):  # The cells of a tight table.
            left, top, right, bottom = np.rint(
                [this[at, 2], this[at, 1], following[at, 0], this[at, 3]]
            ).clip(0)
            ends[at] = len(ruled_columns(self.ground[int(top) : int(bottom), int(left) : int(right)])) > 0
        return ends

    def crop(self, sample: Array) -> Array:
        """With a margin of the page as it is without text, so that no neighbour shows."""
        (left, top, right, bottom), size = hull_of(self.ink[sample]), self.sizes[sample].max()
        inner = np.array([left - 1, top - 1, right + 2, bottom + 2]).clip(0).astype(int)
        outer = (inner + np.array([-1, -1, 1, 1]) * size / 4).clip(0).astype(int)
        crop = self.ground[outer[1] : outer[3], outer[0] : outer[2]].copy()
        text = self.view.pixels[inner[1] : inner[3], inner[0] : inner[2]]
        crop[inner[1] - outer[1] :, inner[0] - outer[0] :][: len(text), : text.shape[1]] = text
        return crop


def _overlap_no_other(boxes: Array) -> list[bool]:
    """Where text was painted out and typed over, the old seems to be seen, by the pixels of the new."""
    cores = boxes + (boxes[:, 3:] - boxes[:, 1:2]) * [0.1, 0.25, -0.1, -0.25]
    left, top, right, bottom = boxes.T
    return [
        int(((left < x1) & (right > x0) & (top < y1) & (bottom > y0)).sum()) <= 1 for x0, y0, x1, y1 in cores
    ]
