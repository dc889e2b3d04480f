"""The pipeline named `ocr`, which a repository gets while it has one text detector and one recogniser."""

from contextlib import suppress
from pathlib import Path, PurePath
from weakref import WeakKeyDictionary

from oarlock.repository.source import ModelFolder, Source
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.spec.manifest import Manifest
from oarlock.tasks.ocr.settings import DETECT, ORIENT, RECOGNIZE, SETTINGS_FILE, likely_role

NAME = "ocr"
_MANIFEST = Manifest(timeout_ms=300_000)  # It has no model.yaml to raise it in, and documents can be long.
_MOST_READ_BYTES = 1 << 20


class AutomaticOcr:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._guesses: WeakKeyDictionary[Entry, str | None] = WeakKeyDictionary()

    def begin(self) -> None:
        """Call it after the first scan."""
        self._registry.watchers.add(self._follow)
        self._follow()

    def _follow(self) -> None:
        served = [each for each in self._registry.lineups() if each.found and not each.is_unloaded]
        entries = filter(None, (each.default_entry() for each in served))
        self._registry.offer(NAME, _pipeline_of({entry.name: self._role_of(entry) for entry in entries}))

    def _role_of(self, entry: Entry) -> str | None:
        """Until a model loads, its role is guessed from its files, so the pipeline exists at once."""
        if known := entry.known:
            return known.task.role if known.task else None
        if entry not in self._guesses:
            self._guesses[entry] = _guess(entry.source)
        return self._guesses[entry]


def with_automatic(models: dict[str, ModelFolder]) -> dict[str, ModelFolder]:
    """For a command, which chooses among the models of a scan before it loads any."""
    newest = {name: found.sources[max(found.sources)] for name, found in models.items() if found.sources}
    pipeline = _pipeline_of({name: _guess(source) for name, source in newest.items()})
    return {NAME: pipeline} | models if pipeline else models


def _pipeline_of(roles: dict[str, str | None]) -> ModelFolder | None:
    detectors, recognisers, orienters = (
        [name for name, own in roles.items() if own == role] for role in (DETECT, RECOGNIZE, ORIENT)
    )
    if len(detectors) != 1 or len(recognisers) != 1 or len(orienters) > 1:
        return None
    models = {"detect": detectors[0], "recognize": recognisers[0], "orient": next(iter(orienters), None)}
    return ModelFolder(
        {1: Source(NAME, 1, Path(), _MANIFEST, pipeline="The automatic pipeline", ocr_models=models)}
    )


def _guess(source: Source) -> str | None:
    for member in source.members if source.manifest.task == "auto" else ():
        if PurePath(member.name).name == SETTINGS_FILE:
            with suppress(OSError), member.path.open("rb") as file:
                return likely_role(file.read(_MOST_READ_BYTES))
    return None
