"""A sequence classifier's logits as labels, or as a reranker's score."""

from typing import Literal

from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.items import Options, Result, Text
from oarlock.tasks.labels import finite, sigmoid, softmax, top_labels
from oarlock.tasks.text.task import EXAMPLES, Counted, TextInputs, TextTask

Activation = Literal["softmax", "sigmoid", "none"]


class _Scoring(TextTask):
    def __init__(self, text: TextInputs, output: str, activation: Activation) -> None:
        super().__init__(text)
        self._output, self._activation = output, activation

    def steps(self) -> list[str]:
        last = f"take {self._output} as it is"
        return [
            *super().steps(),
            last if self._activation == "none" else f"{self._activation} of {self._output}",
        ]

    def _scores(self, outputs: Outputs) -> Array:
        logits = finite(outputs, self._output).reshape(-1)
        if self._activation == "none":
            return logits
        return softmax(logits) if self._activation == "softmax" else sigmoid(logits)


class Classify(_Scoring):
    route = "classify"

    def __init__(
        self, text: TextInputs, output: str, activation: Activation, labels: list[str] | None
    ) -> None:
        super().__init__(text, output, activation)
        self._labels = labels

    def finish(self, outputs: Outputs, context: Counted, options: Options) -> list[Result]:
        labels = top_labels(self._scores(outputs), self._labels, options.top_k)
        return [{"labels": labels, **context.as_result()}]


class Rerank(_Scoring):
    """An item is a query, with a document as its pair."""

    route = "rerank"

    def __init__(self, text: TextInputs, output: str, activation: Activation, gives_logits: bool) -> None:
        super().__init__(text, output, activation if gives_logits else "none")
        self._gives_logits = gives_logits

    def finish(self, outputs: Outputs, context: Counted, options: Options) -> list[Result]:
        """`score` is CrossEncoder's, which may be a logit. `relevance` always lies in 0 to 1."""
        score, raw = self._scores(outputs)[0], outputs[self._output].reshape(-1)
        relevance = (sigmoid(raw) if self._gives_logits else raw)[0]
        return [{"score": float(score), "relevance": float(relevance), **context.as_result()}]

    def examples(self) -> list[Text]:
        return [Text("When does the boat go?", document) for document in EXAMPLES]
