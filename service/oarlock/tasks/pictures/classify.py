"""A picture's likeliest classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from oarlock.backends.endings import last_op
from oarlock.errors import ModelError
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.base import Export
from oarlock.tasks.items import Options, Result
from oarlock.tasks.labels import finite, sigmoid, softmax, top_labels
from oarlock.tasks.pictures.feeding import Feeding, Frame
from oarlock.tasks.pictures.outputs import check_classes, row_output
from oarlock.tasks.pictures.settings import Activation, Answering
from oarlock.tasks.pictures.task import PictureTask

_LINEAR = ("gemm", "matmul", "add", "conv", "conv2d", "linear")
_SAID = {
    "softmax": "softmax",
    "sigmoid": "sigmoid",
    "none": "take the scores as they are",
    None: "softmax, unless the scores are probabilities already",
}


@dataclass
class Classify(PictureTask):
    route = "classify"
    output: str
    labels: Sequence[str] | None
    activation: Activation | None

    def steps(self) -> list[str]:
        names = f"{len(self.labels)} labels" if self.labels else "the classes, by number"
        return [*super().steps(), _SAID[self.activation], f"rank {names}"]

    def finish(self, outputs: Outputs, context: Frame, options: Options) -> list[Result]:
        scores = finite(outputs, self.output).ravel()
        if self.labels and len(scores) != len(self.labels):
            raise ModelError(f"The model gave {len(scores)} scores for its {len(self.labels)} labels.")
        return [{"labels": top_labels(self._probabilities(scores), self.labels, options.top_k)}]

    def _probabilities(self, scores: Array) -> Array:
        if self.activation == "none" or (self.activation is None and _are_probabilities(scores)):
            return scores
        return sigmoid(scores) if self.activation == "sigmoid" or len(scores) == 1 else softmax(scores)


def classify(export: Export, feeding: Feeding, answering: Answering) -> Classify:
    output = row_output(export, ("logits", "probabilities", "probs", "scores"), "a score for each class")
    shape = output.shape or (-1, -1)
    sides = shape[1:] or (shape if "N" not in feeding.plan.axes else (1,))
    classes = -1 if -1 in sides else prod(sides)
    check_classes(classes, answering.labels, output)
    activation, ending = answering.activation, last_op(export.graph, export.description.outputs.index(output))
    if ending in ("softmax", "sigmoid"):
        activation = "none"
    elif activation is None and ending in _LINEAR and classes != -1:
        activation = "sigmoid" if classes == 1 else "softmax"
    return Classify(feeding, output.name, answering.labels, activation)


def _are_probabilities(scores: Array) -> bool:
    """For a softmax that the graph does not show by name: it may be spelt out in other ops."""
    return len(scores) > 1 and scores.min() >= 0 and abs(scores.sum(dtype=np.float64) - 1) < 1e-3
