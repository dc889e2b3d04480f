"""The objects in a picture, in its own pixels. `heads/` reads each kind of detector's outputs."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.heads import ROUNDING, label_of
from oarlock.tasks.items import Options, Picture, Result
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.task import PictureTask


@dataclass(frozen=True, slots=True)
class Candidates:
    classes: Array
    scores: Array
    boxes: Array
    """In the picture as it was sent."""
    extras: Callable[[int], dict[str, Any] | None] = lambda _: {}
    """One's further keys, such as its mask, or None to drop it. It is asked only for those that are kept."""


@dataclass(frozen=True, slots=True)
class Cutoffs:
    score: float
    iou: float = 1
    """For NMS, where the task does that."""


@dataclass
class Detect(PictureTask):
    route = "detect"
    keeps_empty_boxes = False
    labels: Sequence[str] | None
    threshold: float

    @abstractmethod
    def _candidates(self, outputs: Outputs, frame: Frame, cutoffs: Cutoffs) -> Candidates: ...

    def _run(self, tensors: Tensors, cutoffs: Cutoffs) -> Run:
        return Run(tensors)

    def _usual_iou(self) -> float | None:
        """None where the graph chooses among the boxes itself."""
        return None

    def run(self, item: Picture, options: Options) -> Runs[list[Result]]:
        if (iou := options.own.get("iou")) is not None and self._usual_iou() is None:
            raise InvalidInput("`iou` cannot be set, since this model's graph chooses its boxes itself.")
        tensors, frame = self.prepare(item, options)
        threshold = self.threshold if options.threshold is None else options.threshold
        objects = yield from self.objects(tensors, frame, threshold, iou)
        return [{"width": frame.sent[0], "height": frame.sent[1], "objects": objects}]

    def objects(
        self, tensors: Tensors, frame: Frame, threshold: float, iou: float | None = None
    ) -> Runs[list[dict[str, Any]]]:
        """The best first."""
        cutoffs = Cutoffs(threshold, (self._usual_iou() or 1) if iou is None else iou)
        [outputs] = yield [replace(self._run(tensors, cutoffs), role=self.role)]
        found = self._candidates(outputs, frame, cutoffs)
        classes, scores, boxes = found.classes, found.scores, found.boxes
        # In float32, as the scores were: 0.3 there is above the 0.3 of a Python float.
        is_kept = (scores.astype(np.float32) > np.float32(cutoffs.score)) & (classes > -1)
        kept = np.flatnonzero(is_kept & ((boxes[:, 2:] > boxes[:, :2]).all(axis=1) | self.keeps_empty_boxes))
        return [
            {
                "label": label_of(int(classes[at]), self.labels),
                "index": int(classes[at]),
                "score": float(scores[at]),
                "box": boxes[at].tolist(),
                **extras,
            }
            for at in kept[np.argsort(-scores[kept], kind="stable")].tolist()
            if (extras := found.extras(at)) is not None
        ]

    def draw(self, item: Picture, result: Result, options: Options) -> bytes:
        from oarlock.tasks.pictures.drawing import draw_objects

        return draw_objects(item.data, result["objects"], options.limit)

    def _filter_step(self) -> str:
        names = f"{len(self.labels)} labels" if self.labels else "classes by number"
        nms = f"NMS within each class at {iou:g}, then " if (iou := self._usual_iou()) else ""
        return f"{nms}keep scores above {self.threshold:g}, with {names}"


def check_scores(scores: Array, layout: str, classes: Array | None = None) -> None:
    """Other numbers in their places show that the output is not laid out as its reader assumes."""
    if scores.size and not -ROUNDING <= scores.min() <= scores.max() <= 1 + ROUNDING:
        found = "scores outside 0 to 1"
    elif classes is not None and (classes % 1).any():
        found = "classes that are not whole numbers"
    else:
        return
    raise ModelError(
        f"The model's output is read as {layout}, and has {found}, so it is something else; "
        "read it with `hooks:` in model.yaml."
    )
