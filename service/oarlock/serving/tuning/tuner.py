"""What the contests of a server's models share: their turns, the cache, and the spare memory."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from oarlock.host.memory import available_bytes
from oarlock.repository.source import Source
from oarlock.serving.servable import Servable
from oarlock.serving.tuning.contestant import Manners
from oarlock.serving.tuning.results import Plan, Results
from oarlock.serving.tuning.rules import ruled_out_by
from oarlock.serving.tuning.store import Store
from oarlock.settings import Settings

log = logging.getLogger(__name__)

_SHARE_OF_MEMORY = 0.25  # For the further instances of all models together.


@dataclass(frozen=True, slots=True)
class Outcome:
    results: Results | None = None
    plan: Plan | None = None
    skipped: str | None = None
    """Why the model has no contest."""
    problem: str | None = None


class Tuner:
    def __init__(self, settings: Settings, manners: Manners) -> None:
        self.manners = manners
        self._store = Store(settings.cache_dir)
        self.step_seconds = settings.load_timeout_seconds
        self.outcomes: dict[Servable, asyncio.Task[Outcome]] = {}
        # Under --max-models-mb, further instances would push other models out.
        self._spare_bytes = 0 if settings.max_models_mb else available_bytes() * _SHARE_OF_MEMORY
        self._taken: dict[object, int] = {}
        self._turn = asyncio.Lock()

    async def known(self, source: Source) -> Results | None:
        if ruled_out_by(source.manifest) or not self._store.may_have(source):
            return None
        return await asyncio.to_thread(self._store.get, source)

    def plan(self, results: Results, holder: object) -> Plan:
        """The memory of its further instances is set aside until `holder` releases it."""
        self.release(holder)
        plan = results.plan(min(self._spare_bytes - sum(self._taken.values()), available_bytes() / 2))
        self._taken[holder] = plan.entrant.memory_bytes * (plan.timing.instances - 1)
        return plan

    def release(self, holder: object) -> None:
        self._taken.pop(holder, None)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Two contests at once would spoil each other's timings."""
        await asyncio.sleep(self.manners.delay_seconds)
        async with self._turn:
            await self.manners.until_idle()
            yield

    async def keep(self, source: Source, results: Results) -> bool:
        try:
            await asyncio.to_thread(self._store.put, source, results)
        except OSError as error:
            log.warning("What was measured of %s cannot be cached: %s.", source.name, error.strerror)
            return False
        return True
