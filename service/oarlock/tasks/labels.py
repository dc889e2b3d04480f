"""The names of a model's classes, and the `labels` of a result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import LoadError, ModelError, quote
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.base import Export


def given_labels(export: Export) -> list[str] | None:
    """model.yaml's `labels`, which win over an exporter's."""
    labels = export.manifest.labels
    if not isinstance(labels, str):
        return None if labels is None else list(labels)
    path = labels_file(export, labels)
    try:
        lines = path.read_text("utf-8-sig").rstrip().split("\n")
    except UnicodeDecodeError:
        raise LoadError(f"model.yaml: labels: {quote(labels)} is not UTF-8 text; save it so.") from None
    names = [line.strip() for line in lines]
    if "" in names:  # Skipping the line and counting it would name the later classes differently.
        raise LoadError(
            f"model.yaml: labels: line {names.index('') + 1} of {quote(labels)} is empty; "
            "write one label on each line."
        )
    return names


def labels_file(export: Export, name: str) -> Path:
    path = export.file(name)
    if path is None or not path.resolve().is_relative_to(export.folder.resolve()):
        raise LoadError(f"model.yaml: labels: there is no file {quote(name)} beside the model.")
    return path


def label_of(index: int, labels: Sequence[str] | None) -> str:
    """A class without a name goes by its number."""
    return labels[index] if labels and 0 <= index < len(labels) else str(index)


def top_labels(probabilities: Array, labels: Sequence[str] | None, top_k: int) -> list[dict[str, Any]]:
    """The best `top_k` of one row, best first. Among equals the lower index comes first."""
    best = np.argsort(-probabilities, kind="stable")[:top_k]
    return [
        {"label": label_of(index, labels), "index": index, "score": score}
        for index, score in zip(best.tolist(), probabilities[best].tolist(), strict=True)
    ]


def finite(outputs: Outputs, name: str) -> Array:
    """A ranking or a mask made from NaN would look like any other."""
    array = outputs[name]
    if not np.isfinite(array).all():
        raise ModelError(f"The model's output {name!r} holds NaN or infinity for this item.")
    return array


def softmax(logits: Array) -> Array:
    """Along the last axis."""
    wide = logits.astype(np.float64)
    powers: Array = np.exp(wide - wide.max(axis=-1, keepdims=True))
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers


def sigmoid(logits: Array) -> Array:
    probabilities: Array = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    return probabilities
