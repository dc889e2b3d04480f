"""One version of a model, as it lies on disk at the time of a scan."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from oarlock.backends.base import ModelFiles
from oarlock.spec.manifest import ROUTING_KEYS, Manifest

Stamp = tuple[int, int, int, int]


def stamp_of(path: Path) -> Stamp:
    """Changes with the file: `cp -p` keeps size and mtime, and a swapped link may keep all but the inode."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    """Its place within the version."""
    path: Path
    stamp: Stamp
    is_companion: bool = False
    """The exporter wrote it beside the graph, or model.yaml names it. The runtime needs only the others."""


@dataclass(frozen=True, slots=True)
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

    @property
    def backend(self) -> str | None:
        return self.files.backend if self.files else "pipeline" if self.pipeline else None

    @property
    def fingerprint(self) -> Hashable:
        settings = self.manifest.model_dump_json(exclude=ROUTING_KEYS, warnings=False)
        return tuple((member.name, member.stamp) for member in self.members), settings, self.error
