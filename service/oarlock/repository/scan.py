"""One look at PATH: the versions that lie there, and the state of their files. It blocks."""

import logging
import os
import stat
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from oarlock.backends.base import ModelFiles
from oarlock.backends.files import (
    EXPECTED,
    choose_model,
    external_data_names,
    model_at,
    models_in,
    visible,
    weight_files,
)
from oarlock.checks.golden_files import SUFFIXES
from oarlock.errors import LoadError
from oarlock.repository import layout
from oarlock.repository.source import Member, Source, Stamp, stamp_of
from oarlock.spec.manifest import Manifest
from oarlock.spec.yaml_files import read_yaml

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Found:
    """A model's versions."""

    sources: dict[int, Source]
    versions: str | tuple[int, ...] | None = "latest"
    """The key of that name in model.yaml, or None where that cannot be read."""

    @property
    def fingerprints(self) -> dict[int, Hashable]:
        return {number: source.fingerprint for number, source in self.sources.items()}


class Scanner:
    def __init__(self, path: Path, name: str | None = None) -> None:
        """`name` replaces the one that a single model would get from its file or folder."""
        self._path = Path(os.path.abspath(path))  # noqa: PTH100 (a link must stay a link, since it may be swapped)
        self._name = name
        self._is_repository: bool | None = None
        self._external_data: dict[Path, tuple[Stamp, set[str]]] = {}
        self._misnamed: set[Path] = set()

    @property
    def names_one_model(self) -> bool:
        return self._is_repository is False

    def scan(self) -> dict[str, Found]:
        """Raises `OSError` where PATH itself cannot be read."""
        path = self._path
        self._external_data = {
            graph: known for graph, known in self._external_data.items() if os.path.lexists(graph)
        }
        if stat.S_ISREG(path.stat().st_mode):
            self._is_repository = False
            name = self._name or layout.name_of(path.parent.name if path.name == "__model__" else path.stem)
            return {name: Found({1: self._lone_file(name)})}
        is_repository = layout.is_repository(path) if self._is_repository is None else self._is_repository
        folders = layout.model_folders(path) if is_repository else [path]
        if folders:
            # From now on a stray file cannot turn a repository into one model.
            self._is_repository = is_repository
        names = [(not is_repository and self._name) or layout.name_of(folder.name) for folder in folders]
        return {name: self._model(name, folder) for name, folder in zip(names, folders, strict=True)}

    def _lone_file(self, name: str) -> Source:
        path = self._path
        source = Source(name, 1, path.parent)
        graphs = (
            [path.with_suffix(".json"), path.with_suffix(".pdmodel")]
            if path.suffix == ".pdiparams"
            else [path]
        )
        files = next((model for graph in graphs if graph.is_file() and (model := model_at(graph))), None)
        if files is None:
            return replace(
                source, error=f"{layout.name_of(path.name)} is not a model file; expected {EXPECTED}."
            )
        return replace(source, files=files, members=_members(path.parent, self._needed_by(files)))

    def _model(self, name: str, folder: Path) -> Found:
        numbered: list[tuple[int, Path]] = []
        try:
            numbered = layout.version_folders(folder)
            if not numbered or layout.holds_a_version(folder):
                numbered.append((1, folder))
            manifest = _read_manifest(folder, "") or Manifest()
            if manifest.file is None:  # `file:` may lead into such a folder.
                self._warn_of_misnamed_versions(name, folder)
        except (LoadError, OSError) as error:
            version = max((number for number, _ in numbered), default=1)
            return Found({version: Source(name, version, folder, error=_reason(error))}, versions=None)

        sources: dict[int, Source] = {}
        for number, version_folder in numbered:
            source = Source(name, number, version_folder, manifest)
            try:
                if number in sources:
                    raise LoadError(
                        f"Version {number} is in two places; files directly in {name}/ are version 1."
                    )
                source = self._version(source, folder)
                renamed = any(_was_renamed(place, source) for place in (folder, version_folder))
                sources[number] = replace(source, renamed_into_place=renamed)
            except (LoadError, OSError) as error:
                sources[number] = replace(source, error=_reason(error))
        for number in manifest.versions if isinstance(manifest.versions, tuple) else ():
            missing = f"model.yaml: versions: there is no folder {number}/."
            sources.setdefault(number, Source(name, number, folder, error=missing))
        return Found(sources, manifest.versions)

    def _warn_of_misnamed_versions(self, name: str, folder: Path) -> None:
        """Otherwise a release that is put in `v2/` never goes live, and nothing says why."""
        for inner in set(layout.unnumbered_folders(folder)) - self._misnamed:
            self._misnamed.add(inner)
            log.warning(
                "Ignoring the model in %s/%s/: a version's folder is named by a whole number, such as 2/.",
                name,
                layout.name_of(inner.name),
            )

    def _version(self, source: Source, model_folder: Path) -> Source:
        folder, golden = source.folder, source.folder / "golden"
        if folder != model_folder:
            source = replace(source, manifest=_read_manifest(folder, f"{folder.name}/") or source.manifest)
            if not golden.is_dir() and not layout.holds_a_version(model_folder):
                golden = model_folder / "golden"
        cases = [path for path in visible(golden) if path.suffix in SUFFIXES] if golden.is_dir() else []
        members = _members(golden.parent, cases)

        if pipeline := layout.yaml_in(folder, "pipeline"):
            if models_in(folder):
                raise LoadError(
                    f"The folder holds both {pipeline.name} and a model file; give each its own folder."
                )
            beside = [path for path in visible(folder) if path.is_file()]  # Such as a file of labels.
            return replace(source, pipeline=pipeline.name, members=members + _members(folder, beside))
        files = choose_model(folder, source.manifest.file)
        return replace(source, files=files, members=members + _members(folder, self._needed_by(files)))

    def _needed_by(self, files: ModelFiles) -> list[Path]:
        graph = files.graph
        if files.format != "onnx":
            return [graph, *weight_files(files)]
        stamp = stamp_of(graph)
        if graph not in self._external_data or self._external_data[graph][0] != stamp:
            self._external_data[graph] = (stamp, external_data_names(graph))
        external = [graph.parent / name for name in sorted(self._external_data[graph][1])]
        return [graph, *(path for path in external if os.path.isfile(path))]  # noqa: PTH113 (never raises)


def _was_renamed(folder: Path, source: Source) -> bool:
    """A rename sets a folder's ctime and leaves its mtime, so it shows as the last change of all."""
    status = folder.stat()
    return status.st_ctime_ns > max([status.st_mtime_ns, *(member.stamp[2] for member in source.members)])


def _members(folder: Path, paths: list[Path]) -> tuple[Member, ...]:
    return tuple(Member(str(path.relative_to(folder)), path, stamp_of(path)) for path in paths)


def _read_manifest(folder: Path, prefix: str) -> Manifest | None:
    path = layout.yaml_in(folder, "model")
    return read_yaml(path, Manifest, prefix + path.name) if path else None


def _reason(error: LoadError | OSError) -> str:
    if isinstance(error, OSError):
        return layout.name_of(
            f"{Path(error.filename or 'The folder').name} cannot be read: {error.strerror}."
        )
    return layout.name_of(str(error))
