"""A PDF's own text, where it is what the eye sees. Whatever is in doubt is read from the picture."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oarlock.spec.limits import MIB, Limit
from oarlock.spec.runs import Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr import pdf
from oarlock.tasks.ocr.font_check import truthful_lines
from oarlock.tasks.ocr.parts import Recogniser
from oarlock.tasks.ocr.pdf_layer import Layer
from oarlock.tasks.ocr.pdf_text import read_characters
from oarlock.tasks.ocr.results import Line
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.boxes import corners, hull_of, hulls

_LEAST_FONT_PIXELS = 12
_FOR_SMALL_PRINT = Limit(64 * MIB, "no setting")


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
    layer = Layer(page, zoom, view.turned(90 * quarters), characters)
    spans = yield from truthful_lines(layer, layer.visible_lines(), recogniser, limit)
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


def _erased(pixels: Array, blank: Array, polygons: Array) -> Array:
    """With the page's ground in these places, which are given in shares of it."""
    rest = pixels.copy()
    boxes = hulls(polygons * pixels.shape[1::-1]) + np.array([-1, -1, 2, 2])
    for left, top, right, bottom in boxes.clip(0).astype(int):
        right, bottom = min(right, rest.shape[1], blank.shape[1]), min(bottom, len(rest), len(blank))
        rest[top:bottom, left:right] = blank[top:bottom, left:right]
    return rest
