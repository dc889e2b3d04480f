"""Keeps the loaded versions within --max-models-mb, by sending the least recently used back to idle."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from oarlock.errors import LoadError
from oarlock.serving.model_opener import may_share, model_bytes
from oarlock.serving.model_servable import ModelServable
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.serving.servable import Servable
from oarlock.spec.limits import MIB, in_mib

log = logging.getLogger(__name__)

_WORKER_BYTES = 40 * MIB
_LOOK_SECONDS = 0.02


class Residency:
    def __init__(self, registry: Registry, max_mb: float | None) -> None:
        self._registry = registry
        self._limit = None if max_mb is None else max_mb * MIB
        self._sizes: dict[Entry, int] = {}
        """Guessed while a version loads, and measured once it has."""
        self._later: dict[Entry, int] = {}
        """The part of a size that came after the load, such as a second runtime that an input needed."""
        self._turn = asyncio.Lock()

    @property
    def used_bytes(self) -> int:
        return sum(self._sizes.values())

    @asynccontextmanager
    async def room_for(self, entry: Entry) -> AsyncIterator[None]:
        try:
            size = entry.last_memory_bytes or _guess(entry)
            if size:
                async with self._turn:
                    await self._make_room(entry, size)
            self._sizes[entry] = size
            yield
        finally:
            self._sizes.pop(entry, None)
            self._later.pop(entry, None)

    def count_later_loads(self) -> None:
        """Called now and then. Unused versions make room, as they would for a load."""
        for entry in self._sizes:
            if isinstance(entry.servable, ModelServable):
                size = entry.servable.later_bytes()
                self._sizes[entry] += size - self._later.get(entry, 0)
                self._later[entry] = size
        staying = sum(size for entry, size in self._sizes.items() if entry.phase != "draining")
        if self._limit is not None and staying > self._limit and any(self._later.values()):
            self._evict_one(list(self._sizes))

    async def settle(self, entry: Entry, servable: Servable) -> None:
        """Replace the guess by the loaded version's size. Raises `LoadError` where that can never fit."""
        # The allocator may have had the memory at hand, so a small model can seem to take none.
        self._sizes[entry] = size = max(servable.memory_bytes(), model_bytes(entry.source))
        await self._make_room(entry, size, may_wait=False)

    async def _make_room(self, entry: Entry, size: int, may_wait: bool = True) -> None:
        while self._limit is not None:
            # A version that it replaces is about to go, so a release needs no room for both.
            replaced = [e for e in self._sizes if e.name == entry.name and not entry.was_asked_for]
            others = {e: taken for e, taken in self._sizes.items() if e is not entry and e not in replaced}
            if sum(others.values()) + size <= self._limit:
                return
            fixed = sum(taken for e, taken in others.items() if not e.is_on_demand and e.phase != "draining")
            if fixed + size > self._limit:
                beside = f", beside {in_mib(fixed)} of models that stay loaded," if fixed else ""
                raise LoadError(
                    f"It needs about {in_mib(size)}, which{beside} is past the limit of "
                    f"{in_mib(self._limit)} (--max-models-mb)."
                )
            staying = sum(taken for e, taken in others.items() if e.phase != "draining")
            if staying + size > self._limit and self._evict_one(list(others)):
                continue
            if not may_wait and staying + size > self._limit:
                return  # The next load evicts the excess.
            await asyncio.sleep(_LOOK_SECONDS)

    def _evict_one(self, entries: list[Entry]) -> bool:
        needed = self._registry.needed_entries()
        unused = [
            e for e in entries if e.is_on_demand and e.phase == "ready" and not e.leases and e not in needed
        ]
        if not unused:
            return False
        entry = min(unused, key=lambda entry: entry.last_used)
        log.info("%s version %s goes back to idle, to make room.", entry.name, entry.version)
        checks = entry.servable.checked() if isinstance(entry.servable, ModelServable) else None
        self._registry.evict(entry, checks, self._sizes[entry] - self._later.get(entry, 0))
        return True


def _guess(entry: Entry) -> int:
    source = entry.source
    if source.files is None:
        return 0
    return source.manifest.instances * (model_bytes(source) + (0 if may_share(source) else _WORKER_BYTES))
