"""The outputs of PaddleDetection's exports."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from oarlock.codecs.run_lengths import encode_mask
from oarlock.errors import ModelError
from oarlock.spec.description import OutputSpec
from oarlock.spec.runs import Run
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.base import Export
from oarlock.tasks.heads import finite, softmax
from oarlock.tasks.pictures.boxes import MOST_CANDIDATES, far_corner, suppress
from oarlock.tasks.pictures.detect import Candidates, Cutoffs, Detect, check_scores
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.task import Unfit, check_classes, listed

_ROW_LENGTHS = (6, 7, 8)  # Layout models add their reading order.
_BINS, _FIRST_STRIDE, _BINS_IOU = 8, 8, 0.5


@dataclass
class BoxList(Detect):
    """Rows of class, score and corners, with a count of the rows that are in use, and perhaps their masks."""

    boxes: str
    counts: str | None
    masks: str | None

    def steps(self) -> list[str]:
        return [*super().steps(), "clip the boxes to the picture", self._filter_step()]

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        rows = outputs[self.boxes][: outputs[self.counts].sum() if self.counts else None]
        if rows.size <= 1:  # Paddle's older NMS gives [[-1]] where it finds nothing.
            rows = np.empty((0, 6))
        if rows.ndim != 2 or rows.shape[1] not in _ROW_LENGTHS:
            raise ModelError(f"The model gave boxes of shape {list(rows.shape)}, where rows of 6 are read.")
        rows = finite({self.boxes: rows}, self.boxes).astype(np.float64)
        used = rows[rows[:, 0] != -1]
        check_scores(used[:, 1], "rows of class, score and corners", used[:, 0])
        corners = rows[:, 2:6]
        if "scale_factor" in self.feeding.companions:  # Then the model has undone the resize itself.
            corners = corners - np.tile(frame.origin * frame.zoom, 2)
        else:
            corners = frame.to_sent(corners)
        ranks = np.argsort(np.lexsort((-rows[:, -1], rows[:, 6]))).tolist() if rows.shape[1] > 6 else None

        def extras(at: int) -> dict[str, Any]:
            order = {"order": ranks[at]} if ranks else {}
            return order | ({"mask": _encoded(outputs[self.masks], at, frame)} if self.masks else {})

        return Candidates(rows[:, 0], rows[:, 1], corners.clip(0, far_corner(frame.sent)), extras)


@dataclass
class MaskList(Detect):
    """SOLOv2's class, score and mask for each object. Its box is the mask's hull."""

    classes: str
    scores: str
    masks: str

    def steps(self) -> list[str]:
        return [*super().steps(), "take each mask's hull", self._filter_step()]

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        classes, scores, masks = outputs[self.classes], finite(outputs, self.scores), outputs[self.masks]
        check_scores(scores[classes > -1], "a class, a score and a mask for each object")
        boxes = np.zeros((len(scores), 4))
        for at in np.flatnonzero(scores > cutoffs.score):
            columns, rows = (np.flatnonzero((masks[at] > 0).any(axis)) for axis in (0, 1))
            if len(rows):
                boxes[at] = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
        boxes = boxes.clip(0, far_corner(frame.sent))
        return Candidates(classes, scores, boxes, lambda at: {"mask": _encoded(masks, at, frame)})


def _encoded(masks: Array, at: int, frame: Frame) -> dict[str, Any]:
    """The graph draws its masks at the picture's size, which its rounding may miss by a pixel."""
    (width, height), sides = frame.sent, masks.shape[:0:-1]
    if any(frame.origin) or at >= len(masks) or np.abs(np.subtract(sides, frame.sent)).max() > 1:
        raise ModelError(
            f"The model gave masks of shape {list(masks.shape)}, where one of {width} x {height} pixels "
            "is read for each object."
        )
    return encode_mask(masks[at, :height, :width] > 0, 0, 0, frame.sent)


@dataclass
class Anchors(Detect):
    """An export without NMS: each anchor's corners, and its score for each class."""

    boxes: str
    scores: str | None
    """As `[N, classes, anchors]`. None where they follow the corners in `boxes`."""
    iou: float

    def steps(self) -> list[str]:
        return [*super().steps(), self._filter_step()]

    def _usual_iou(self) -> float:
        return self.iou

    def _run(self, tensors: Tensors, cutoffs: Cutoffs) -> Run:
        """Some of these graphs undo the resize, and some ignore the factor. One of 1 suits both."""
        scale = self.feeding.companions.get("scale_factor")
        return Run({**tensors, scale.name: np.ones((1, 2), scale.dtype)} if scale else tensors)

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        rows = finite(outputs, self.boxes)[0]
        scores = finite(outputs, self.scores)[0].T if self.scores else rows[:, 4:]
        if len(scores) != len(rows) or (self.labels and scores.shape[1] != len(self.labels)):
            raise ModelError(
                f"The model gave {list(scores.shape)} scores for {len(rows)} boxes and its labels."
            )
        return _suppressed(frame.to_sent(rows[:, :4]), scores, frame, cutoffs)


@dataclass
class Bins(Detect):
    """PicoDet without its last steps: for each stride, each cell's scores and its distances to four sides."""

    scores: Sequence[str]
    distances: Sequence[str]
    iou: float

    def steps(self) -> list[str]:
        return [*super().steps(), "decode each cell's box", self._filter_step()]

    def _usual_iou(self) -> float:
        return self.iou

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        levels = enumerate(zip(self.scores, self.distances, strict=True))
        boxes = np.vstack(
            [_decode(finite(outputs, name)[0], _FIRST_STRIDE << at, frame) for at, (_, name) in levels]
        )
        scores = np.vstack([finite(outputs, name)[0] for name in self.scores])
        return _suppressed(frame.to_sent(boxes), scores, frame, cutoffs)


def _decode(distances: Array, stride: int, frame: Frame) -> Array:
    columns, rows = (ceil(side / stride) for side in frame.fed)
    if distances.shape != (rows * columns, 4 * _BINS):
        raise ModelError(f"The model gave {len(distances)} cells at stride {stride}, not {rows * columns}.")
    centres = np.mgrid[:rows, :columns][::-1].reshape(2, -1).T + 0.5
    reach = softmax(distances.reshape(-1, 4, _BINS)) @ np.arange(_BINS)
    return np.hstack([centres - reach[:, :2], centres + reach[:, 2:]]) * stride


def _suppressed(boxes: Array, scores: Array, frame: Frame, cutoffs: Cutoffs) -> Candidates:
    """`scores` has a column for each class, and a box may stand for several."""
    check_scores(scores, "a score for each box and class")
    places, classes = np.nonzero(scores > cutoffs.score)
    best = np.argsort(-scores[places, classes], kind="stable")[:MOST_CANDIDATES]
    boxes, scores, classes = boxes[places[best]], scores[places[best], classes[best]], classes[best]
    kept = suppress(boxes, scores, classes, cutoffs.iou)
    return Candidates(classes[kept], scores[kept], boxes[kept].clip(0, far_corner(frame.sent)))


def has_bins(outputs: Sequence[OutputSpec]) -> bool:
    shapes = [spec.shape or () for spec in outputs]
    levels = len(shapes) // 2
    return (
        len(shapes) in (6, 8)
        and all(len(shape) == 3 for shape in shapes)
        and all(shape[2] == 4 * _BINS for shape in shapes[levels:])
    )


def paddle_head(export: Export, feeding: Feeding, answering: Answering) -> Detect:
    outputs, shared = export.description.outputs, (feeding, answering.labels, answering.threshold)
    if has_bins(outputs):
        check_classes((outputs[0].shape or ())[2], answering.labels, outputs[0])
        names, levels = [spec.name for spec in outputs], len(outputs) // 2
        return Bins(*shared, names[:levels], names[levels:], answering.iou or _BINS_IOU)
    floats = [spec for spec in outputs if spec.dtype.startswith("float")]
    counts = [spec.name for spec in outputs if spec not in floats and len(spec.shape or ()) <= 1]
    masks = [spec.name for spec in outputs if spec not in floats and len(spec.shape or ()) == 3]
    shapes = [spec.shape or (-1, -1) for spec in floats]
    # Other toolkits give arrays of the later shapes too. Only PaddleDetection's file sets `iou`.
    is_vouched_for = answering.iou is not None
    if len(floats) == 1 and len(outputs) == 1 + len(counts) + len(masks):
        if shapes[0][1:] == (10,):
            raise Unfit(f"upright boxes in rows of 6, not rotated ones, and {listed(export)}")
        if len(shapes[0]) == 2 and shapes[0][1] in (*_ROW_LENGTHS, -1) and max(len(counts), len(masks)) < 2:
            return BoxList(*shared, floats[0].name, next(iter(counts), None), next(iter(masks), None))
        if len(shapes[0]) == 1 and len(counts) == 2 and len(masks) == 1 and is_vouched_for:
            return MaskList(*shared, counts[1], floats[0].name, masks[0])
    if answering.iou and answering.labels and {len(shape) for shape in shapes} == {3} and not counts + masks:
        if len(shapes) == 1 and shapes[0][2] == 4 + len(answering.labels):
            return Anchors(*shared, floats[0].name, None, answering.iou)
        if len(shapes) == 2 and shapes[0][2] == 4:
            check_classes(shapes[1][1], answering.labels, floats[1])
            return Anchors(*shared, floats[0].name, floats[1].name, answering.iou)
    raise Unfit(
        "rows of class, score and four corners, DETR's `logits` and `pred_boxes`, or the files of a "
        f"toolkit that it knows, and {listed(export)}"
    )
