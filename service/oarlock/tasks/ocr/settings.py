"""How a detector sizes a page and turns its map of scores into regions."""

from dataclasses import dataclass
from math import ceil

from oarlock.tasks.items import SideRule

LONGEST_SIDE = 4000
_STRIDE = 32  # The detector halves a page five times.


@dataclass(frozen=True, slots=True)
class SideLimit:
    """max shrinks the long side to `side`, min grows the short side to it, and resize_long always scales."""

    side: int = 960
    rule: SideRule = "max"

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        long, short = max(height, width), min(height, width)
        zoom = {
            "max": min(self.side / long, 1),
            "min": max(self.side / short, 1),
            "resize_long": self.side / long,
        }[self.rule]
        height, width = int(height * zoom), int(width * zoom)
        if max(height, width) > LONGEST_SIDE:
            zoom = LONGEST_SIDE / max(height, width)
            height, width = int(height * zoom), int(width * zoom)
        return max(round(height / _STRIDE), 1) * _STRIDE, max(round(width / _STRIDE), 1) * _STRIDE

    def __str__(self) -> str:
        side = {"max": "long side at most", "min": "short side at least", "resize_long": "long side"}
        return f"resize: {side[self.rule]} {self.side}, sides to multiples of {_STRIDE}"


@dataclass(frozen=True, slots=True)
class FixedSize:
    height: int
    width: int | None
    """None follows the page's shape."""

    def size_for(self, height: int, width: int) -> tuple[int, int]:
        return self.height, self.width or ceil(width * self.height / height / _STRIDE) * _STRIDE

    def __str__(self) -> str:
        return f"resize to height {self.height}" + (f", width {self.width}" if self.width else "")


@dataclass(frozen=True, slots=True)
class RegionRules:
    pixel_threshold: float = 0.3
    box_threshold: float = 0.6
    """On the mean score inside a region."""
    unclip_ratio: float = 2.0
    """The detector marks only a line's core, which is grown by this times its area over its perimeter."""
    max_regions: int = 1000
    dilate: bool = False
    score_outline: bool = False
    """Take the mean inside the region's own outline, not inside its rectangle."""

    def __str__(self) -> str:
        return (
            f"find regions: pixels above {self.pixel_threshold:g}, mean at least {self.box_threshold:g}, "
            f"grown by {self.unclip_ratio:g}"
        )
