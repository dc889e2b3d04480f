"""One version of a model, as it lies on disk at the time of a scan."""

import hashlib
import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from oarlock.backends.base import ModelFiles
from oarlock.errors import LoadError
from oarlock.spec.manifest import ROUTING_KEYS, Manifest

Stamp = tuple[int, int, int, int]


def stamp_of(path: Path | str) -> Stamp:
    """Changes with the file: `cp -p` keeps size and mtime, and a swapped link may keep all but the inode."""
    status = os.stat(path)  # noqa: PTH116 (a poll makes thousands of these calls)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    """Its place within the version."""
    path: Path
    stamp: Stamp
    is_companion: bool = False
    """The exporter wrote it beside the graph, or model.yaml names it. The runtime needs only the others."""


@dataclass(frozen=True)
class Source:
    name: str
    version: int
    folder: Path
    manifest: Manifest = field(default_factory=Manifest)
    files: ModelFiles | None = None
    pipeline: str | None = None
    """The name of its pipeline file, where it has that in place of model files."""
    members: tuple[Member, ...] = ()
    """Every file that it needs. Others in its folder are neither watched nor copied."""
    renamed_into_place: bool = False
    """Then its files are whole, and a second scan need not confirm them."""
    error: str | None = None
    """Why it cannot be loaded, where the scan already shows that."""
    notes: tuple[str, ...] = ()
    """What its files ask for that is not honoured."""
    ocr_models: dict[str, str | None] | None = None
    """Of the automatic OCR pipeline, which has no files: what pipeline.yaml would say under `ocr`."""

    @property
    def backend(self) -> str | None:
        return self.files.backend if self.files else "pipeline" if self.pipeline else None

    @cached_property
    def fingerprint(self) -> Hashable:
        """It changes whenever the version must be loaded again, and reads no file."""
        stamps = tuple((member.name, member.stamp) for member in self.members)
        return stamps, self._settings(), self.error, self.notes, repr(self.ocr_models)

    def content_key(self) -> str:
        """The same for the same bytes and settings, wherever they lie. It blocks while it reads new files.

        Raises `LoadError` where a file is no longer as the scan saw it.
        """
        digests = sorted((member.name, _digest(member)) for member in self.members)
        return hashlib.sha256(repr((digests, self._settings())).encode()).hexdigest()

    def _settings(self) -> str:
        return self.manifest.model_dump_json(exclude=ROUTING_KEYS, warnings=False)


@lru_cache(maxsize=16384)
def _digest(member: Member) -> str:
    try:
        with member.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if stamp_of(member.path) == member.stamp:
            return digest
    except OSError as error:
        raise LoadError(f"{member.name} cannot be read: {error.strerror}.") from None
    raise LoadError(f"{member.name} changed while it was being read.")


@dataclass(frozen=True)
class Found:
    """A model's versions."""

    sources: dict[int, Source]
    versions: str | tuple[int, ...] | None = "latest"
    """The key of that name in model.yaml, or None where that cannot be read."""
    manifest: Manifest | None = field(default_factory=Manifest)
    """The model.yaml above the versions, or None where it cannot be read."""

    @cached_property
    def fingerprints(self) -> dict[int, Hashable]:
        return {number: source.fingerprint for number, source in self.sources.items()}
