"""A PDF's own text, where it is what the eye sees. Whatever is in doubt is left to be read from the picture.

The page is drawn with its text and without. A character is seen where the two differ, which rules out
text that is covered, clipped, off the page, or in the colour of its ground. Then the recogniser reads a
sample of each font, to find one whose glyphs are mapped to the wrong characters.
"""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import Any

import cv2
import numpy as np
from pypdfium2 import raw

from oarlock.spec.limits import MIB, Limit
from oarlock.spec.runs import Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr import pdf, pdf_lines
from oarlock.tasks.ocr.ink import ruled_columns
from oarlock.tasks.ocr.parts import Recogniser
from oarlock.tasks.ocr.pdf_text import Characters, read_characters
from oarlock.tasks.ocr.recognition import read_crops
from oarlock.tasks.ocr.results import Line
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.boxes import corners, hull_of, hulls

_LEAST_FONT_PIXELS = 12
_FOR_SMALL_PRINT = Limit(64 * MIB, "no setting")
_LEAST_CONTRAST = 32
_MOST_GAP = 0.9  # Within a line, in sizes of the font. Some layouts have only 1 between their columns.
_SAMPLE_CHARACTERS, _LEAST_LIKENESS, _SURE = 12, 0.75, 0.98
_LOOKALIKES = str.maketrans("oli|", "0111")


@dataclass(frozen=True, slots=True)
class OpenPage:
    whole: View
    rest: View
    """Without the `lines`."""
    lines: list[Line]


def read_pdf_page(document: Any, number: int, recogniser: Recogniser | None, limit: Limit) -> Runs[OpenPage]:
    """Without a `recogniser`, the page's own text is not used. The document must stay open."""
    zoom = pdf.first_zoom(document, number)
    document.init_forms()  # Or what has been typed into a form is not drawn.
    page = document[number]
    characters = read_characters(page)
    if recogniser and characters.texts:
        smallest = max(float(np.percentile([each.points for each in characters.objects], 5)), 0.01)
        wanted = min(
            pdf.within(_LEAST_FONT_PIXELS / smallest, page, each) for each in (limit, _FOR_SMALL_PRINT)
        )
        zoom = max(zoom, wanted)

    def redraw(factor: float) -> Array:
        return pdf.draw(page, max(pdf.within(zoom * factor, page, limit), zoom))

    view = View(pdf.draw(page, zoom), pdf.size_at(page.get_size(), pdf.USUAL_ZOOM), redraw=redraw)
    if not (recogniser and characters.texts):
        return OpenPage(view, view, [])

    [(quarters, _)] = Counter(round(each.angle / 90) % 4 for each in characters.objects).most_common(1)
    layer = _Layer(page, zoom, view.turned(90 * quarters), characters)
    spans = layer.visible_lines()
    garbled = yield from layer.garbled_fonts(spans, recogniser, limit)
    spans = [span for span in spans if not garbled.intersection(layer.fonts[span].tolist())]
    if not spans:
        return OpenPage(view, view, [])
    polygons = layer.view.to_page(corners(np.array([hull_of(layer.cells[span]) for span in spans])))
    inked = layer.view.to_page(corners(np.array([hull_of(layer.ink[span]) for span in spans])))
    lines = [
        Line(layer.text_of(span), 1.0, polygon, "text") for span, polygon in zip(spans, polygons, strict=True)
    ]

    def redraw_rest(factor: float) -> Array:
        pixels = redraw(factor)
        return _erased(pixels, layer.without_text(pixels.shape[1] / page.get_width()), inked / view.size)

    rest = _erased(view.drawn, layer.blank, inked / view.size)
    return OpenPage(layer.view, replace(layer.view, drawn=rest, redraw=redraw_rest), lines)


class _Layer:
    """The characters that run in the page's direction, in the pixels of its upright view."""

    def __init__(self, page: Any, zoom: float, view: View, characters: Characters) -> None:
        self._page, self.view = page, view
        angles = np.array([each.angle for each in characters.objects]) - view.rotation
        level = np.flatnonzero(np.abs((angles + 180) % 360 - 180) < 0.5)
        cells = hulls(view.from_page(corners(characters.cells[level]) * view.size))
        sizes = np.array([characters.objects[at].points for at in level]) * zoom
        order = pdf_lines.left_to_right([characters.texts[at] for at in level], cells, sizes)
        level, self.cells, self._sizes = level[order], cells[order], sizes[order]
        self._texts = [characters.texts[at] for at in level]
        self._objects = [characters.objects[at] for at in level]
        self.fonts = np.array([each.font for each in self._objects])
        self.ink = hulls(view.from_page(corners(characters.ink[level]) * view.size))
        self.blank = self.without_text(zoom)

    def without_text(self, zoom: float) -> Array:
        handles = {id(each): each.handle for each in self._objects}.values()
        for handle in handles:
            raw.FPDFPageObj_SetIsActive(handle, False)
        pixels = pdf.draw(self._page, zoom)
        for handle in handles:
            raw.FPDFPageObj_SetIsActive(handle, True)
        return pixels

    def text_of(self, span: Array) -> str:
        return pdf_lines.spell([self._texts[at] for at in span], self.cells[span], self._sizes[span])

    def visible_lines(self) -> list[Array]:
        """The places of each one's characters."""
        if not self._texts:
            return []
        is_seen, is_hidden = self._seen_and_hidden()
        # Text that is wholly hidden parts a line. Any other fault leaves the whole line to the picture.
        breaks = np.flatnonzero(self._ends_a_line() | (is_hidden[1:] != is_hidden[:-1])) + 1
        spans = [span for span in np.split(np.arange(len(is_seen)), breaks) if not is_hidden[span[0]]]
        is_sound = is_seen & np.array([bool(text) for text in self._texts])
        is_alone = _overlap_no_other(np.array([hull_of(self.ink[span]) for span in spans]).reshape(-1, 4))
        return [span for span, alone in zip(spans, is_alone, strict=True) if alone and is_sound[span].all()]

    def _seen_and_hidden(self) -> tuple[Array, Array]:
        """A character is seen if it has changed pixels towards each of its four sides."""
        difference = cv2.absdiff(self.view.drawn, self.blank)
        changed = ~cv2.inRange(difference, (0, 0, 0), (_LEAST_CONTRAST,) * 3) >> 7
        sums = cv2.integral(np.ascontiguousarray(np.rot90(changed, self.view.rotation // 90)))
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
        this, following, size = self.cells[:-1], self.cells[1:], np.maximum(self._sizes[:-1], self._sizes[1:])
        gap = np.maximum(following[:, 0] - this[:, 2], this[:, 0] - following[:, 2])
        rise = np.abs(following[:, [1, 3]].mean(axis=1) - this[:, [1, 3]].mean(axis=1))
        is_another = np.array([a is not b for a, b in pairwise(self._objects)], bool)
        narrower = np.minimum(this[:, 2] - this[:, 0], following[:, 2] - following[:, 0])
        is_typed_over = is_another & (gap < -0.6 * narrower) & (narrower > 0)
        ends: Array = (gap > _MOST_GAP * size) | (rise > 0.6 * size) | is_typed_over
        ground = replace(self.view, drawn=self.blank).pixels
        for at in np.flatnonzero(is_another & ~ends & (gap > 0.2 * size)):  # The cells of a tight table.
            left, top, right, bottom = np.rint(
                [this[at, 2], this[at, 1], following[at, 0], this[at, 3]]
            ).clip(0)
            ends[at] = len(ruled_columns(ground[int(top) : int(bottom), int(left) : int(right)])) > 0
        return ends

    def garbled_fonts(self, spans: list[Array], recogniser: Recogniser, limit: Limit) -> Runs[set[int]]:
        samples = self._samples(spans)
        crops = [self._crop(sample) for sample in samples]
        readings = yield from read_crops(recogniser, crops, limit)
        garbled = set()
        for sample, reading in zip(samples, readings, strict=True):
            if not _agrees(self.text_of(sample), reading.text, reading.score, recogniser):
                garbled.add(int(self.fonts[sample[0]]))
        return garbled

    def _samples(self, spans: list[Array]) -> list[Array]:
        """For each font, the few characters in a row that have the most different letters, or digits."""
        windows: dict[int, list[list[int]]] = defaultdict(list)
        for span in spans:
            for font, run in groupby(span.tolist(), lambda at: self._objects[at].font):
                places = list(run)
                starts = range(0, max(len(places) - _SAMPLE_CHARACTERS // 2, 1), _SAMPLE_CHARACTERS // 2)
                windows[font] += [places[start : start + _SAMPLE_CHARACTERS] for start in starts]
        samples = set()
        for own in windows.values():
            texts = [set("".join([self._texts[at] for at in window])) for window in own]
            for kind in (str.isalpha, str.isdigit):
                counts = [sum(map(kind, text)) for text in texts]
                if max(counts):
                    samples.add(tuple(own[int(np.argmax(counts))]))
        return list(map(np.array, sorted(samples)))

    def _crop(self, sample: Array) -> Array:
        """With a margin of the page as it is without text, so that no neighbour shows."""
        (left, top, right, bottom), size = hull_of(self.ink[sample]), self._sizes[sample].max()
        inner = np.array([left - 1, top - 1, right + 2, bottom + 2]).clip(0).astype(int)
        outer = (inner + np.array([-1, -1, 1, 1]) * size / 4).clip(0).astype(int)
        crop = replace(self.view, drawn=self.blank).pixels[outer[1] : outer[3], outer[0] : outer[2]].copy()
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


def _agrees(claimed: str, read: str, score: float, recogniser: Recogniser) -> bool:
    claimed, read = (
        "".join(filter(str.isalnum, unicodedata.normalize("NFKC", each))) for each in (claimed, read)
    )
    if sum(map(recogniser.dictionary.__contains__, claimed)) < len(claimed) * _LEAST_LIKENESS:
        # The recogniser lacks this script. If it reads the glyphs clearly even so, they are of another.
        return score < _SURE or len(read) < len(claimed) * _LEAST_LIKENESS
    digits = [character for character in claimed if character.isdigit()]
    claimed, read, number = (each.lower().translate(_LOOKALIKES) for each in (claimed, read, "".join(digits)))
    in_read = iter(read)
    has_the_digits = all(digit in in_read for digit in number)
    return has_the_digits and SequenceMatcher(None, claimed, read).ratio() >= _LEAST_LIKENESS


def _erased(pixels: Array, blank: Array, polygons: Array) -> Array:
    """With the page's ground in these places, which are given in shares of it."""
    rest = pixels.copy()
    boxes = hulls(polygons * pixels.shape[1::-1]) + np.array([-1, -1, 2, 2])
    for left, top, right, bottom in boxes.clip(0).astype(int):
        right, bottom = min(right, rest.shape[1], blank.shape[1]), min(bottom, len(rest), len(blank))
        rest[top:bottom, left:right] = blank[top:bottom, left:right]
    return rest
