"""From a detector's map of scores to rotated rectangles, and from those to level crops."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import pyclipper

from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.ink import ruled_columns
from oarlock.tasks.ocr.settings import RegionRules
from oarlock.tasks.pictures import boxes

_LEAST_CORE, _LEAST_GROWN = 3, 5  # Pixels of the map, across the region.
_LINE_RATIO = 2.2  # A region so many times as long as it is thick shows which way its text runs.
_MOST_COMPARED = 1000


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
        check_count(len(regions) + 1, rules)
        regions.append(np.clip(np.rint(grown * zoom), 0, [width, height]).astype(np.int32))
    return regions


def check_count(regions: int, rules: RegionRules) -> None:
    if regions > rules.max_regions:
        raise TooLarge(
            f"A page has more than {rules.max_regions} pieces of text "
            "(PostProcess.max_candidates in the detector's inference.yml)."
        )


def direction_of(regions: Sequence[Array]) -> float:
    """The angle of most of the text, clockwise in radians, from -45 to 135 degrees.

    Long lines count for most, since a short one says little about its angle.
    """
    if not len(regions):
        return 0
    sides = np.diff(np.array(regions, float)[:, :3], axis=1)
    lengths = np.linalg.norm(sides, axis=2)
    across, down = sides[np.arange(len(sides)), lengths.argmax(axis=1)].T
    angles, shapes = np.arctan2(down, across), lengths.max(axis=1) / lengths.min(axis=1).clip(1)
    weights = (lengths.max(axis=1) ** 2 * (shapes >= _LINE_RATIO))[:_MOST_COMPARED]
    if not weights.any():
        return 0
    differences = np.abs(np.angle(np.exp(2j * (angles[:_MOST_COMPARED, None] - angles[:_MOST_COMPARED]))))
    return float((angles[np.argmin(differences @ weights)] + np.pi / 4) % np.pi - np.pi / 4)


def axes_at(angle: float) -> Array:
    """Points times this matrix are on the page turned level."""
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def cut_out(pixels: Array, region: Array, skew: float = 0) -> Array:
    """The region as a level picture. One that is too short to show its own angle takes the page's `skew`."""
    corners, across = _rectangle(region)  # Rounding, and clipping at the page's edge, have bent it.
    if np.linalg.norm(corners[0] - corners[2]) < _LINE_RATIO * across:
        level = corners @ axes_at(skew)
        corners = (boxes.corners(boxes.hulls(level[None])[0]) @ axes_at(skew).T).astype(np.float32)
    return _levelled(pixels, corners, cv2.INTER_CUBIC)


def _levelled(pixels: Array, corners: Array, how: int = cv2.INTER_NEAREST) -> Array:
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
        flags=how,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(crop)


def split_at_rules(pixels: Array, region: Array) -> list[Array]:
    """A detector joins the cells of a tight table, and their numbers would be read as one."""
    along, down = region[1] - region[0], region[3] - region[0]
    length, height = np.linalg.norm(along), np.linalg.norm(down)
    taller = region + np.array([-down, -down, down, down]) / 2
    if length < _LINE_RATIO * height or (taller < 0).any() or (taller > pixels.shape[1::-1]).any():
        return [region]
    crop = _levelled(pixels, taller.astype(np.float32))
    # A rule goes on above the line or below it, which no letter does.
    quarter = len(crop) // 4
    ruled = np.union1d(ruled_columns(crop[: len(crop) - quarter]), ruled_columns(crop[quarter:]))
    rules = np.split(ruled, np.flatnonzero(np.diff(ruled) > 1) + 1)
    inner = [
        (rule[0] - 1, rule[-1] + 1)
        for rule in rules
        if 0 < len(rule) < height / 4 and height / 2 < rule[0] < crop.shape[1] - height / 2
    ]
    shares = np.array([0, *np.ravel(inner), crop.shape[1]]).reshape(-1, 2) / crop.shape[1]
    tops, bottoms = region[0] + shares[..., None] * along, region[3] + shares[..., ::-1, None] * along
    pieces = np.rint(np.hstack([tops, bottoms])).astype(np.int32)
    return list(pieces[np.diff(shares)[:, 0] * length > height / 4]) if inner else [region]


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
