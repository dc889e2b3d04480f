"""A sequence classifier's logits as labels, or as a reranker's score."""

from dataclasses import replace

from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Outputs
from oarlock.tasks.heads import Classifier, sigmoid
from oarlock.tasks.items import Options, Result, Text
from oarlock.tasks.text.task import EXAMPLES, Counted, TextInputs, TextTask


class ClassifyText(TextTask):
    route = "classify"

    def __init__(self, text: TextInputs, head: Classifier, gives_logits: bool) -> None:
        super().__init__(text)
        self._head, self._gives_logits = head, gives_logits
        self.facts |= {"labels": list(head.labels or ())}

    def steps(self) -> list[str]:
        return [*super().steps(), self._head.said()]

    def finish(self, outputs: Outputs, context: Counted, options: Options) -> list[Result]:
        return [{"labels": self._head_for(options).top_labels(outputs, options.top_k), **context.as_result()}]

    def _head_for(self, options: Options) -> Classifier:
        if not options.own.get("raw_scores"):
            return self._head
        if not self._gives_logits:
            raise InvalidInput("`raw_scores` cannot be had, since this model's graph gives probabilities.")
        return replace(self._head, activation="none")


class Rerank(ClassifyText):
    """An item is a query, with a document as its pair."""

    route = "rerank"

    def finish(self, outputs: Outputs, context: Counted, options: Options) -> list[Result]:
        """`score` is CrossEncoder's, which may be a logit. `relevance` always lies in 0 to 1."""
        score, raw = self._head_for(options).probabilities(outputs)[0], outputs[self._head.output].reshape(-1)
        relevance = (sigmoid(raw) if self._gives_logits else raw)[0]
        return [{"score": float(score), "relevance": float(relevance), **context.as_result()}]

    def examples(self) -> list[Text]:
        return [Text("When does the boat go?", document) for document in EXAMPLES]
