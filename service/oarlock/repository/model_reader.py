"""One model's folder or file, read into its versions. It blocks."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oarlock.backends.base import ModelFiles
from oarlock.backends.files import (
    choose_model,
    inner_folder,
    lone_model,
    models_in,
    refuse_pointer,
    visible,
    weight_files,
)
from oarlock.backends.onnx.external_data import external_data_names
from oarlock.checks.golden_files import SUFFIXES
from oarlock.errors import LoadError
from oarlock.repository import companions, layout
from oarlock.repository.source import Member, ModelFolder, Source, Stamp, stamp_of
from oarlock.spec.manifest import ROUTING_KEYS, Manifest
from oarlock.spec.yaml_files import Section, read_yaml

if TYPE_CHECKING:
    from oarlock.repository.triton import TritonConfig

log = logging.getLogger(__name__)

_SEARCHED_BYTES = 2 << 20
_TRITON_CONFIG = "config.pbtxt"
_DOCUMENT_TIMEOUT_MS = 300_000.0


class _PipelineKind(Section):
    ocr: Any = None
    steps: Any = None
    outputs: Any = None


class ModelReader:
    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path = name, path
        self._external_data: dict[Path, tuple[Stamp, set[str]]] = {}
        self._misnamed: set[Path] = set()
        self._numbered = [(1, path)]
        """As last listed, so that a folder that cannot be read does not seem to have lost its versions."""

    def read_file(self) -> ModelFolder:
        folder = self._path.parent
        source = Source(self._name, 1, folder)
        try:
            files = lone_model(self._path)
            source = replace(source, files=files, members=self._members_of(files, folder, {}))
        except LoadError as error:
            source = replace(source, error=_reason(error))
        return ModelFolder({1: source})

    def read_folder(self) -> ModelFolder:
        name, folder = self._name, self._path
        self._external_data = {
            graph: known for graph, known in self._external_data.items() if os.path.lexists(graph)
        }
        try:
            has_config = os.path.lexists(folder / _TRITON_CONFIG) and not layout.yaml_in(folder, "model")
            self._numbered = numbered = self._version_folders(has_config)
            triton = _read_triton_config(folder) if has_config else None
            manifest = triton.manifest if triton else _read_manifest(folder, folder) or Manifest()
            if manifest.file is None:  # `file:` may lead into such a folder.
                self._warn_of_misnamed_versions(numbered)
        except (LoadError, OSError) as error:
            listed = {number: Source(name, number, folder) for number, _ in self._numbered}
            return ModelFolder(listed).refused(_reason(error))

        sources: dict[int, Source] = {}
        for number, version_folder in numbered:
            source = Source(name, number, version_folder, manifest)
            try:
                if number in sources:
                    raise LoadError(
                        f"Version {number} is in two places; files directly in {name}/ are version 1."
                    )
                source = self._version(triton.applied_to(source) if triton else source)
                renamed = any(_was_renamed(place, source) for place in (folder, version_folder))
                sources[number] = replace(source, renamed_into_place=renamed)
            except (LoadError, OSError) as error:
                sources[number] = replace(source, error=_reason(error))
        found = triton.found(sources) if triton else ModelFolder(sources, manifest)
        key = f"{_TRITON_CONFIG}: version_policy" if triton else "model.yaml: versions"
        for number in found.manifest.versions if isinstance(found.manifest.versions, tuple) else ():
            if number not in sources:
                missing = f"{key}: there is no folder {number}/."
                sources[number] = Source(name, number, folder, error=missing)
                found = replace(found, missing=missing)
        return found

    def _version_folders(self, as_triton: bool) -> list[tuple[int, Path]]:
        numbered = layout.version_folders(self._path)
        if as_triton:
            numbered = [(number, path) for number, path in numbered if not layout.is_zero_padded(path.name)]
        if not numbered or layout.holds_a_version(self._path):
            numbered.append((1, self._path))
        return numbered

    def _warn_of_misnamed_versions(self, numbered: list[tuple[int, Path]]) -> None:
        """Otherwise a release that is put in `v2/` never goes live, and nothing says why."""
        misnamed = set(layout.unnumbered_folders(self._path)) - self._misnamed
        if misnamed and (1, self._path) in numbered:
            misnamed.discard(inner_folder(self._path, None) or self._path)
        for inner in misnamed:
            self._misnamed.add(inner)
            log.warning(
                "Ignoring the model in %s/%s/: a version's folder is named by a whole number, such as 2/.",
                self._name,
                layout.name_of(inner.name),
            )

    def _version(self, source: Source) -> Source:
        folder, manifest, own = source.folder, source.manifest, None
        folders = [folder]  # From the one with the graph outwards, to the model's.
        if folder != self._path:
            folders.append(self._path)
            manifest = (own := _read_manifest(folder, self._path)) or manifest
        pipeline = layout.yaml_in(folder, "pipeline")
        if not pipeline and (inner := inner_folder(folder, manifest.file)):
            folders.insert(0, folder := inner)
            if manifest.file == inner.name:
                manifest = manifest.model_copy(update={"file": None})
            manifest = (nearest := _read_manifest(folder, self._path)) or manifest
            own = nearest or own
        source = replace(source, folder=folder, manifest=manifest, has_own_manifest=own is not None)
        if own and (misplaced := sorted(own.model_fields_set & ROUTING_KEYS)):
            note = (
                f"In a version's own model.yaml, {', '.join(misplaced)} has no effect; set it in the model's."
            )
            source = replace(source, notes=(*source.notes, note))
        cases = self._golden_cases(folders)

        if pipeline:
            if models_in(folder):
                raise LoadError(
                    f"The folder holds both {pipeline.name} and a model file; give each its own folder."
                )
            beside = [path for path in visible(folder) if path.is_file()]  # Such as a file of labels.
            if _is_for_ocr(pipeline):
                source = replace(source, manifest=with_time_for_documents(manifest))
            return replace(source, pipeline=pipeline.name, members=cases + _members(folder, beside))
        files = choose_model(folder, manifest.file)
        named = companions.named_files(manifest, folders)
        return replace(source, files=files, members=cases + self._members_of(files, folder, named))

    def _golden_cases(self, folders: list[Path]) -> tuple[Member, ...]:
        for folder in folders:
            # Golden cases beside the files of version 1 belong to that version alone.
            if (folder / "golden").is_dir() and (folder == folders[0] or not layout.holds_a_version(folder)):
                return _members(folder, (p for p in visible(folder / "golden") if p.suffix in SUFFIXES))
        return ()

    def _members_of(self, files: ModelFiles, folder: Path, named: dict[str, Path]) -> tuple[Member, ...]:
        members = {member.name: member for member in _members(folder, self._needed_by(files))}
        for member in members.values():
            refuse_pointer(member.path, size=member.stamp[0])
        for name, path in sorted((companions.exporter_files(files.graph, folder) | named).items()):
            members[name] = Member(name, path, stamp_of(path), is_companion=True)
        return tuple(members.values())

    def _needed_by(self, files: ModelFiles) -> list[Path]:
        graph = files.graph
        if files.format != "onnx":
            return [graph, *weight_files(files)]
        stamp = stamp_of(graph)
        if graph not in self._external_data or self._external_data[graph][0] != stamp:
            # Searching a small file for the key that names external data is far quicker than parsing it.
            names_none = stamp[0] < _SEARCHED_BYTES and b"location" not in graph.read_bytes()
            self._external_data[graph] = (stamp, set() if names_none else external_data_names(graph))
        external = [graph.parent / name for name in sorted(self._external_data[graph][1])]
        return [graph, *(path for path in external if os.path.isfile(path))]  # noqa: PTH113 (never raises)


def _is_for_ocr(pipeline: Path) -> bool:
    with suppress(LoadError):  # The pipeline's load reports it.
        return read_yaml(pipeline, _PipelineKind, pipeline.name).ocr is not None
    return False


def with_time_for_documents(manifest: Manifest) -> Manifest:
    """An OCR pipeline's default deadline is longer than a model's."""
    is_set = "timeout_ms" in manifest.model_fields_set
    return manifest if is_set else manifest.model_copy(update={"timeout_ms": _DOCUMENT_TIMEOUT_MS})


def _was_renamed(folder: Path, source: Source) -> bool:
    """A rename sets a folder's ctime and its parent's mtime, after the last change within it.

    A chmod sets only the first.
    """
    status = folder.stat()
    changes = [status.st_mtime_ns, source.folder.stat().st_mtime_ns]
    last_change = max(changes + [member.stamp[2] for member in source.members])
    return min(status.st_ctime_ns, folder.parent.stat().st_mtime_ns) > last_change


def _members(folder: Path, paths: Iterable[Path]) -> tuple[Member, ...]:
    return tuple(Member(str(path.relative_to(folder)), path, stamp_of(path)) for path in paths)


def _read_manifest(folder: Path, model_folder: Path) -> Manifest | None:
    path = layout.yaml_in(folder, "model")
    return read_yaml(path, Manifest, str(path.relative_to(model_folder))) if path else None


def _read_triton_config(folder: Path) -> "TritonConfig":
    from oarlock.repository.triton import TritonConfig  # Most servers have no other use for protobuf.

    return TritonConfig(folder / _TRITON_CONFIG)


def _reason(error: LoadError | OSError) -> str:
    if isinstance(error, OSError):
        return layout.name_of(
            f"{Path(error.filename or 'The folder').name} cannot be read: {error.strerror}."
        )
    return layout.name_of(str(error))
