"""The pipeline named `ocr`, which a repository gets while it has one text detector and one recogniser."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from weakref import WeakKeyDictionary

from oarlock.repository.model_reader import with_time_for_documents
from oarlock.repository.source import ModelFolder, Source
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.spec.description import Description
from oarlock.tasks.ocr.roles import role_by_metadata, role_by_name, role_by_settings
from oarlock.tasks.ocr.settings import DETECT, LAYOUT, ORIENT, RECOGNIZE, ROLE_KEYS, SETTINGS_FILE, TABLE

NAME = "ocr"
_MOST_READ_BYTES, _METADATA_BYTES = 1 << 20, 128 << 10

Roles = tuple[str | None, str | None]
"""The role that a model's files give it, and the one that its name suggests, if no other has that."""


class AutomaticOcr:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._guesses: WeakKeyDictionary[Entry, Roles] = WeakKeyDictionary()

    def begin(self) -> None:
        """Call it after the first scan."""
        self._registry.watchers.add(self._follow)
        self._follow()

    def _follow(self) -> None:
        served = [each for each in self._registry.lineups() if each.found and not each.is_unloaded]
        entries = filter(None, (each.default_entry() for each in served))
        self._registry.offer(NAME, _pipeline_of({entry.name: self._role_of(entry) for entry in entries}))

    def _role_of(self, entry: Entry) -> Roles:
        """Until a model loads, its role is guessed from its files, so the pipeline exists at once."""
        if known := entry.known:
            return (
                (known.task.role, None)
                if known.task
                else (None, _role_by_name(entry.source, known.report.description))
            )
        if entry not in self._guesses:
            self._guesses[entry] = _guess(entry.source)
        return self._guesses[entry]


def with_automatic(models: dict[str, ModelFolder]) -> dict[str, ModelFolder]:
    """For a command, which chooses among the models of a scan before it loads any."""
    newest = {name: found.sources[max(found.sources)] for name, found in models.items() if found.sources}
    pipeline = _pipeline_of({name: _guess(source) for name, source in newest.items()})
    return {NAME: pipeline} | models if pipeline else models


def _pipeline_of(described: dict[str, Roles]) -> ModelFolder | None:
    taken = {own for own, _ in described.values()}
    roles = {name: own or (None if named in taken else named) for name, (own, named) in described.items()}
    found = {role: [name for name, own in roles.items() if own == role] for role in ROLE_KEYS}
    if len(found[DETECT]) != 1 or len(found[RECOGNIZE]) != 1 or len(found[ORIENT]) > 1:
        return None
    notes = [
        f"It uses no {role}, since there are several ({', '.join(names)}); name one in a pipeline.yaml."
        for role, names in found.items()
        if len(names) > 1
    ]
    if len(found[TABLE]) == 1 and len(found[LAYOUT]) != 1:
        notes.append(f"It does not use {found.pop(TABLE)[0]}, since no layout model finds the tables for it.")
    models = {ROLE_KEYS[role]: names[0] for role, names in found.items() if len(names) == 1}
    source = Source(NAME, 1, Path(), pipeline="The automatic pipeline", notes=tuple(notes), ocr_models=models)
    manifest, is_guessed = with_time_for_documents(source.manifest), not described[found[DETECT][0]][0]
    return ModelFolder({1: replace(source, manifest=manifest, is_guessed=is_guessed)})


def _guess(source: Source) -> Roles:
    role = None
    for member in source.members if source.manifest.task == "auto" else ():
        with suppress(OSError):
            if (name := PurePath(member.name)).name == SETTINGS_FILE:
                with member.path.open("rb") as file:
                    return role_by_settings(file.read(_MOST_READ_BYTES).decode(errors="replace")), None
            if name.suffix == ".onnx":
                with member.path.open("rb") as file:
                    file.seek(max(member.stamp[0] - _METADATA_BYTES, 0))
                    role = role or role_by_metadata(file.read())
    return role, _role_by_name(source, None)


def _role_by_name(source: Source, description: Description | None) -> str | None:
    if source.files is None or source.manifest.task != "auto":
        return None
    return role_by_name(f"{source.name}/{source.files.graph.name}", description)
