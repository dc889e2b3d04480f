"""A page with its lines marked, as a picture file."""

from collections.abc import Sequence

import cv2
import numpy as np

from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.results import Line

_RED = (30, 30, 220)  # As BGR.


def draw_lines(pixels: Array, lines: Sequence[Line], suffix: str) -> bytes:
    """Each is outlined, and numbered in reading order. No font at hand could write every script."""
    canvas = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    stroke = max(round(max(canvas.shape) / 700), 1)
    for number, line in enumerate(lines, 1):
        cv2.polylines(canvas, [np.array(line.polygon, np.int32)], True, _RED, stroke + 1, cv2.LINE_AA)
        left, top = line.polygon[0]
        place = (left, max(top - 3 * stroke, 12 * stroke))
        cv2.putText(
            canvas, str(number), place, cv2.FONT_HERSHEY_SIMPLEX, stroke / 2, _RED, stroke, cv2.LINE_AA
        )
    is_written, file = cv2.imencode(suffix, canvas)
    if not is_written:
        raise TooLarge(
            f"A page of {canvas.shape[1]} x {canvas.shape[0]} pixels does not fit a {suffix} file."
        )
    return bytes(file)
