"""The parts that models play in OCR."""

import re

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
