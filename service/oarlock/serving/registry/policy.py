"""Which versions of one model to load and which to drop. A pure function, so it can be stepped by hand."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


class Held(Protocol):
    @property
    def number(self) -> int: ...

    @property
    def fingerprint(self) -> Hashable: ...

    @property
    def phase(self) -> str:
        """`loading`, `ready` or `failed`."""


Entry = TypeVar("Entry", bound=Held)


@dataclass(frozen=True, slots=True)
class Wanted:
    fingerprints: Mapping[int, Hashable | None]
    """The versions on disk. None stands for files that are still changing."""
    versions: str | tuple[int, ...] | None = "latest"
    """None where model.yaml cannot be read, so that nothing is known to be unwanted."""


@dataclass(frozen=True, slots=True)
class Plan(Generic[Entry]):
    load: list[int]
    drop: list[Entry]


def plan(wanted: Wanted, held: Sequence[Entry]) -> Plan[Entry]:
    """`held` is in the order of loading."""
    listed = wanted.versions if isinstance(wanted.versions, tuple) else wanted.fingerprints
    load: list[int] = []
    keep: list[Entry] = []
    for number in sorted(set(listed), reverse=True):
        fingerprint = wanted.fingerprints.get(number)
        same = [entry for entry in held if entry.number == number]
        current = next((entry for entry in same if entry.fingerprint == fingerprint), None)
        serving = [entry for entry in same if entry.phase == "ready"][-1:]
        if fingerprint is None:
            keep += [entry for entry in same if entry.phase != "ready"] + serving
        elif current is None or current.phase != "ready":
            # The files that it replaces serve on until it is ready.
            keep += [entry for entry in same if entry is current] + serving
            load += [number] if current is None else []
        else:
            keep.append(current)
        if wanted.versions == "latest" and (load or any(entry.phase != "failed" for entry in keep)):
            break

    successor_is_ready = any(entry.phase == "ready" for entry in keep)
    is_settled = not load and all(entry.phase != "loading" for entry in keep)
    may_retire = (
        wanted.versions is not None and successor_is_ready and (is_settled or wanted.versions == "latest")
    )
    replaced = {entry.number for entry in keep if entry.phase == "ready"}
    drop = [
        entry
        for entry in held
        if entry not in keep and (entry.phase != "ready" or may_retire or entry.number in replaced)
    ]
    return Plan(load, drop)
