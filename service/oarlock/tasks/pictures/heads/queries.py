"""DETR's logits and box for each query. A box is its centre and size, as shares of the picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.tensors import Outputs
from oarlock.tasks.base import Export
from oarlock.tasks.heads import ROUNDING, finite, sigmoid, softmax
from oarlock.tasks.pictures.boxes import far_corner, from_centres
from oarlock.tasks.pictures.detect import Candidates, Cutoffs, Detect
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.task import Unfit


@dataclass
class Queries(Detect):
    logits: str
    boxes: str
    has_no_object_class: bool

    def steps(self) -> list[str]:
        scoring = "softmax, leaving out the last class" if self.has_no_object_class else "sigmoid"
        return [*super().steps(), scoring, "scale the boxes to the picture", self._filter_step()]

    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates:
        logits, boxes = finite(outputs, self.logits)[0], finite(outputs, self.boxes)[0].astype(np.float64)
        if boxes.size and not -ROUNDING <= boxes.min() <= boxes.max() <= 1 + ROUNDING:
            raise ModelError(f"The model's {self.boxes!r} lie outside 0 to 1, so they are not DETR's boxes.")
        if self.has_no_object_class:
            scores = softmax(logits)[:, :-1]
            queries, classes = np.arange(len(scores)), scores.argmax(axis=1)
        else:  # A query may stand for several classes, and there are as many candidates as queries.
            scores = sigmoid(logits)
            queries, classes = np.divmod(np.argsort(-scores, None, "stable")[: len(scores)], scores.shape[1])
        return Candidates(
            classes,
            scores[queries, classes],
            frame.to_sent(from_centres(boxes[queries]) * far_corner(frame.fed)),
        )


def queries_head(export: Export, feeding: Feeding, answering: Answering) -> Queries | None:
    logits, boxes = export.output("logits"), export.output("pred_boxes")
    if not (logits and boxes):
        return None
    has_extra = _has_no_object_class(logits.shape, answering)
    return Queries(feeding, answering.labels, answering.threshold, logits.name, boxes.name, has_extra)


def _has_no_object_class(shape: Sequence[int] | None, answering: Answering) -> bool:
    if answering.activation:
        return answering.activation == "softmax"
    extra = shape[-1] - len(answering.labels) if shape and answering.labels else None
    if extra not in (0, 1):
        raise Unfit("`labels:` with one for each class of `logits`, not counting a last one for no object")
    return extra == 1
