"""What the front asks of a task worker between the runs of OCR's models.

The front imports this module to name its functions, so each imports what it needs when it is called.
A file travels as an array of bytes, which the front sends without copying it.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import pi
from typing import TYPE_CHECKING, cast

from oarlock.errors import InvalidInput, LoadError
from oarlock.spec.description import Description
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, Outputs, Tensors, total_bytes
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.items import Marked
from oarlock.tasks.ocr.ctc import Reading
from oarlock.tasks.ocr.order import reading_order
from oarlock.tasks.ocr.results import Contents, Line, Page
from oarlock.tasks.ocr.settings import Overrides, SideLimit
from oarlock.tasks.packed import PackedTask
from oarlock.tasks.stages import Render, Rendered, opened

if TYPE_CHECKING:
    from oarlock.tasks.ocr.parts import Detector, Orienter, Part, Recogniser


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a page's lines lie."""

    width: int
    height: int
    regions: list[Array]
    angles: list[float]


def assume_part(role: str, description: Description) -> PackedTask:
    from oarlock.tasks.readers import paddle_ocr

    try:
        task = paddle_ocr.assume_part(role, description)
    except Unhonoured as reason:
        raise LoadError(str(reason)) from None
    return PackedTask(
        task.takes, None, role, tuple(task.steps()), task.examples()[0], data=pickle.dumps(task)
    )


def list_pages(file: Array, which: str, max_pages: int, limit: Limit) -> Contents:
    from oarlock.tasks.ocr import pages

    return pages.list_pages(file.tobytes(), which, max_pages, limit)


def open_page(
    detector: PackedTask, overrides: Overrides, file: Array, number: int, which: str, limit: Limit
) -> tuple[Array, Tensors]:
    """The page's pixels, and the detector's input."""
    from oarlock.tasks.ocr.pages import read_page

    adjusted = _detector(detector, overrides)
    try:
        pixels = read_page(file.tobytes(), number, limit)
    except InvalidInput as error:
        raise InvalidInput(f"{which} cannot be read: {error}") from None
    return pixels, adjusted.tensors(pixels, limit)


def cut_lines(
    detector: PackedTask, overrides: Overrides, pixels: Array, outputs: Outputs, limit: Limit
) -> tuple[Layout, list[Array]]:
    from oarlock.tasks.ocr.parts import only
    from oarlock.tasks.ocr.regions import cut_out, find_regions

    height, width = pixels.shape[:2]
    regions = find_regions(only(outputs)[0], width, height, _detector(detector, overrides).rules)
    crops, angles, size = [], [], 0
    for region in regions:
        crop, angle = cut_out(pixels, region)
        limit.check(size := size + crop.nbytes, "The lines of a page")
        crops.append(crop)
        angles.append(angle)
    return Layout(width, height, regions, angles), crops


def prepare_lines(
    part: PackedTask, crops: Sequence[Array], turns: Sequence[bool], limit: Limit
) -> list[Tensors]:
    """The recogniser's or the orienter's input for each."""
    task = cast("Part", opened(part))
    upright = (crop[::-1, ::-1] if turn else crop for crop, turn in zip(crops, turns, strict=True))
    return list(_within(limit, (task.tensors(crop, limit) for crop in upright)))


def judge_turns(orienter: PackedTask, outputs: Iterable[Outputs]) -> list[bool]:
    return list(map(cast("Orienter", opened(orienter)).is_upside_down, outputs))


def finish_page(
    detector: PackedTask,
    recogniser: PackedTask,
    overrides: Overrides,
    layout: Layout,
    readings: list[Reading],
    turns: list[bool] | None,
) -> Page:
    texts = cast("Recogniser", opened(recogniser)).texts(readings)
    angles = [angle + pi * bool(turns and turns[at]) for at, angle in enumerate(layout.angles)]
    lines = [
        Line(texts[at], readings[at].score, layout.regions[at].tolist(), turns[at] if turns else None)
        for at in reading_order(layout.regions, angles)
    ]
    adjusted = _detector(detector, overrides)
    size = getattr(adjusted.preparation, "size", None)
    return Page(
        layout.width, layout.height, lines, size if isinstance(size, SideLimit) else None, adjusted.rules
    )


def render_pages(
    render: Render[Rendered], pages: Sequence[Page | Marked], threshold: float | None
) -> Rendered:
    return render([page.as_result(threshold) if isinstance(page, Page) else page for page in pages])


def draw(file: Array, number: int, lines: list[Line], suffix: str, limit: Limit) -> bytes:
    from oarlock.tasks.ocr.drawing import draw_lines
    from oarlock.tasks.ocr.pages import read_page

    return draw_lines(read_page(file.tobytes(), number, limit), lines, suffix)


def _detector(packed: PackedTask, overrides: Overrides) -> "Detector":
    return cast("Detector", opened(packed)).adjusted(overrides)


def _within(limit: Limit, prepared: Iterable[Tensors]) -> Iterator[Tensors]:
    size = 0
    for tensors in prepared:
        limit.check(size := size + total_bytes(tensors), "The lines of a page")
        yield tensors
