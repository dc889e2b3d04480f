"""The outputs of Ultralytics' exports: boxes, with masks, keypoints or angles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import gcd, prod
from typing import Any

import numpy as np

from oarlock.codecs.run_lengths import encode_mask
from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.runs import Reduce, Run
from oarlock.spec.shapes import agree
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.base import Export
from oarlock.tasks.heads import finite
from oarlock.tasks.pictures.boxes import (
    MOST_CANDIDATES,
    far_corner,
    from_centres,
    hulls,
    rotated_corners,
    suppress,
    suppress_rotated,
)
from oarlock.tasks.pictures.detect import Candidates, Cutoffs, Detect, check_scores
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering, Yolo
from oarlock.tasks.pictures.steps import LINEAR, resize
from oarlock.tasks.pictures.task import Unfit, listed

_USUAL_IOU = 0.7
_COEFFICIENTS = 32
_EXTRAS = {"segment": "draw each mask", "pose": "take the keypoints", "obb": "turn the boxes"}


@dataclass
class YoloHead(Detect):
    """Both kinds of output become rows of a box, a score, a class, and the numbers of the model's task."""

    keeps_empty_boxes = True
    yolo: Yolo
    output: str
    prototypes: str | None
    extras: int
    """How many numbers a box has for its mask, keypoints or angle."""

    def __post_init__(self) -> None:
        self.most_rows = self.yolo.most_rows

    def steps(self) -> list[str]:
        return [*super().steps(), self._filter_step(), *filter(None, [_EXTRAS.get(self.yolo.task)])]

    def join(self, prepared: Sequence[Tensors]) -> Tensors:
        if len(prepared) > (self.yolo.most_rows or len(prepared)):
            raise InvalidInput(f"This export's NMS takes at most {self.yolo.most_rows} pictures at a time.")
        return super().join(prepared)

    def _usual_iou(self) -> float | None:
        return None if self.yolo.is_end_to_end else _USUAL_IOU

    def _run(self, tensors: Tensors, cutoffs: Cutoffs) -> Run:
        reduce = Reduce.of(
            keep_confident_anchors, self.output, len(self.labels or ()), self.extras, cutoffs.score
        )
        return Run(self.feeding.whole_batch(tensors), None if self.yolo.is_end_to_end else reduce)

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        rows = self._chosen(outputs, frame) if self.yolo.is_end_to_end else self._suppressed(outputs, cutoffs)
        scores, classes, extras = rows[:, 4], rows[:, 5], rows[:, 6:]
        if self.yolo.task == "obb":
            turned = np.hstack([frame.to_sent(rows[:, :2]), rows[:, 2:4] * frame.zoom, extras])
            polygons = rotated_corners(turned)
            return Candidates(classes, scores, hulls(polygons), lambda at: {"polygon": polygons[at].tolist()})
        boxes = frame.to_sent(rows[:, :4])
        boxes = (
            boxes if self.yolo.in_shares else boxes.clip(0, far_corner(frame.sent))
        )  # As Ultralytics does.
        if self.prototypes:
            masks = _masks(finite(outputs, self.prototypes)[0], extras, boxes, frame)
            return Candidates(classes, scores, boxes, masks)
        if self.yolo.task == "pose":
            points = np.ones((len(rows), self.yolo.keypoints[0], 3))
            points[..., : self.yolo.keypoints[1]] = extras.reshape(-1, *self.yolo.keypoints)
            points[..., :2] = frame.to_sent(points[..., :2]).clip(0, frame.sent)
            check_scores(points[..., 2], "boxes with keypoints")
            return Candidates(classes, scores, boxes, lambda at: {"keypoints": points[at].tolist()})
        return Candidates(classes, scores, boxes)

    def _chosen(self, outputs: Outputs, frame: Frame) -> Array:
        rows: Array = finite(outputs, self.output)[0].astype(np.float64)
        if rows.shape[1:] != (6 + self.extras,):
            raise ModelError(
                f"The model gave rows of {rows.shape[-1]}, where its metadata calls for {6 + self.extras}."
            )
        check_scores(rows[:, 4], "rows of box, score and class", rows[:, 5])
        if (highest := rows[:, 5].max(initial=0)) >= len(self.labels or ()):
            raise ModelError(f"The model gave the class {highest:.0f}, which its metadata does not name.")
        if self.yolo.in_shares:
            rows[:, :4] = from_centres(rows) * far_corner(frame.fed)
        return rows

    def _suppressed(self, outputs: Outputs, cutoffs: Cutoffs) -> Array:
        check_scores(finite(outputs, "bounds")[0], "a box and a score for each class")
        rows: Array = outputs["rows"][0, : outputs["counts"][0]].view(np.float32).astype(np.float64)
        if self.yolo.task == "obb":
            boxes, choose = rows[:, [0, 1, 2, 3, 6]], suppress_rotated
        else:
            rows[:, :4] = from_centres(rows)
            boxes, choose = rows[:, :4], suppress
        return rows[choose(boxes, rows[:, 4], rows[:, 5], cutoffs.iou)]


def keep_confident_anchors(
    outputs: Outputs, inputs: Tensors, name: str, classes: int, extras: int, least: float
) -> Outputs:
    """In the model's worker: of a raw head's anchors, only those with a score above `least`.

    An anchor at the threshold may come and go with its batch, so the rows travel as bits, which audits pass
    over. Audits compare `best`, the score of every anchor.
    """
    raw = outputs[name].astype(np.float32, copy=False)
    if raw.shape[1] != 4 + classes + extras:
        raise ValueError("The rows do not fit the metadata.")
    scores = raw[:, 4 : 4 + classes]
    best = scores.max(axis=1)
    counts = (best > np.float32(least)).sum(axis=1).clip(0, MOST_CANDIDATES)
    rows = np.zeros((len(raw), counts.max(), 6 + extras), np.float32)
    for at, (anchors, own) in enumerate(zip(raw, best, strict=True)):
        above = np.flatnonzero(own > np.float32(least))
        chosen = anchors[:, above[np.argsort(-own[above], kind="stable")[: counts[at]]]].T
        boxes, each, rest = np.split(chosen, [4, 4 + classes], axis=1)
        rows[at, : counts[at]] = np.column_stack([boxes, each.max(axis=1), each.argmax(axis=1), rest])
    highest = np.where(np.isfinite(rows).all(axis=(1, 2)), best.max(axis=1), np.nan)
    bounds = np.column_stack([scores.min(axis=(1, 2)), highest])
    others = {key: array for key, array in outputs.items() if key != name}
    return others | {"best": best, "bounds": bounds, "counts": counts, "rows": rows.view(np.uint32)}


def _masks(
    prototypes: Array, coefficients: Array, boxes: Array, frame: Frame
) -> Callable[[int], dict[str, Any] | None]:
    """Gives an object's mask at the picture's size, or None where it is empty. Only its box is computed."""
    stride = max(frame.fed[0] // prototypes.shape[2], 1)
    # The prototypes are first enlarged just so far that the padding is a whole number of their cells.
    cell = gcd(stride, *frame.origin, *np.subtract(frame.fed, frame.resized))
    prototypes = prototypes.astype(np.float32, copy=False)

    @cache
    def weights(axis: int) -> Array:
        """Of each of the prototypes' columns, or rows, in each of the picture's."""
        cells, start = prototypes.shape[2 - axis], frame.origin[axis] // cell
        finer = resize(np.eye(cells, dtype=np.float32), (cells, frame.fed[axis] // cell), LINEAR)
        shown = finer[start : start + frame.resized[axis] // cell]
        return resize(shown, (cells, frame.sent[axis]), LINEAR)

    def mask(at: int) -> dict[str, Any] | None:
        left, top, right, bottom = np.ceil(boxes[at].astype(np.float32)).astype(int).tolist()
        logits = np.tensordot(coefficients[at].astype(np.float32), prototypes, 1)
        part = weights(1)[top:bottom] @ logits @ weights(0)[left:right].T > 0
        return {"mask": encode_mask(part, left, top, frame.sent)} if part.any() else None

    return mask


def yolo_head(export: Export, feeding: Feeding, answering: Answering, yolo: Yolo) -> YoloHead:
    outputs = sorted(export.description.outputs, key=lambda spec: len(spec.shape or "..."))
    shapes = [spec.shape or (-1,) * rank for spec, rank in zip(outputs, (3, 4), strict=False)]
    has_masks, classes = yolo.task == "segment", len(answering.labels or ())
    extras = {"pose": prod(yolo.keypoints), "obb": 1}.get(yolo.task, 0)
    if has_masks:
        extras = shapes[-1][1] if len(shapes[-1]) == 4 and shapes[-1][1] > 0 else _COEFFICIENTS
    wanted: list[tuple[int, ...]] = [
        (-1, -1, 6 + extras) if yolo.is_end_to_end else (-1, 4 + classes + extras, -1)
    ]
    wanted += [(-1, extras, -1, -1)] * has_masks
    if len(outputs) != len(wanted) or not all(map(agree, shapes, wanted)):
        needed = " and ".join(str(list(shape)) for shape in wanted)
        raise Unfit(
            f"outputs of {needed} for {classes} classes and the task {yolo.task!r}, and {listed(export)}"
        )
    prototypes = outputs[1].name if has_masks else None
    return YoloHead(feeding, answering.labels, answering.threshold, yolo, outputs[0].name, prototypes, extras)
