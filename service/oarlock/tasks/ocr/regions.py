"""From a detector's map of scores to rotated rectangles, and from those to level crops."""

from typing import Any

import cv2
import numpy as np
import pyclipper

from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.settings import RegionRules

_LEAST_CORE, _LEAST_GROWN = 3, 5  # Pixels of the map, across the region.
_UPRIGHT_RATIO = 1.5  # A crop this much taller than wide holds text that runs downwards.


def find_regions(scores: Array, width: int, height: int, rules: RegionRules) -> list[Array]:
    """Four corners for each, clockwise from the top left, in the pixels of a page of this size."""
    mask = (scores > rules.pixel_threshold).view(np.uint8)
    if rules.dilate:
        mask = cv2.dilate(mask, np.ones((2, 2), np.uint8))
    zoom = np.array([width / scores.shape[1], height / scores.shape[0]], np.float32)
    regions: list[Array] = []
    for outline in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        core, across = _rectangle(outline)
        if across < _LEAST_CORE:
            continue
        if _mean_inside(scores, outline[:, 0] if rules.score_outline else core) < rules.box_threshold:
            continue
        grown, across = _rectangle(_grow(core, rules.unclip_ratio))
        if across < _LEAST_GROWN:
            continue
        if len(regions) == rules.max_regions:
            raise TooLarge(
                f"A page has more than {rules.max_regions} pieces of text "
                "(PostProcess.max_candidates in the detector's inference.yml)."
            )
        regions.append(np.clip(np.rint(grown * zoom), 0, [width, height]).astype(np.int32))
    return regions


def cut_out(pixels: Array, region: Array) -> tuple[Array, float]:
    """The region as a level strip, and the angle on the page along which that runs, clockwise in radians."""
    corners, _ = _rectangle(region)  # Rounding, and clipping at the page's edge, have bent it.
    top, right, bottom, left = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
    width, height = max(int(max(top, bottom)), 1), max(int(max(left, right)), 1)
    level = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    # OpenCV warps no source with a side past 32767 pixels, which a long receipt can have.
    start = np.maximum(np.floor(corners.min(axis=0)).astype(int) - 3, 0)
    end = np.ceil(corners.max(axis=0)).astype(int) + 4
    crop = cv2.warpPerspective(
        pixels[start[1] : end[1], start[0] : end[0]],
        cv2.getPerspectiveTransform(corners - start.astype(np.float32), level),
        (width, height),
        flags=cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REPLICATE,
    )
    across, down = corners[1] - corners[0]
    angle = float(np.arctan2(down, across))
    if height >= _UPRIGHT_RATIO * width:
        return cv2.rotate(crop, cv2.ROTATE_90_COUNTERCLOCKWISE), angle + np.pi / 2
    return crop, angle


def _rectangle(points: Array) -> tuple[Array, float]:
    """The corners of the smallest rotated rectangle around the points, and its short side."""
    rectangle: Any = cv2.minAreaRect(points)
    corners = cv2.boxPoints(rectangle)
    left, right = np.split(corners[np.argsort(corners[:, 0], kind="stable")], 2)
    (top_left, bottom_left), (top_right, bottom_right) = (
        pair[np.argsort(pair[:, 1])] for pair in (left, right)
    )
    return np.array([top_left, top_right, bottom_right, bottom_left]), min(rectangle[1])


def _mean_inside(scores: Array, polygon: Array) -> float:
    last = np.array(scores.shape[::-1]) - 1
    start = np.clip(np.floor(polygon.min(axis=0)), 0, last).astype(int)
    end = np.clip(np.ceil(polygon.max(axis=0)), 0, last).astype(int) + 1
    window = scores[start[1] : end[1], start[0] : end[0]]
    inside = np.zeros(window.shape, np.uint8)
    cv2.fillPoly(inside, [(polygon - start).astype(np.int32)], 1)
    return float(cv2.mean(window, inside)[0])


def _grow(corners: Array, ratio: float) -> Array:
    """Clipper works in whole pixels. Exact geometry would move the edges off PaddleOCR's."""
    offset = pyclipper.PyclipperOffset()
    offset.AddPath(corners, pyclipper.JT_ROUND, pyclipper.ET_CLOSEDPOLYGON)
    paths = offset.Execute(cv2.contourArea(corners) * ratio / cv2.arcLength(corners, True))
    return np.array(paths[0] if paths else corners, np.int32)
