"""Files arrive one by one, and no scan can tell that more will follow. The live version hints at it."""

from dataclasses import dataclass
from pathlib import PurePath

from oarlock.backends.files import ONNX_FOLDER
from oarlock.repository.companions import is_exporter_file
from oarlock.repository.source import Source

QUIET_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Wait:
    until: float
    """On the monotonic clock."""
    note: str


def wait_for_late_files(new: Source, live: Source, changed_at: float) -> Wait | None:
    """How long to put off loading `new`, or None if it has every kind of file that `live` has."""
    missing = sorted(_kinds_of_file(live) - _kinds_of_file(new))
    if _has_the_old_weights(new, live):
        missing.append("weights that go with its new graph")
    if new.error or not missing:
        return None
    return Wait(
        changed_at + QUIET_SECONDS,
        f"Version {new.version} waits for {', '.join(missing)}, as the live version {live.version} has. "
        f"It loads as it is after {QUIET_SECONDS:g} s without a change, or once its folder is renamed into "
        "place.",
    )


def _kinds_of_file(source: Source) -> set[str]:
    """Without those that model.yaml names, since a missing one of these fails the version."""
    kinds = {"a model.yaml of its own"} if source.has_own_manifest else set()
    for member in source.members:
        name = member.name.removeprefix(f"{ONNX_FOLDER}/")
        if member.is_golden:
            kinds.add("golden cases")
        elif is_exporter_file(PurePath(name)):
            kinds.add(name)
        elif member.is_companion and name.endswith(".txt") and source.manifest.labels is None:
            kinds.add("a .txt file of characters or labels")
    return kinds


def _has_the_old_weights(new: Source, live: Source) -> bool:
    """Whether the graph was overwritten, and the separate files with its weights not yet."""
    if new.files is None or new.version != live.version:
        return False
    changed = [member.path for member in new.model_files if member not in live.model_files]
    return changed == [new.files.graph] and len(new.model_files) > 1
