"""The outputs of PaddleDetection's exports."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.description import OutputSpec
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.base import Export
from oarlock.tasks.heads import finite, softmax
from oarlock.tasks.pictures.boxes import suppress
from oarlock.tasks.pictures.detect import Candidates, Cutoffs, Detect, check_scores
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.task import Unfit, check_classes, listed

_ROW_LENGTHS = (6, 7, 8)  # Layout models add their reading order.
_BINS, _FIRST_STRIDE = 8, 8
_MOST_CANDIDATES, _MOST_OBJECTS = 30_000, 100


@dataclass
class BoxList(Detect):
    """Rows of class, score and corners, with a count of the rows that are in use."""

    boxes: str
    counts: str | None

    def steps(self) -> list[str]:
        return [*super().steps(), "clip the boxes to the picture", self._said_last()]

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        rows = outputs[self.boxes][: outputs[self.counts].sum() if self.counts else None]
        if rows.size <= 1:  # Paddle's older NMS gives [[-1]] where it finds nothing.
            rows = np.empty((0, 6))
        if rows.ndim != 2 or rows.shape[1] not in _ROW_LENGTHS:
            raise ModelError(f"The model gave boxes of shape {list(rows.shape)}, where rows of 6 are read.")
        rows = finite({self.boxes: rows}, self.boxes).astype(np.float64)
        check_scores(rows[rows[:, 0] > -1, 1], "rows of class, score and corners")
        corners = rows[:, 2:6]
        if "scale_factor" not in self.feeding.companions:  # Then the model could not undo the resize itself.
            corners = frame.to_sent(corners)
        if rows.shape[1] == 6:
            return Candidates(rows[:, 0], rows[:, 1], corners.clip(0, frame.sent * 2))
        ranks = np.argsort(np.lexsort((-rows[:, -1], rows[:, 6]))).tolist()
        return Candidates(
            rows[:, 0], rows[:, 1], corners.clip(0, frame.sent * 2), lambda at: {"order": ranks[at]}
        )


@dataclass
class Bins(Detect):
    """PicoDet without its last steps: for each stride, each cell's scores and its distances to four sides."""

    scores: Sequence[str]
    distances: Sequence[str]

    def steps(self) -> list[str]:
        return [*super().steps(), "decode each cell's box", "NMS within each class", self._said_last()]

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        levels = enumerate(zip(self.scores, self.distances, strict=True))
        boxes = np.vstack(
            [_decode(finite(outputs, name)[0], _FIRST_STRIDE << at, frame) for at, (_, name) in levels]
        )
        scores = np.vstack([finite(outputs, name)[0] for name in self.scores])
        return _suppressed(frame.to_sent(boxes), scores, frame, cutoffs, 0.5)


def _decode(distances: Array, stride: int, frame: Frame) -> Array:
    columns, rows = (ceil(side / stride) for side in frame.fed)
    if distances.shape != (rows * columns, 4 * _BINS):
        raise ModelError(f"The model gave {len(distances)} cells at stride {stride}, not {rows * columns}.")
    centres = np.mgrid[:rows, :columns][::-1].reshape(2, -1).T + 0.5
    reach = softmax(distances.reshape(-1, 4, _BINS)) @ np.arange(_BINS)
    return np.hstack([centres - reach[:, :2], centres + reach[:, 2:]]) * stride


def _suppressed(boxes: Array, scores: Array, frame: Frame, cutoffs: Cutoffs, usual_iou: float) -> Candidates:
    """`scores` has a column for each class, and a box may stand for several."""
    check_scores(scores, "a score for each box and class")
    places, classes = np.nonzero(scores > cutoffs.score)
    best = np.argsort(-scores[places, classes], kind="stable")[:_MOST_CANDIDATES]
    boxes, scores, classes = boxes[places[best]], scores[places[best], classes[best]], classes[best]
    kept = suppress(boxes, scores, classes, usual_iou if cutoffs.iou is None else cutoffs.iou, _MOST_OBJECTS)
    return Candidates(classes[kept], scores[kept], boxes[kept].clip(0, frame.sent * 2))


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
        names = [spec.name for spec in outputs]
        return Bins(*shared, names[: len(names) // 2], names[len(names) // 2 :])
    lists = [spec for spec in outputs if spec.dtype.startswith("float")]
    counts = [spec for spec in outputs if spec not in lists and len(spec.shape or ()) <= 1]
    shape = (lists[0].shape or (-1, -1)) if len(lists) == 1 else ()
    if len(outputs) == 3 and counts:
        raise Unfit(f"boxes and their counts alone, with no third output such as masks, and {listed(export)}")
    if shape[1:] == (10,):
        raise Unfit(f"upright boxes in rows of 6, not rotated ones, and {listed(export)}")
    if len(shape) != 2 or shape[1] not in (*_ROW_LENGTHS, -1) or len(outputs) != 1 + len(counts):
        raise Unfit(
            "an export with NMS, which gives rows of class, score and four corners, or DETR's `logits` and "
            f"`pred_boxes`, and {listed(export)}"
        )
    return BoxList(*shared, lists[0].name, counts[0].name if counts else None)
