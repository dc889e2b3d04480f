"""One page's way from its file to its blocks of text."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import numpy as np

from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.base import Task
from oarlock.tasks.items import DocumentPage, Options, Result
from oarlock.tasks.ocr import pages, pdf
from oarlock.tasks.ocr.detection import detect_once, find_lines
from oarlock.tasks.ocr.drawing import draw_lines
from oarlock.tasks.ocr.ink import find_marks
from oarlock.tasks.ocr.layout import as_one_block, find_blocks
from oarlock.tasks.ocr.parts import Detector, Orienter, Recogniser
from oarlock.tasks.ocr.recognition import read_page
from oarlock.tasks.ocr.regions import cut_out, direction_of, split_at_rules
from oarlock.tasks.ocr.results import Line, Page, PageResult
from oarlock.tasks.ocr.settings import DETECT, LAYOUT, ORIENT, PAGE_ORIENT, RECOGNIZE, TABLE, Overrides
from oarlock.tasks.ocr.tables import TableReader
from oarlock.tasks.ocr.text_layer import OpenPage, read_pdf_page
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.classify import Classify
from oarlock.tasks.pictures.detect import Detect

_MOST_ASPECT = 20  # Of a page for the orientation model, which enlarges the short side to its own size.


class Ocr(Task[DocumentPage]):
    takes = "pictures"
    route = "ocr"
    reads_pages = True

    def __init__(self, parts: Mapping[str, Task[Any]]) -> None:
        """The tasks of its models, by role."""
        self._parts = parts
        self._detector = cast(Detector, parts[DETECT])
        self._recogniser = cast(Recogniser, parts[RECOGNIZE])
        self._orienter = cast(Orienter | None, parts.get(ORIENT))
        self._page_orienter = cast(Classify | None, parts.get(PAGE_ORIENT))
        self._layout = cast(Detect | None, parts.get(LAYOUT))
        self._table = cast(TableReader | None, parts.get(TABLE))

    def steps(self) -> list[str]:
        return [step for part in self._parts.values() for step in part.steps()]

    def list_pages(self, data: bytes, which: str, max_pages: int, options: Options) -> tuple[list[int], int]:
        return pages.list_pages(data, which, options.pages, max_pages, options.limit)

    def run(self, item: DocumentPage, options: Options) -> Runs[list[PageResult]]:
        overrides, limit = Overrides(**options.own.get("overrides", {})), options.limit
        detector, data = self._detector.adjusted(overrides), item.file.data
        which = f"Page {item.number + 1} of {item.which.lower()}" if item.count > 1 else item.which
        with ExitStack() as stack:
            try:
                if pdf.is_pdf(data):
                    document = stack.enter_context(pdf.opened(data, which))
                    checker = self._recogniser if options.own.get("text_layer", "auto") == "auto" else None
                    opened = yield from read_pdf_page(document, item.number, checker, limit)
                else:
                    opened = OpenPage(view := pages.view_of_picture(data, item.number, limit), view, [])
                rest, read = yield from self._read_picture(opened, detector, overrides, limit)
            except (InvalidInput, TooLarge) as error:
                raise type(error)(f"{which} cannot be read: {error}") from None

        view = opened.whole.turned(rest.rotation - opened.whole.rotation)
        read = [line for line in read if not any(map(line.repeats, opened.lines))]
        lines = [*opened.lines, *(line for line in read if line.is_kept(options.threshold))]
        if overrides.is_plain:
            blocks = as_one_block(view, lines)
        else:
            blocks = yield from find_blocks(view, lines, self._layout, self._table, limit)
        page = Page(
            view.size,
            view.rotation,
            lines,
            blocks,
            dropped=[line for line in read if not line.is_kept(options.threshold)],
            side_limit=detector.side_limit,
            rules=detector.rules,
            is_of_pdf=pdf.is_pdf(data),
            draw=partial(draw_lines, view),
        )
        return [PageResult(page, item.number + 1, item.count)]

    def draw(self, item: DocumentPage, result: Result, options: Options) -> bytes:
        page: Page = result.page
        return page.draw(page.in_order(), ".png")

    def _read_picture(
        self, page: OpenPage, detector: Detector, overrides: Overrides, limit: Limit
    ) -> Runs[tuple[View, list[Line]]]:
        """The lines that the file does not hold as text, and the view in which the page is upright."""
        view, may_turn = page.rest, True
        if page.lines:
            letters = len(find_marks(np.ascontiguousarray(view.pixels)))
            if not letters and not overrides.side:
                return view, []
            may_turn = letters > 2 * sum(len(line.text) for line in page.lines)  # A scan with a stamp on it.
        is_a_sliver = max(view.size) > _MOST_ASPECT * min(view.size)
        if may_turn and self._page_orienter and not (overrides.is_plain or is_a_sliver):
            tensors = self._page_orienter.feeding.of_pixels(view.pixels, limit)[0]
            [outputs] = yield [Run(tensors, role=PAGE_ORIENT)]
            view = view.turned(int(self._page_orienter.head.top_labels(outputs, 1)[0]["label"]))

        def detect(view: View) -> Runs[tuple[View, list[Array]]]:
            pixels = np.ascontiguousarray(view.pixels)
            if overrides.is_plain or overrides.side:
                return view, (yield from detect_once(detector, pixels, limit))[0]
            return (yield from find_lines(detector, view, find_marks(pixels), limit))

        found, regions = yield from detect(view)
        if may_turn and direction_of(regions) > np.pi / 4 and not overrides.is_plain:
            found, regions = yield from detect(view.turned(90))

        pixels, skew, crops = np.ascontiguousarray(found.pixels), direction_of(regions), list[Array]()
        if not (overrides.is_plain or overrides.side):
            regions = [piece for region in regions for piece in split_at_rules(pixels, region)]
        size = 0
        for region in regions:
            crops.append(cut_out(pixels, region, skew if skew < np.pi / 4 else skew - np.pi / 2))
            limit.check(size := size + crops[-1].nbytes, "its lines")
        orienter = self._orienter if overrides.orient is not False else None
        read = yield from read_page(self._recogniser, orienter, crops, limit, may_turn)
        lines = [
            Line(line.text, line.score, found.to_page(region), "ocr", turn >= 2 if orienter else None)
            for line, turn, region in zip(read.lines, read.turns, regions, strict=True)
        ]
        return (
            found.turned(180 * read.is_upside_down) if any(line.text for line in lines) else page.rest
        ), lines
