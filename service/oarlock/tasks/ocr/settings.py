"""The roles of OCR's models and their settings, as far as the front needs them too."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal

from oarlock.errors import quote

SideRule = Literal["max", "min", "resize_long"]
LONGEST_SIDE = 4000
_RANGE = re.compile(r" *([0-9]{1,9}) *(-)? *(?(2)([0-9]{1,9})?) *")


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


@dataclass(frozen=True, slots=True)
class Overrides:
    """What one request changes of the settings of OCR's exports."""

    side: int | None = None
    rule: SideRule | None = None
    pixel_threshold: float | None = None
    box_threshold: float | None = None
    unclip_ratio: float | None = None
    orient: bool | None = None
    """None turns lines where there is a model for it."""
    is_plain: bool | None = None
    """One pass of the detector, and rows across the whole page, as golden cases of format 2 have it."""

    def as_options(self) -> dict[str, Any]:
        """For `Options.own`, which a recorded case keeps."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return {"overrides": given} if given else {}


def page_ranges(text: str) -> list[tuple[int, int]]:
    """The first and last page of each part of "1-20,31" or "40-". Raises `ValueError`."""
    ranges = []
    for part in text.split(","):
        found = _RANGE.fullmatch(part)
        first, last = (int(found[1]), int(found[3] or (10**9 if found[2] else found[1]))) if found else (0, 0)
        if not 1 <= first <= last:
            raise ValueError(f"expected pages from 1, such as 1-20,31, not {quote(part)}")
        ranges.append((first, last))
    return ranges


DETECT, RECOGNIZE, ORIENT = "text detector", "text recogniser", "line orienter"
PAGE_ORIENT, LAYOUT, TABLE = "page orienter", "layout model", "table model"
ROLE_KEYS = {
    DETECT: "detect",
    RECOGNIZE: "recognize",
    ORIENT: "orient",
    PAGE_ORIENT: "page_orient",
    LAYOUT: "layout",
    TABLE: "table",
}
"""Each role's key in pipeline.yaml."""

SETTINGS_FILE = "inference.yml"
ROLES = {
    "DBPostProcess": DETECT,
    "DistillationDBPostProcess": DETECT,
    "CTCLabelDecode": RECOGNIZE,
    "DistillationCTCLabelDecode": RECOGNIZE,
    "ClsPostProcess": ORIENT,
    "TableLabelDecode": TABLE,
}
"""By the name of the file's PostProcess."""
ORIENTATIONS = ["0_degree", "180_degree"]
"""The labels of a classifier that is a line orienter."""
