"""The steps by which PaddleOCR sizes a page for its detector, and a line for its other models."""

from math import ceil

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from oarlock.tasks.ocr.settings import LONGEST_SIDE, SideRule
from oarlock.tasks.pictures.steps import LINEAR, Pad, Resize, Side, Size

WIDEST_LINE = 3200
_STRIDE = 32  # The detector halves a page five times.
_BUCKETS_PER_DOUBLING = 8  # Padding then adds a sixteenth to the work, on average.


@dataclass(frozen=True)
class SideLimit(Resize):
    """max shrinks the long side to `side`, min grows the short side to it, and resize_long always scales."""

    side: PositiveInt = 960
    rule: SideRule = "max"

    def size_after(self, width: int, height: int) -> Size:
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
        return max(round(width / _STRIDE), 1) * _STRIDE, max(round(height / _STRIDE), 1) * _STRIDE

    def __str__(self) -> str:
        side = {"max": "long side at most", "min": "short side at least", "resize_long": "long side"}
        return f"resize: {side[self.rule]} {self.side}, sides to multiples of {_STRIDE}"


@dataclass(frozen=True)
class ToHeight(Resize):
    """The width follows the picture's shape. A picture that is then wider than `widest` is squeezed."""

    height: Side
    multiple_of: Side = 1
    widest: Side | None = None

    def size_after(self, width: int, height: int) -> Size:
        following = ceil(self.height * width / height / self.multiple_of) * self.multiple_of
        return min(following, self.widest or following), self.height

    def __str__(self) -> str:
        return f"resize to height {self.height}"


@dataclass(frozen=True)
class LongSide(Resize):
    side: Side

    def size_after(self, width: int, height: int) -> Size:
        zoom = self.side / max(width, height)
        return max(int(width * zoom), 1), max(int(height * zoom), 1)

    def __str__(self) -> str:
        return f"resize the long side to {self.side}"


def page_to_height(height: int) -> ToHeight:
    return ToHeight(LINEAR, height, _STRIDE)


@dataclass(frozen=True, kw_only=True)
class PadToBucket(Pad):
    """Padding changes a recogniser's scores, so a line's padded width follows from that line alone."""

    narrowest: Side

    def size_after(self, width: int, height: int) -> Size:
        step = max((1 << width.bit_length() - 1) // _BUCKETS_PER_DOUBLING, 32)
        return min(max(ceil(width / step) * step, self.narrowest), self.width), height

    def __str__(self) -> str:
        buckets = f"a bucket from {self.narrowest} to " if self.narrowest < self.width else ""
        return f"pad to {buckets}{self.width}"
