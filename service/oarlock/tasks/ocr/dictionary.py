"""Find a recogniser's characters."""

from dataclasses import dataclass
from pathlib import Path

from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.labels import labels_file, labels_in_metadata, read_lines
from oarlock.tasks.ocr.ctc import misfit


@dataclass(frozen=True, slots=True)
class Dictionary:
    source: str
    entries: list[str]

    @property
    def holds_characters(self) -> bool:
        """Whether its entries are characters, rather than the names of classes."""
        return sum(len(entry) == 1 for entry in self.entries) > len(self.entries) / 2


def find_dictionary(export: Export, listed: Dictionary | None, classes: int) -> Dictionary:
    """`listed` is the one in the exporter's settings. `classes` is -1 where the graph does not say."""
    named = _in_manifest(export) or listed or _in_metadata(export)
    files = [] if named else sorted(export.graph.parent.glob("*.txt"))
    found = [named] if named else list(map(_in_file, files))
    if not found:
        raise Unhonoured(
            "The recogniser has no dictionary; put its .txt file, with a character a line, beside the model."
        )
    fitting = [one for one in found if classes == -1 or not misfit(len(one.entries), classes)]
    if not fitting:
        raise Unhonoured(f"The dictionary in {found[0].source} {misfit(len(found[0].entries), classes)}.")
    if other := next((one for one in fitting if one.entries != fitting[0].entries), None):
        raise Unhonoured(
            f"Both {fitting[0].source} and {other.source} could be the recogniser's dictionary; "
            "name one with `labels:` in model.yaml."
        )
    return fitting[0]


def _in_manifest(export: Export) -> Dictionary | None:
    labels = export.manifest.labels
    if isinstance(labels, str):
        return _in_file(labels_file(export, labels))
    return Dictionary("model.yaml", list(labels)) if labels else None


def _in_metadata(export: Export) -> Dictionary | None:
    entries = labels_in_metadata(export)
    return Dictionary("the model's metadata", entries) if entries else None


def _in_file(path: Path) -> Dictionary:
    return Dictionary(path.name, read_lines(path))
