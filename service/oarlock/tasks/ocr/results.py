"""What OCR finds, before a protocol gives it its own form."""

from dataclasses import dataclass
from typing import Any, Literal

from oarlock.tasks.ocr.settings import RegionRules, SideLimit


@dataclass(frozen=True, slots=True)
class Contents:
    kind: Literal["image", "tiff", "pdf"]
    """A TIFF of one page is an image."""
    pages: int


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
    size: SideLimit | None
    """None where the detector's size follows another rule."""
    rules: RegionRules

    def kept(self, threshold: float | None) -> list[Line]:
        return [line for line in self.lines if line.text.strip() and line.score >= (threshold or 0)]

    def as_result(self, threshold: float | None) -> dict[str, Any]:
        lines = self.kept(threshold)
        return {
            "width": self.width,
            "height": self.height,
            "text": "\n".join(line.text for line in lines),
            "lines": [{"text": line.text, "score": line.score, "polygon": line.polygon} for line in lines],
        }
