"""One page's way through OCR's models: find its lines, turn them upright, and read them."""

from collections.abc import Mapping
from functools import partial
from math import pi
from typing import Any, cast

from oarlock.errors import InvalidInput
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Reduce, Run, Runs
from oarlock.spec.tensors import Array, Outputs, total_bytes
from oarlock.tasks.base import Task
from oarlock.tasks.items import DocumentPage, Options, Result
from oarlock.tasks.ocr import ctc, pages, turning
from oarlock.tasks.ocr.drawing import draw_lines
from oarlock.tasks.ocr.order import reading_order
from oarlock.tasks.ocr.parts import Detector, OcrPart, Orienter, Recogniser, only
from oarlock.tasks.ocr.regions import cut_out, find_regions
from oarlock.tasks.ocr.results import Line, Page, PageResult
from oarlock.tasks.ocr.settings import DETECT, ORIENT, RECOGNIZE, Overrides
from oarlock.tasks.ocr.sizing import SideLimit


class Ocr(Task[DocumentPage]):
    takes = "pictures"
    route = "ocr"
    reads_pages = True

    def __init__(self, parts: Mapping[str, Task[Any]]) -> None:
        """The tasks of its models, by role."""
        self._detector = cast(Detector, parts[DETECT])
        self._recogniser = cast(Recogniser, parts[RECOGNIZE])
        self._orienter = cast(Orienter | None, parts.get(ORIENT))

    def steps(self) -> list[str]:
        parts = filter(None, (self._detector, self._orienter, self._recogniser))
        return [step for part in parts for step in part.steps()]

    def count_pages(self, data: bytes, which: str, max_pages: int, limit: Limit) -> int:
        return pages.count_pages(data, which, max_pages, limit)

    def run(self, item: DocumentPage, options: Options) -> Runs[list[PageResult]]:
        overrides = Overrides(**options.own.get("overrides", {}))
        detector, limit = self._detector.adjusted(overrides), options.limit
        pixels, is_of_pdf = _open(item, limit)
        height, width = pixels.shape[:2]

        [found] = yield [Run(detector.tensors(pixels, limit), role=DETECT)]
        regions = find_regions(only(found)[0], width, height, detector.rules)
        crops, angles = _cut_out(pixels, regions, limit)

        turns = [False] * len(crops)
        orienter = self._orienter if overrides.orient is not False else None
        if orienter:
            turns = list(map(orienter.is_upside_down, (yield from _run_lines(orienter, crops, turns, limit))))
        readings = yield from self._read(crops, turns, limit)
        if orienter:
            doubtful = turning.doubtful(readings, turns)
            others = yield from self._read(
                [crops[at] for at in doubtful], [not turns[at] for at in doubtful], limit
            )
            readings, turns = turning.settle(readings, turns, dict(zip(doubtful, others, strict=True)))

        texts = self._recogniser.texts(readings)
        lines = [
            Line(texts[at], readings[at].score, regions[at].tolist(), turns[at] if orienter else None)
            for at in reading_order(regions, [a + pi * turn for a, turn in zip(angles, turns, strict=True)])
        ]
        size = detector.preparation.steps[0]
        side_limit = (size.side, size.rule) if isinstance(size, SideLimit) else None
        page = Page(width, height, lines, side_limit, detector.rules, is_of_pdf, partial(draw_lines, pixels))
        return [PageResult(page, options.threshold)]

    def draw(self, item: DocumentPage, result: Result, options: Options) -> bytes:
        page: Page = result.page
        return page.draw(page.kept(options.threshold), ".png")

    def _read(self, crops: list[Array], turns: list[bool], limit: Limit) -> Runs[list[ctc.Reading]]:
        lines = yield from _run_lines(self._recogniser, crops, turns, limit, Reduce.of(ctc.best_classes))
        return list(map(ctc.best_path, lines))


def _open(item: DocumentPage, limit: Limit) -> tuple[Array, bool]:
    """The page's pixels, and whether they are drawn from a PDF."""
    data = item.file.tobytes()
    try:
        return pages.read_page(data, item.number, limit), pages.is_pdf(data)
    except InvalidInput as error:
        raise InvalidInput(f"{item.which} cannot be read: {error}") from None


def _cut_out(pixels: Array, regions: list[Array], limit: Limit) -> tuple[list[Array], list[float]]:
    crops, angles, size = [], [], 0
    for region in regions:
        crop, angle = cut_out(pixels, region)
        limit.check(size := size + crop.nbytes, "The lines of a page")
        crops.append(crop)
        angles.append(angle)
    return crops, angles


def _run_lines(
    part: OcrPart, crops: list[Array], turns: list[bool], limit: Limit, reduce: Reduce | None = None
) -> Runs[list[Outputs]]:
    """Each line is a run of its own, so it shares a batch with whichever lines have its width."""
    runs, size = [], 0
    for crop, turn in zip(crops, turns, strict=True):
        runs.append(Run(part.tensors(crop[::-1, ::-1] if turn else crop, limit), reduce, part.role))
        limit.check(size := size + total_bytes(runs[-1].tensors), "The lines of a page")
    by_width = sorted(range(len(runs)), key=lambda at: total_bytes(runs[at].tensors))
    outputs = dict(zip(by_width, (yield [runs[at] for at in by_width]) if runs else [], strict=True))
    return [outputs[at] for at in range(len(runs))]
