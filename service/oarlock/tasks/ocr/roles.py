"""Which part of OCR a model is likely to be, for the front, which reads no model."""

import re
from collections.abc import Sequence

from oarlock.spec.description import Description
from oarlock.spec.shapes import agree
from oarlock.tasks.labels import PAGE_TURNS, is_of_layout
from oarlock.tasks.ocr.settings import (
    DETECT,
    LAYOUT,
    ORIENT,
    ORIENTATIONS,
    PAGE_ORIENT,
    RECOGNIZE,
    ROLES,
    TABLE,
)

_POST_PROCESS = re.compile(rf"\b({'|'.join([*ROLES, ORIENTATIONS[1]])})\b")
_LISTED = re.compile(r"^ *- +['\"]?(\w+)['\"]? *\r?$", re.MULTILINE)
_METADATA = re.compile(rb"\n\tcharacter\x12[\x80-\xff]*[\0-\x7f](.*)", re.DOTALL)
_NAMES = {DETECT: re.compile(r"(?<![a-z])det(ect(or|ion)?)?(?![a-z])"), ORIENT: re.compile(r"^cls/|ocr.*cls")}
OUTPUT_SHAPES = {DETECT: (-1, 1, -1, -1), RECOGNIZE: (-1, -1, -1), ORIENT: (-1, 2)}


def role_by_labels(labels: Sequence[str]) -> str | None:
    if list(labels) == PAGE_TURNS:
        return PAGE_ORIENT
    return TABLE if "<td" in labels else LAYOUT if is_of_layout(labels) else None


def role_by_settings(settings: str) -> str | None:
    """From the text of inference.yml."""
    if found := _POST_PROCESS.search(settings):
        return ROLES.get(found[1], ORIENT)
    return role_by_labels(_LISTED.findall(settings.partition("label_list")[2]))


def role_by_metadata(end_of_file: bytes) -> str | None:
    """From the last bytes of an ONNX file, where its metadata lies."""
    found = _METADATA.search(end_of_file)
    return role_by_labels(found[1].decode(errors="replace").splitlines()) or RECOGNIZE if found else None


def role_by_name(path: str, description: Description | None) -> str | None:
    """A bare detector or orienter says nothing of itself, so its name must, and its shapes must fit.

    `path` is the model's name, a slash, and its file's name.
    """
    named = (role for role, pattern in _NAMES.items() if pattern.search(path.lower()))
    return next((role for role in named if description is None or has_shapes_of(role, description)), None)


def has_shapes_of(role: str, description: Description) -> bool:
    def fits(shapes: list[tuple[int, ...] | None], wanted: tuple[int, ...]) -> bool:
        return len(shapes) == 1 and agree(shapes[0] or wanted, wanted)

    takes_pictures = fits([spec.shape for spec in description.inputs], (-1, 3, -1, -1))
    return takes_pictures and fits([spec.shape for spec in description.outputs], OUTPUT_SHAPES[role])
