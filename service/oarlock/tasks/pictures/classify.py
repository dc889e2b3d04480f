"""A picture's likeliest classes."""

from dataclasses import dataclass
from math import prod

from oarlock.spec.runs import Run, Runs
from oarlock.tasks.base import Export
from oarlock.tasks.heads import LINEAR_OPS, Classifier
from oarlock.tasks.items import Options, Picture, Result
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.task import PictureTask, check_classes, row_output


@dataclass
class Classify(PictureTask):
    route = "classify"
    head: Classifier

    def steps(self) -> list[str]:
        names = f"{len(self.head.labels)} labels" if self.head.labels else "the classes, by number"
        return [*super().steps(), self.head.said(), f"rank {names}"]

    def run(self, item: Picture, options: Options) -> Runs[list[Result]]:
        tensors, _ = self.prepare(item, options)
        [outputs] = yield [Run(batch := self.feeding.whole_batch(tensors))]
        if batch is not tensors:
            outputs = {self.head.output: outputs[self.head.output][:1]}
        return [{"labels": self.head.top_labels(outputs, options.top_k)}]


def classify(export: Export, feeding: Feeding, answering: Answering) -> Classify:
    output = row_output(export, ("logits", "probabilities", "probs", "scores"), "a score for each class")
    shape = output.shape or (-1, -1)
    sides = shape[1:] or (shape if "N" not in feeding.preparation.axes else (1,))
    classes = -1 if -1 in sides else prod(sides)
    check_classes(classes, answering.labels, output)
    activation = answering.activation
    if activation == "softmax" or (activation is None and output.last_op in LINEAR_OPS and classes != -1):
        activation = "sigmoid" if classes == 1 else "softmax"
    return Classify(feeding, Classifier.of(output, activation, answering.labels))
