"""The roles of OCR's models and their settings, as far as the front needs them too."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal

SideRule = Literal["max", "min", "resize_long"]
LONGEST_SIDE = 4000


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

    def as_options(self) -> dict[str, Any]:
        """For `Options.own`, which a recorded case keeps."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        return {"overrides": given} if given else {}


DETECT, RECOGNIZE, ORIENT = "text detector", "text recogniser", "line orienter"

SETTINGS_FILE = "inference.yml"
ROLES = {
    "DBPostProcess": DETECT,
    "DistillationDBPostProcess": DETECT,
    "CTCLabelDecode": RECOGNIZE,
    "DistillationCTCLabelDecode": RECOGNIZE,
    "ClsPostProcess": ORIENT,
}
"""By the name of the file's PostProcess."""
ORIENTATIONS = ["0_degree", "180_degree"]
"""The labels of a classifier that is a line orienter."""

_MARK = re.compile(rf"\b({'|'.join([*ROLES, ORIENTATIONS[1]])})\b".encode())


def likely_role(settings: bytes) -> str | None:
    """For a model that has not loaded, from the text of its settings file. Only its load can be sure."""
    mark = _MARK.search(settings)
    return ROLES.get(mark[1].decode(), ORIENT) if mark else None
