"""A Triton model's `config.pbtxt` as settings. What Triton would take and Oarlock cannot honour is a note."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.text_format import ParseError

from oarlock.backends.files import model_at, models_in
from oarlock.errors import LoadError, quote
from oarlock.host.cpus import usable_cpus
from oarlock.repository import layout, triton_text
from oarlock.repository.source import Member, ModelFolder, Source, stamp_of
from oarlock.spec.manifest import Manifest, TritonLabels

_MAX_BYTES = 1 << 20
_LONGEST_WAIT_MS = 10_000  # Well within a request's default deadline.
_INSTANCES_ON_ANY_MACHINE = 8
_OUR_BACKENDS = ("", "onnxruntime", "onnxruntime_onnx", "paddle")
_DEFAULT_FILES = ("model.onnx", "model.pdmodel")


class TritonConfig:
    def __init__(self, path: Path) -> None:
        """Raises `LoadError` for a file that Triton would refuse too."""
        self._folder = path.parent
        self._missing: str | None = None
        self._notes: list[str] = []
        self._label_file: tuple[Member, ...] = ()
        try:
            self._config, skipped = triton_text.parse(_text_of(path))
        except (OSError, ParseError, RecursionError, ValueError) as error:
            raise LoadError(f"config.pbtxt cannot be read: {_reason(error)}.".replace("?.", "?")) from None
        for name in filter(layout.is_zero_padded, layout.folder_names(self._folder)):
            self._note(f"as in Triton, the folder {name}/ is no version, since it starts with 0")
        if skipped:
            self._note(f"not honoured: {', '.join(skipped)[:500]}")
        if self._config.name not in ("", self._folder.name):
            self._note(f"name: {quote(self._config.name)} is not used; a model has its folder's name")
        for key in ("platform", "backend"):
            if (backend := getattr(self._config, key)) not in _OUR_BACKENDS:
                self._note(f"{key}: {quote(backend)} is not honoured; Oarlock runs ONNX and Paddle files")
        manifest = Manifest.model_validate(dict(self._instances()) | {"batching": dict(self._batching())})
        self.manifest = manifest.model_copy(update=dict(self._labels()))  # Validation makes a plain tuple.

    def applied_to(self, source: Source) -> Source:
        """With the model file that Triton would take from this version's folder."""
        named = self._config.default_model_filename
        if named and Path(named).name == named != ".." and _is_model(source.folder / named):
            return replace(source, manifest=self.manifest.model_copy(update={"file": named}))
        found = [model.graph.name for model in models_in(source.folder)]
        if named:
            note = f"config.pbtxt: default_model_filename: there is no model file {quote(named)}."
            if len(found) > 1:
                raise LoadError(note)
            source = replace(source, notes=(note,))
        if len(found) > 1 and (default := next((name for name in _DEFAULT_FILES if name in found), None)):
            return replace(source, manifest=self.manifest.model_copy(update={"file": default}))
        return source

    def found(self, sources: dict[int, Source]) -> ModelFolder:
        """The versions with their notes and labels, under the version policy."""
        versions = self._versions(sorted(number for number, source in sources.items() if not source.error))
        notes = tuple(self._notes)
        for number, source in sources.items():
            sources[number] = replace(
                source,
                notes=source.notes + notes,
                members=source.members + self._label_file,
                error=source.error and " ".join((source.error, *notes)),
            )
        return ModelFolder(
            sources, self.manifest.model_copy(update={"versions": versions}), missing=self._missing
        )

    def _note(self, text: str) -> None:
        self._notes.append(f"config.pbtxt: {text}.")

    def _versions(self, present: list[int]) -> str | tuple[int, ...]:
        policy = self._config.version_policy
        if policy.HasField("all"):
            return "all"
        if policy.specific.versions:
            return tuple(sorted(set(policy.specific.versions)))
        count = policy.latest.num_versions
        return tuple(present[-count:]) if count > 1 and present else "latest"

    def _batching(self) -> Iterator[tuple[str, Any]]:
        config, dynamic = self._config, self._config.dynamic_batching
        if config.max_batch_size > 0:
            yield "max_size", config.max_batch_size
        elif config.HasField("max_batch_size"):
            yield "enabled", False
        if wait_ms := dynamic.max_queue_delay_microseconds / 1000:
            yield "max_wait_ms", min(wait_ms, _LONGEST_WAIT_MS)
        if wait_ms > _LONGEST_WAIT_MS:
            self._note(f"max_queue_delay_microseconds is cut to {_LONGEST_WAIT_MS // 1000} s")
        if size := dynamic.default_queue_policy.max_queue_size:
            yield "max_queue", size

    def _instances(self) -> Iterator[tuple[str, Any]]:
        groups = self._config.instance_group
        kinds = {triton_text.KINDS[group.kind] for group in groups}
        if kinds == {"KIND_CPU"}:
            yield "device", "cpu"
        elif kinds - {"KIND_AUTO"}:
            self._note(
                f"instance_group: {' with '.join(sorted(kinds))} is taken as `device: auto`, which uses the "
                "GPUs if there are any, and else the CPU; `count` is the total for all GPUs"
            )
        count = sum(max(group.count, 1) for group in groups)
        if count > _INSTANCES_ON_ANY_MACHINE:
            most = min(max(_INSTANCES_ON_ANY_MACHINE, usable_cpus()), 256)
            if count > most:
                self._note(f"instance_group: {count} instances are cut to {most}, since each is a process")
                count = most
        if count:
            yield "instances", count

    def _labels(self) -> Iterator[tuple[str, Any]]:
        names = list(dict.fromkeys(filter(None, (output.label_filename for output in self._config.output))))
        if len(names) > 1:
            self._note("label_filename is not honoured, since the outputs have different ones")
        if len(names) != 1:
            return
        name = Path(names[0])
        try:
            if name.is_absolute() or ".." in name.parts:
                raise ValueError("it is outside the model's folder")
            path = self._folder / name
            stamp, labels = stamp_of(path), _text_of(path).rstrip().split("\n")
        except (OSError, ValueError) as error:
            self._note(f"label_filename: {quote(names[0])} cannot be read: {_reason(error)}")
            self._missing = self._notes[-1]
            return
        # The file is listed only so that it is watched, since its labels go into the settings.
        self._label_file = (Member("triton-labels.txt", path, stamp, is_companion=True),)
        yield "labels", TritonLabels(label.strip() or str(index) for index, label in enumerate(labels))


def _is_model(path: Path) -> bool:
    return bool(models_in(path) if path.is_dir() else path.is_file() and model_at(path))


def _text_of(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than 1 MiB")
    return path.read_text("utf-8-sig")


def _reason(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text"
    return str(error.strerror if isinstance(error, OSError) else error)[:200].rstrip(".")
