"""What OCR finds, before a protocol gives it its own form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oarlock.tasks.ocr.settings import RegionRules, SideRule


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    score: float
    polygon: list[list[int]]
    """Four corners as [x, y], clockwise from the top left of the page."""
    was_turned: bool | None
    """None where no orienter has looked at it."""


@dataclass(frozen=True, slots=True)
class Page:
    width: int
    height: int
    lines: list[Line]
    """In reading order, with those in which nothing could be read."""
    side_limit: tuple[int, SideRule] | None
    """None where the detector's size follows another rule."""
    rules: RegionRules
    is_of_pdf: bool
    draw: Callable[[list[Line], str], bytes]
    """The page with these lines on it, as a file of this suffix."""

    def kept(self, threshold: float | None) -> list[Line]:
        return [line for line in self.lines if line.text.strip() and line.score >= (threshold or 0)]


class PageResult(dict[str, Any]):
    """A page's result on /ocr. Another protocol, or a drawing, goes by its `page`."""

    def __init__(self, page: Page, threshold: float | None) -> None:
        lines = page.kept(threshold)
        super().__init__(
            width=page.width,
            height=page.height,
            text="\n".join(line.text for line in lines),
            lines=[{"text": line.text, "score": line.score, "polygon": line.polygon} for line in lines],
        )
        self.page = page
