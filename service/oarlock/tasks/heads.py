"""From a model's scores to probabilities and labels, whatever kind of item they are for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.description import OutputSpec
from oarlock.spec.tensors import Array, Outputs

Activation = Literal["softmax", "sigmoid", "none", "probabilities"]
"""With the last, scores are taken as they are, and must lie in 0 to 1."""
LINEAR_OPS = ("gemm", "matmul", "add", "conv", "conv2d", "linear")
"""A graph that ends in one of these gives logits."""
ROUNDING = 1e-3
"""By how much probabilities may miss their bounds."""


@dataclass(frozen=True, slots=True)
class Classifier:
    """Ranks the classes of one item."""

    output: str
    activation: Activation | None
    """None applies a softmax unless the scores are probabilities: one may be spelt out in other ops."""
    labels: Sequence[str] | None = None

    @classmethod
    def of(
        cls, output: OutputSpec, activation: Activation | None, labels: Sequence[str] | None
    ) -> "Classifier":
        """A graph that ends in an activation gets no second one."""
        return cls(output.name, "none" if output.last_op in ("softmax", "sigmoid") else activation, labels)

    def said(self) -> str:
        if self.activation is None:
            return f"softmax of {self.output}, unless it holds probabilities already"
        return (
            f"take {self.output} as it is"
            if self.activation in ("none", "probabilities")
            else f"{self.activation} of {self.output}"
        )

    def probabilities(self, outputs: Outputs) -> Array:
        scores, activation = finite(outputs, self.output).ravel(), self.activation
        if self.labels and len(scores) != len(self.labels):
            raise ModelError(f"The model gave {len(scores)} scores for its {len(self.labels)} labels.")
        if activation == "probabilities":
            if not are_probabilities(scores, add_up=False):
                raise ModelError(
                    f"The model's output {self.output!r} lies outside 0 to 1, against its export."
                )
            return scores
        if activation is None:
            activation = "sigmoid" if len(scores) == 1 else "none" if are_probabilities(scores) else "softmax"
        return (
            scores
            if activation == "none"
            else sigmoid(scores)
            if activation == "sigmoid"
            else softmax(scores)
        )

    def top_labels(self, outputs: Outputs, top_k: int) -> list[dict[str, Any]]:
        probabilities = self.probabilities(outputs)
        best = ranking(probabilities, top_k)
        return [
            {"label": label_of(index, self.labels), "index": index, "score": score}
            for index, score in zip(best.tolist(), probabilities[best].tolist(), strict=True)
        ]


def holds_probabilities(output: OutputSpec) -> bool:
    """By its last op, or else by its name."""
    name = output.name.lower()
    return (
        output.last_op in ("softmax", "sigmoid")
        or name in ("probabilities", "probs")
        or name.startswith("softmax")
    )


def label_of(index: int, labels: Sequence[str] | None) -> str:
    """A class without a name goes by its number."""
    return labels[index] if labels and 0 <= index < len(labels) else str(index)


def ranking(scores: Array, top_k: int) -> Array:
    """The places of the best along the last axis, best first. Among equals the lower index comes first."""
    return np.argsort(-scores if scores.dtype.kind == "f" else ~scores, kind="stable")[..., :top_k]


def finite(outputs: Outputs, name: str) -> Array:
    """A ranking or a mask made from NaN would look like any other."""
    array = outputs[name]
    if not np.isfinite(array).all():
        raise ModelError(f"The model's output {name!r} holds NaN or infinity for this item.")
    return array


def are_probabilities(scores: Array, add_up: bool = True) -> Array:
    """For each row. Where a row may have several classes at once, they need not `add_up` to 1."""
    fit: Array = (scores.min(axis=-1) >= -ROUNDING) & (scores.max(axis=-1) <= 1 + ROUNDING)
    return fit & (np.abs(scores.sum(axis=-1, dtype=np.float64) - 1) < ROUNDING) if add_up else fit


def to_unit_length(vector: Array) -> Array:
    """As PyTorch does it, which leaves a vector of zeros as it is."""
    return vector / np.float32(max(float(np.linalg.norm(vector)), 1e-12))


def softmax(logits: Array, axis: int = -1) -> Array:
    wide = logits.astype(np.float64)
    powers: Array = np.exp(wide - wide.max(axis, keepdims=True))
    powers /= powers.sum(axis, keepdims=True)
    return powers


def sigmoid(logits: Array) -> Array:
    probabilities: Array = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    return probabilities
