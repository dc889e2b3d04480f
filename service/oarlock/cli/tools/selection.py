"""The models that a command was pointed at, as one scan found them."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from oarlock.backends.files import EXPECTED, visible
from oarlock.checks.golden_files import SUFFIXES
from oarlock.errors import LoadError, SetupError
from oarlock.repository.locations import scanner_for
from oarlock.repository.scan import ModelFolder, Scanner
from oarlock.repository.source import Member, Source, stamp_of
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.settings import Settings
from oarlock.spec.manifest import Manifest
from oarlock.spec.yaml_files import read_yaml


@dataclass(frozen=True, slots=True)
class Selection:
    settings: Settings
    models: dict[str, ModelFolder]
    steps: dict[str, ModelFolder]
    """Other models, which a selected pipeline runs."""

    def only(self) -> Source:
        """The highest version of the one model. A command never falls back to an older one."""
        if len(self.models) > 1:
            raise SetupError(
                f"{self.settings.path} holds several models ({', '.join(self.models)}); give one's folder."
            )
        (found,) = self.models.values()
        listed = found.manifest.versions
        source = found.sources[max(listed if isinstance(listed, tuple) else found.sources)]
        if source.error:
            raise LoadError(f"{source.name} cannot be loaded. {source.error}")
        return source

    def with_cases(self, folder: Path) -> "Selection":
        """The one model, with the golden cases in `folder`, or in its folder of the model's name."""
        source = self.only()
        folder = folder / source.name if (folder / source.name).is_dir() else folder
        files = [path for path in visible(folder) if path.suffix in SUFFIXES]
        if not files:
            raise SetupError(f"{folder} holds no golden cases.")
        cases = [Member(f"golden/{path.name}", path, stamp_of(path)) for path in files]
        return self.narrowed(replace(source, members=(*without_golden(source).members, *cases)))

    def narrowed(self, *sources: Source) -> "Selection":
        """To these versions, which may differ from what the scan found."""
        models: dict[str, ModelFolder] = {}
        for source in sources:
            models.setdefault(source.name, ModelFolder({}, Manifest(versions="all"))).sources[
                source.version
            ] = source
        return replace(self, models=models, steps=_steps_of(models, self.steps | self.models))


def select(settings: Settings, version: int | None = None) -> Selection:
    try:
        scanner = scanner_for(settings)
        models = scanner.scan()
        if not models:
            raise SetupError(f"{settings.path} holds no model; expected {EXPECTED}.")
        # A pipeline's folder is one of a repository, and its models lie beside it.
        sources = [source for found in models.values() for source in found.sources.values()]
        beside = {}
        if scanner.names_one_model and any(source.pipeline for source in sources):
            beside = Scanner(Path(settings.path, os.pardir).expanduser()).scan()
    except OSError as error:
        raise SetupError(f"{error.filename or settings.path} cannot be read: {error.strerror}.") from None
    selection = Selection(settings, models, _steps_of(models, beside))
    if version is None:
        return selection
    if chosen := [source for source in sources if source.version == version]:
        return selection.narrowed(*chosen)
    known = ", ".join(map(str, sorted({source.version for source in sources})))
    raise SetupError(f"{settings.path} has no version {version}; it has {known}.")


def companion_files(source: Source) -> list[Member]:
    return [member for member in source.members if member.is_companion]


def without_golden(source: Source) -> Source:
    return replace(source, members=tuple(m for m in source.members if not m.is_golden))


def _steps_of(models: dict[str, ModelFolder], repository: dict[str, ModelFolder]) -> dict[str, ModelFolder]:
    named: set[str] = set()
    for source in (source for found in models.values() for source in found.sources.values()):
        if source.ocr_models:
            named.update(source.ocr_models.values())
        elif source.pipeline:
            with suppress(LoadError):  # The error is reported when the pipeline loads.
                file = read_yaml(source.folder / source.pipeline, PipelineFile, source.pipeline)
                named |= {name for name, _ in file.needs()}
    return {name: found for name, found in repository.items() if name in named and name not in models}
