"""A page with its lines marked, as a picture file."""

from collections.abc import Sequence

import cv2
import numpy as np

from oarlock.errors import TooLarge
from oarlock.tasks.ocr.results import Line
from oarlock.tasks.ocr.view import View

_RED = (30, 30, 220)  # As BGR.
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_lines(view: View, lines: Sequence[Line], suffix: str) -> bytes:
    """Each is outlined, and numbered in reading order. No font at hand could write every script."""
    canvas = cv2.cvtColor(view.drawn, cv2.COLOR_RGB2BGR)
    stroke = max(round(max(canvas.shape) / 1600), 1)
    for number, line in enumerate(lines, 1):
        corners = np.rint(np.divide(line.corners, view.size) * canvas.shape[1::-1]).astype(np.int32)
        cv2.polylines(canvas, [corners], True, _RED, stroke, cv2.LINE_AA)
        # Small, and in front of its line, where it hides no text.
        (width, height), _ = cv2.getTextSize(str(number), _FONT, stroke / 3, stroke)
        left, top = corners[0].tolist()
        place = (max(left - width - 2 * stroke, 0), top + height)
        cv2.putText(canvas, str(number), place, _FONT, stroke / 3, _RED, stroke, cv2.LINE_AA)
    is_written, file = cv2.imencode(suffix, canvas)
    if not is_written:
        raise TooLarge(
            f"A page of {canvas.shape[1]} x {canvas.shape[0]} pixels does not fit a {suffix} file."
        )
    return bytes(file)
