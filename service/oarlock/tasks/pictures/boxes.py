"""Arithmetic on boxes, which are rows of x0, y0, x1, y1."""

import numpy as np

from oarlock.spec.tensors import Array

MOST_CANDIDATES, _MOST_OBJECTS = 30_000, 300  # Before NMS, and after it.


def from_centres(boxes: Array) -> Array:
    """From rows of centre and size."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def hulls(polygons: Array) -> Array:
    return np.hstack([polygons.min(axis=1), polygons.max(axis=1)])


def hull_of(boxes: Array) -> Array:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def far_corner(size: tuple[int, int]) -> Array:
    """A picture's width and height under each of a box's four numbers, to clip it or scale it by."""
    return np.tile(size, 2)


def corners(boxes: Array) -> Array:
    """Clockwise from the top left."""
    return boxes[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1))


def shared_areas(boxes: Array, others: Array) -> Array:
    """Of each of `boxes` with each of `others`."""
    starts = np.maximum(boxes[:, None, :2], others[None, :, :2])
    return np.asarray((np.minimum(boxes[:, None, 2:], others[None, :, 2:]) - starts).clip(0).prod(axis=2))


def ious(boxes: Array, others: Array) -> Array:
    shared = shared_areas(boxes, others)
    return np.asarray(shared / np.maximum(areas(boxes)[:, None] + areas(others) - shared, 1e-9))


def suppress(boxes: Array, scores: Array, classes: Array, iou: float) -> Array:
    """Greedy NMS within each class: the places of the boxes that stay, the best first."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < _MOST_OBJECTS:
        kept.append(best := left[0])
        left = left[1:]
        left = left[(classes[left] != classes[best]) | (ious(boxes[[best]], boxes[left])[0] <= iou)]
    return np.array(kept, int)


def rotated_corners(boxes: Array) -> Array:
    """From rows of centre, size and angle in radians."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    along, across = np.column_stack([cos, sin]) * boxes[:, 2:3], np.column_stack([-sin, cos]) * boxes[:, 3:4]
    reaches = np.stack([along + across, along - across, -along - across, across - along], axis=1)
    return np.asarray(boxes[:, None, :2] + reaches / 2)


def suppress_rotated(boxes: Array, scores: Array, classes: Array, iou: float) -> Array:
    """As `suppress`, for rows of centre, size and angle. A suppressed box still suppresses others."""
    order, kept = np.argsort(-scores, kind="stable"), list[int]()
    gaussians, classes = _as_gaussians(boxes[order]), classes[order]
    for at in range(len(order)):
        better = gaussians[:, :at][:, classes[:at] == classes[at]]
        if not (_gaussian_overlaps(better, gaussians[:, at]) > iou).any():
            kept.append(order[at])
            if len(kept) == _MOST_OBJECTS:
                break
    return np.array(kept, int)


def _as_gaussians(boxes: Array) -> Array:
    """The rows are x, y, the variance of each, and their covariance."""
    x, y, width, height, angle = boxes.T
    along, across, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
    variances = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.array([x, y, *variances, (along - across) * cos * sin])


def _gaussian_overlaps(others: Array, one: Array) -> Array:
    """1 less the Hellinger distance."""

    def determinant(gaussian: Array) -> Array:
        return np.asarray((gaussian[2] * gaussian[3] - gaussian[4] ** 2).clip(1e-12))

    x, y = others[:2] - one[:2, None]
    mean = (others + one[:, None]) / 2
    apart = (mean[3] * x**2 + mean[2] * y**2 - 2 * mean[4] * x * y) / determinant(mean) / 8
    unlike = np.log(determinant(mean) / np.sqrt(determinant(others) * determinant(one))) / 2
    return np.asarray(1 - np.sqrt(1 - np.exp(-(apart + unlike).clip(1e-7, 100))))
