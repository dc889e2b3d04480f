"""The objects in a picture, as boxes in its own pixels."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.base import Export
from oarlock.tasks.heads import finite, label_of, sigmoid, softmax
from oarlock.tasks.items import Options, Picture, Result
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.steps import Crop
from oarlock.tasks.pictures.task import PictureTask, Unfit, listed


@dataclass
class Detect(PictureTask):
    route = "detect"
    labels: Sequence[str] | None
    threshold: float

    @abstractmethod
    def _candidates(self, outputs: Outputs, frame: Frame) -> tuple[Array, Array, Array]:
        """Classes, scores, and boxes in the picture as it was sent."""

    def finish(self, outputs: Outputs, context: Frame, options: Options) -> list[Result]:
        classes, scores, boxes = self._candidates(outputs, context)
        threshold = self.threshold if options.threshold is None else options.threshold
        # In float32, as the scores were: 0.3 there is above the 0.3 of a Python float.
        is_kept = (scores.astype(np.float32) > np.float32(threshold)) & (classes > -1)
        kept = np.flatnonzero(is_kept & (boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        rows = zip(
            classes[kept].astype(int).tolist(), scores[kept].tolist(), boxes[kept].tolist(), strict=True
        )
        objects = [
            {"label": label_of(index, self.labels), "index": index, "score": score, "box": box}
            for index, score, box in rows
        ]
        return [{"width": context.sent[0], "height": context.sent[1], "objects": objects}]

    def draw(self, item: Picture, result: Result, options: Options) -> bytes:
        from oarlock.tasks.pictures.drawing import draw_objects

        return draw_objects(item.data, result["objects"], options.limit)

    def _said_last(self) -> str:
        names = f"{len(self.labels)} labels" if self.labels else "classes by number"
        return f"keep scores above {self.threshold:g}, with {names}"


@dataclass
class BoxList(Detect):
    """PaddleDetection's rows of class, score and corners, with a count of the rows that are in use."""

    boxes: str
    counts: str | None

    def steps(self) -> list[str]:
        return [*super().steps(), "clip the boxes to the picture", self._said_last()]

    def _candidates(self, outputs: Outputs, frame: Frame) -> tuple[Array, Array, Array]:
        rows = outputs[self.boxes][: outputs[self.counts].sum() if self.counts else None]
        if rows.size <= 1:  # Paddle's older NMS gives [[-1]] where it finds nothing.
            rows = np.empty((0, 6))
        if rows.shape[1:] != (6,):
            raise ModelError(f"The model gave boxes of shape {list(rows.shape)}, where rows of 6 are read.")
        rows = finite({self.boxes: rows}, self.boxes).astype(np.float64)
        corners = rows[:, 2:]
        if "scale_factor" not in self.feeding.companions:  # Then the model could not undo the resize itself.
            corners = corners * np.tile(np.divide(frame.sent, frame.resized), 2)
        return rows[:, 0], rows[:, 1], corners.clip(0, frame.sent * 2)


@dataclass
class Queries(Detect):
    """DETR's logits and box for each query. A box is its centre and size, as shares of the picture."""

    logits: str
    boxes: str
    has_no_object_class: bool

    def steps(self) -> list[str]:
        scoring = "softmax, leaving out the last class" if self.has_no_object_class else "sigmoid"
        return [*super().steps(), scoring, "scale the boxes to the picture", self._said_last()]

    def _candidates(self, outputs: Outputs, frame: Frame) -> tuple[Array, Array, Array]:
        logits, boxes = finite(outputs, self.logits)[0], finite(outputs, self.boxes)[0].astype(np.float64)
        if self.has_no_object_class:
            scores = softmax(logits)[:, :-1]
            queries, classes = np.arange(len(scores)), scores.argmax(axis=1)
        else:  # A query may stand for several classes, and there are as many candidates as queries.
            scores = sigmoid(logits)
            queries, classes = np.divmod(np.argsort(-scores, None, "stable")[: len(scores)], scores.shape[1])
        centres, halves = boxes[queries, :2], boxes[queries, 2:] / 2
        corners = np.hstack([centres - halves, centres + halves]) * (frame.sent * 2)
        return classes, scores[queries, classes], corners


def detect(export: Export, feeding: Feeding, answering: Answering) -> Detect:
    if any(isinstance(step, Crop) for step in feeding.preparation.steps):
        raise Unfit("the whole picture, and the export crops it")
    shared = feeding, answering.labels, answering.threshold
    logits, boxes = export.output("logits"), export.output("pred_boxes")
    if logits and boxes:
        return Queries(*shared, logits.name, boxes.name, _has_no_object_class(logits.shape, answering))

    outputs = export.description.outputs
    lists = [spec for spec in outputs if spec.dtype.startswith("float")]
    counts = [spec for spec in outputs if spec not in lists and len(spec.shape or ()) <= 1]
    shape = (lists[0].shape or (-1, -1)) if len(lists) == 1 else ()
    if len(outputs) == 3 and counts:
        raise Unfit(f"boxes and their counts alone, with no third output such as masks, and {listed(export)}")
    if shape[1:] == (10,):
        raise Unfit(f"upright boxes in rows of 6, not rotated ones, and {listed(export)}")
    if shape[1:] not in ((6,), (-1,)) or len(outputs) != 1 + len(counts):
        raise Unfit(
            "an export with NMS, which gives rows of class, score and four corners, or DETR's `logits` and "
            f"`pred_boxes`, and {listed(export)}"
        )
    return BoxList(*shared, lists[0].name, counts[0].name if counts else None)


def _has_no_object_class(shape: Sequence[int] | None, answering: Answering) -> bool:
    if answering.activation:
        return answering.activation == "softmax"
    extra = shape[-1] - len(answering.labels) if shape and answering.labels else None
    if extra not in (0, 1):
        raise Unfit("`labels:` with one for each class of `logits`, not counting a last one for no object")
    return extra == 1
