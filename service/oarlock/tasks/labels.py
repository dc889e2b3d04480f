"""The names of a model's classes, from model.yaml or a file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from oarlock.errors import LoadError, quote
from oarlock.tasks.base import Export, Unhonoured

PAGE_TURNS = ["0", "90", "180", "270"]
"""The labels of a page-orientation model: how far the page is turned clockwise."""


def is_of_layout(labels: Iterable[str]) -> bool:
    return {"text", "table"} <= {label.lower() for label in labels}


def labels_in_metadata(export: Export) -> list[str] | None:
    """Where PaddlePaddle's document models keep their labels or characters, once they are ONNX files."""
    text = export.metadata.get("character")
    return lines_of(text) if text else None


def labels_by_index(names: Mapping[Any, Any]) -> list[str] | None:
    """A class that is left out goes by its number."""
    known = {int(index): str(label) for index, label in names.items()}
    return [known.get(at, str(at)) for at in range(min(max(known, default=-1) + 1, 1 << 20))] or None


def given_labels(export: Export) -> list[str] | None:
    """model.yaml's `labels`, which win over an exporter's."""
    labels = export.manifest.labels
    if not isinstance(labels, str):
        return None if labels is None else list(labels)
    try:
        names = [line.strip() for line in read_lines(labels_file(export, labels))]
    except Unhonoured as error:
        raise LoadError(f"model.yaml: labels: {error}") from None
    while len(names) > 1 and not names[-1]:
        names.pop()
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


def read_lines(path: Path) -> list[str]:
    """A file with a label on each line."""
    try:
        return lines_of(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise Unhonoured(f"{path.name} is not UTF-8 text; save it so.") from None


def lines_of(text: str) -> list[str]:
    """Blanks such as U+3000 are entries of a dictionary, so nothing but line ends is stripped."""
    return text.replace("\r\n", "\n").rstrip("\n").split("\n")
