"""What OCR finds, before a protocol gives it its own form."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import count
from typing import Any, Literal

import numpy as np

from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.settings import RegionRules, SideRule


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    score: float
    polygon: Array
    """Four corners in the page's coordinates, clockwise."""
    source: Literal["ocr", "text"]
    was_turned: bool | None = None
    """None where no orienter has looked at it."""

    @property
    def corners(self) -> list[list[int]]:
        """In whole pixels, clockwise from the top left of the page."""
        leftmost = np.argsort(self.polygon[:, 0], kind="stable")[:2]
        first = leftmost[self.polygon[leftmost, 1].argmin()]
        return list(np.rint(np.roll(self.polygon, -first, axis=0)).astype(int).tolist())

    def repeats(self, other: "Line") -> bool:
        """As the shadow of a heading does, which a PDF draws as a picture."""
        own, theirs = (np.sort(each.polygon, axis=0)[[0, -1]] for each in (self, other))
        is_in_its_place = np.abs(own - theirs).max() < np.ptp(theirs, axis=0).min()
        return bool(is_in_its_place) and SequenceMatcher(None, self.text, other.text).ratio() > 0.6

    def is_kept(self, threshold: float | None) -> bool:
        return bool(self.text.strip()) and self.score >= (threshold or 0)


@dataclass(frozen=True, slots=True)
class TextBlock:
    label: str
    box: Array
    rows: list[list[int]]
    """The places of its lines, row by row."""
    html: str | None


@dataclass(frozen=True, slots=True)
class Page:
    size: tuple[int, int]
    rotation: int
    lines: list[Line]
    blocks: list[TextBlock]
    """In reading order."""
    dropped: list[Line]
    """The regions in which nothing was read, or nothing above the threshold."""
    side_limit: tuple[int, SideRule] | None
    """None where the detector's size follows another rule."""
    rules: RegionRules
    is_of_pdf: bool
    draw: Callable[[list[Line], str], bytes]
    """The page with these lines on it, as a file of this suffix."""

    def in_order(self) -> list[Line]:
        return [self.lines[at] for block in self.blocks for row in block.rows for at in row]


class PageResult(dict[str, Any]):
    """A page's result on /ocr. Another protocol, a text or a drawing goes by its `page`."""

    def __init__(self, page: Page, number: int, page_count: int) -> None:
        lines, places = page.in_order(), count()
        super().__init__(
            page=number,
            page_count=page_count,
            width=page.size[0],
            height=page.size[1],
            rotation=page.rotation,
            text="\n".join(line.text for line in lines),
            lines=[
                {"text": line.text, "score": line.score, "polygon": line.corners, "source": line.source}
                for line in lines
            ],
            blocks=[
                {
                    "label": block.label,
                    "box": np.rint(block.box).astype(int).tolist(),
                    "lines": [next(places) for row in block.rows for _ in row],
                    **({"html": block.html} if block.html else {}),
                }
                for block in page.blocks
            ],
        )
        self.page = page
