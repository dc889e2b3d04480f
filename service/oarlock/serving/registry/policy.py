"""Which versions of one model to load and which to drop. A pure function, so it can be stepped by hand."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from oarlock.serving.registry.entry import Entry


@dataclass(frozen=True, slots=True)
class Wanted:
    fingerprints: Mapping[int, Hashable | None]
    """The versions on disk. None stands for files that are still changing."""
    versions: str | tuple[int, ...] = "latest"
    pinned: Collection[int] = ()
    """Named by routing or by a pipeline, and so wanted beside what `versions` selects."""
    shadow: int | None = None
    """It answers no caller, so it does not count as the latest."""
    with_traffic: Collection[int] = ()
    """Where traffic is split, the versions that have a share."""
    disproved: Collection[Entry] = ()
    """Running, though their files have failed a later check. They go as soon as another can answer."""


@dataclass(frozen=True, slots=True)
class Changes:
    load: list[int]
    drop: list[Entry]


def plan(wanted: Wanted, entries: Sequence[Entry]) -> Changes:
    """`entries` are idle, loading, ready or failed, in the order of their making."""
    listed = wanted.versions if isinstance(wanted.versions, tuple) else wanted.fingerprints
    load: list[int] = []
    keep: list[Entry] = []
    selected = []
    for number in sorted(set(listed) - {wanted.shadow}, reverse=True):
        selected.append(number)
        _plan_version(number, wanted, entries, load, keep)
        if wanted.versions == "latest" and (load or any(entry.phase != "failed" for entry in keep)):
            break

    is_settled = not load and all(entry.phase != "loading" for entry in keep)
    may_retire = any(map(serves, keep)) and (is_settled or wanted.versions == "latest")
    for number in sorted((set(wanted.pinned) & wanted.fingerprints.keys()) - set(selected)):
        _plan_version(number, wanted, entries, load, keep)
    serving = {entry.number for entry in keep if serves(entry)}
    if wanted.with_traffic and serving.isdisjoint(wanted.with_traffic):
        may_retire = False
    drop = [
        entry
        for entry in entries
        if entry not in keep and (not serves(entry) or may_retire or entry.number in serving)
    ]
    return Changes(load, drop)


def _plan_version(
    number: int, wanted: Wanted, entries: Sequence[Entry], load: list[int], keep: list[Entry]
) -> None:
    fingerprint = wanted.fingerprints.get(number)
    same = [entry for entry in entries if entry.number == number]
    current = next((entry for entry in same if entry.fingerprint == fingerprint), None)
    serving = [entry for entry in same if serves(entry) and entry not in wanted.disproved][-1:]
    if fingerprint is None:
        keep += [entry for entry in same if not serves(entry)] + serving
    elif current is None or not serves(current):
        # The old entry serves on until the new one is ready.
        keep += [entry for entry in same if entry is current] + serving
        load += [number] if current is None else []
    else:
        keep.append(current)


def serves(entry: Entry) -> bool:
    return entry.phase == "ready" or entry.is_awaited
