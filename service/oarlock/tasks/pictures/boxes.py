"""Arithmetic on boxes, which are rows of x0, y0, x1, y1."""

import numpy as np

from oarlock.spec.tensors import Array


def from_centres(boxes: Array) -> Array:
    """From rows of centre and size."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2])


def hulls(polygons: Array) -> Array:
    return np.hstack([polygons.min(axis=1), polygons.max(axis=1)])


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


def suppress(boxes: Array, scores: Array, classes: Array, iou: float, most: int) -> Array:
    """Greedy NMS within each class: the places of the boxes that stay, the best first."""
    left, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(left) and len(kept) < most:
        kept.append(best := left[0])
        left = left[1:]
        left = left[(classes[left] != classes[best]) | (ious(boxes[[best]], boxes[left])[0] <= iou)]
    return np.array(kept, int)
