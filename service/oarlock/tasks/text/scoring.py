"""A sequence classifier's logits as labels, or as a reranker's score."""

from oarlock.spec.tensors import Outputs
from oarlock.tasks.heads import Classifier, sigmoid
from oarlock.tasks.items import Options, Result, Text
from oarlock.tasks.text.task import EXAMPLES, Counted, TextInputs, TextTask


class ClassifyText(TextTask):
    route = "classify"

    def __init__(self, text: TextInputs, head: Classifier) -> None:
        super().__init__(text)
        self._head = head

    def steps(self) -> list[str]:
        return [*super().steps(), self._head.said()]

    def finish(self, outputs: Outputs, context: Counted, options: Options) -> list[Result]:
        return [{"labels": self._head.top_labels(outputs, options.top_k), **context.as_result()}]


class Rerank(ClassifyText):
    """An item is a query, with a document as its pair."""

    route = "rerank"

    def __init__(self, text: TextInputs, head: Classifier, gives_logits: bool) -> None:
        super().__init__(text, head)
        self._gives_logits = gives_logits

    def finish(self, outputs: Outputs, context: Counted, options: Options) -> list[Result]:
        """`score` is CrossEncoder's, which may be a logit. `relevance` always lies in 0 to 1."""
        score, raw = self._head.probabilities(outputs)[0], outputs[self._head.output].reshape(-1)
        relevance = (sigmoid(raw) if self._gives_logits else raw)[0]
        return [{"score": float(score), "relevance": float(relevance), **context.as_result()}]

    def examples(self) -> list[Text]:
        return [Text("When does the boat go?", document) for document in EXAMPLES]
