"""Finding a page's lines, at a scale that suits the size of its text.

The first pass sees the whole page at the size that the export names. Letters that are too small for it,
or that it has missed, then get a closer look, in overlapping tiles.
"""

from collections.abc import Callable, Iterator
from itertools import islice, product
from math import ceil

import cv2
import numpy as np

from oarlock.spec.limits import Limit
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.ink import Marks, are_in_words, paper_colour
from oarlock.tasks.ocr.parts import Detector, only
from oarlock.tasks.ocr.regions import check_count, find_regions
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.boxes import hulls, shared_areas
from oarlock.tasks.pictures.steps import LINEAR, Size, resize, size_of

# A small letter's size in the pixels that the detector gets: the least that it finds surely, and the best.
_LEAST_SIZE, _BEST_SIZE = 6.5, 11
_BEST_SIZE_TO_READ = 16
_MOST_ENLARGEMENT = 3
_OVERLAP, _TILES_AT_ONCE = 64, 4
_REACH = 4  # Around a letter that gets a closer look, in its sizes.


def detect_once(detector: Detector, pixels: Array, limit: Limit) -> Runs[tuple[list[Array], float]]:
    """The regions, and the scale at which the detector saw them."""
    [outputs] = yield [Run(detector.tensors(pixels, limit), role=detector.role)]
    scores = only(outputs)[0]
    zoom = min(np.divide(size_of(scores), size_of(pixels)))
    return find_regions(scores, *size_of(pixels), detector.rules), zoom


def find_lines(detector: Detector, view: View, marks: Marks, limit: Limit) -> Runs[tuple[View, list[Array]]]:
    """Regions in the pixels of the view that comes with them, which may have been drawn larger."""
    pixels = np.ascontiguousarray(view.pixels)
    margin = _margin_for(marks, pixels)
    regions, zoom = yield from detect_once(detector, _framed(pixels, margin), limit)
    regions = [(region - margin).clip(0, size_of(pixels)) for region in regions]

    owners = _owners(regions, marks.centres)
    sizes = [
        np.median(own) if len(own := marks.sizes[owners == at]) else np.inf for at in range(len(regions))
    ]
    is_sure = np.array(sizes) * zoom >= _LEAST_SIZE
    missed = _worth_a_look(marks, owners, is_sure, np.array(sizes))
    if not len(missed):
        return view, regions

    sharper = view.sharpened(min(_BEST_SIZE_TO_READ / np.percentile(missed.sizes, 25), _MOST_ENLARGEMENT))
    factor = len(sharper.drawn) / len(view.drawn)
    pixels, closer = np.ascontiguousarray(sharper.pixels), list[Array]()
    regions = [np.rint(region * factor).astype(np.int32) for region in regions]
    for window, size in _windows(missed.scaled(factor), pixels):
        closer += yield from _look_closer(
            detector, pixels, window, min(_BEST_SIZE / size, _MOST_ENLARGEMENT), limit
        )
        check_count(len(closer), detector.rules)
    sure = [region for region, its in zip(regions, is_sure, strict=True) if its]
    closer = _clear_of(closer, sure, 0.4)
    unsure = _clear_of([region for region, its in zip(regions, is_sure, strict=True) if not its], closer, 0.2)
    check_count(len(found := [*sure, *closer, *unsure]), detector.rules)
    return sharper, found


def _margin_for(marks: Marks, pixels: Array) -> int:
    """The detector breaks up text that touches the edge, as a snipping tool leaves it."""
    room = np.minimum(marks.boxes[:, :2], np.subtract(size_of(pixels), marks.boxes[:, 2:])).min(axis=1)
    is_at_the_edge = room < 0.75 * marks.sizes
    if not is_at_the_edge.any() or is_at_the_edge.mean() < 0.02:
        return 0
    return min(int(2.5 * np.median(marks.sizes[is_at_the_edge])), min(pixels.shape[:2]) * 2, 200)


def _framed(pixels: Array, margin: int) -> Array:
    if not margin:
        return pixels
    return np.asarray(
        cv2.copyMakeBorder(
            pixels, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=paper_colour(pixels)
        )
    )


def _owners(regions: list[Array], points: Array) -> Array:
    """The region that each point lies in, or -1."""
    owners = np.full(len(points), -1)
    for at, region in enumerate(regions):
        near = np.flatnonzero(((points >= region.min(axis=0)) & (points <= region.max(axis=0))).all(axis=1))
        sides, offsets = np.roll(region, -1, axis=0) - region, points[near, None] - region
        is_inside = (sides[:, 0] * offsets[..., 1] >= sides[:, 1] * offsets[..., 0]).all(axis=1)
        owners[near[is_inside]] = at
    return owners


def _worth_a_look(marks: Marks, owners: Array, is_sure: Array, sizes: Array) -> Marks:
    """The marks of lines that were seen too small, and those outside every line that look like text."""
    outside = marks[owners < 0]
    is_wanted = are_in_words(outside)
    if len(known := sizes[np.isfinite(sizes)]):  # A lone digit in a table makes no word.
        is_lone_letter = np.abs(np.log(outside.sizes / np.median(known) / 1.2)) < np.log(1.4)
        is_wanted |= is_lone_letter if is_lone_letter.sum() <= len(known) else False
    wanted = np.isin(owners, np.flatnonzero(~is_sure))
    wanted[owners < 0] = is_wanted
    return marks[wanted]


def _windows(marks: Marks, pixels: Array) -> Iterator[tuple[Array, float]]:
    """Boxes that hold the marks and do not overlap, each with the size of its smaller letters."""
    cell = max(round(float(np.median(marks.sizes))), 4)
    grid = np.zeros([ceil(side / cell) for side in pixels.shape[:2]], np.uint8)
    boxes = ((marks.boxes + marks.sizes[:, None] * _REACH * [-1, -1, 1, 1]) / cell).clip(0).astype(int)
    while True:
        for left, top, right, bottom in boxes:
            grid[top : bottom + 1, left : right + 1] = 1
        stats = cv2.connectedComponentsWithStats(grid)[2][1:]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4] - 1])
        if (stats[:, 2] * stats[:, 3] == stats[:, 4]).all():
            break
    centres = marks.centres
    for window in np.minimum((boxes + np.array([0, 0, 1, 1])) * cell, size_of(pixels) * 2):
        is_inside = ((centres >= window[:2]) & (centres <= window[2:])).all(axis=1)
        yield window, float(np.percentile(marks.sizes[is_inside], 35))


def _look_closer(
    detector: Detector, pixels: Array, window: Array, zoom: float, limit: Limit
) -> Runs[list[Array]]:
    """The tiles' scores are joined before any region is traced, so a line across a seam comes out whole."""
    left, top, right, bottom = window.tolist()
    part = pixels[top:bottom, left:right]
    width, height = (max(round(side * zoom), 1) for side in size_of(part))
    limit.check(width * height * 4, f"its small print, enlarged to {width} x {height} pixels to be read,")
    part = resize(part, (width, height), ("OpenCV", "area" if zoom < 1 else "cubic"))
    tiling, tile = detector.for_tiles()
    overlap = min(_OVERLAP, min(tile) // 4)
    across, down = (side - 2 * overlap for side in tile)
    part, scores = _framed(part, overlap), np.zeros((height, width), np.float32)
    starts = product(range(0, height, down), range(0, width, across))
    while some := list(islice(starts, _TILES_AT_ONCE)):
        tiles = [_filled(part[y : y + tile[1], x : x + tile[0]], tiling.tile_size_for) for y, x in some]
        outputs = yield [Run(tiling.tensors(each, limit), role=detector.role) for each in tiles]
        for (y, x), each, found in zip(some, tiles, outputs, strict=True):
            target, own = (
                scores[y : y + down, x : x + across],
                resize(only(found)[0], size_of(each), LINEAR),
            )
            target[:] = own[overlap:, overlap:][: len(target), : target.shape[1]]
    return [
        region + window[:2].astype(np.int32)
        for region in find_regions(scores, right - left, bottom - top, detector.rules)
    ]


def _filled(tile: Array, size_for: Callable[[int, int], Size]) -> Array:
    """Padded to a size that the detector takes as it is."""
    width, height = np.subtract(size_for(*size_of(tile)), size_of(tile)).tolist()
    return np.asarray(
        cv2.copyMakeBorder(tile, 0, height, 0, width, cv2.BORDER_CONSTANT, value=paper_colour(tile))
    )


def _clear_of(regions: list[Array], others: list[Array], share: float) -> list[Array]:
    """The regions of which less than this share lies under the others."""
    if not (regions and others):
        return regions
    touching = shared_areas(hulls(np.array(regions)), hulls(np.array(others))) > 0

    def covered(region: Array, near: Array) -> float:
        return sum(
            cv2.intersectConvexConvex(np.float32(region), np.float32(others[at]))[0]
            for at in np.flatnonzero(near)
        )

    return [
        region
        for region, near in zip(regions, touching, strict=True)
        if covered(region, near) < share * cv2.contourArea(np.float32(region))
    ]
