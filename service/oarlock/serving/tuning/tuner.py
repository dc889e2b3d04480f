"""Loads a version as a contest has found best, and holds that contest when `oarlock tune` asks."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from oarlock.errors import LoadError
from oarlock.host.memory import available_bytes
from oarlock.repository.source import Source
from oarlock.serving.model_opener import ModelOpener
from oarlock.serving.model_servable import ModelServable
from oarlock.serving.plans import ContestResults, Plan
from oarlock.serving.release import check_golden_items
from oarlock.serving.servable import Servable
from oarlock.serving.tuning.contest import Contest
from oarlock.serving.tuning.rules import ruled_out_by, why_no_contest
from oarlock.serving.tuning.store import Store
from oarlock.settings import Settings
from oarlock.workers.messages import CheckResults

log = logging.getLogger(__name__)

_SHARE_OF_MEMORY = 0.25  # The share of memory for the extra instances of all models together.


@dataclass(frozen=True, slots=True)
class Outcome:
    results: ContestResults | None = None
    plan: Plan | None = None
    skipped: str | None = None
    """Why the model has no contest."""
    problem: str | None = None


class Tuner:
    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings.cache_dir)
        self._step_seconds = settings.load_timeout_seconds
        # Under --max-models-mb, further instances would push other models out.
        self._spare_bytes = 0 if settings.max_models_mb else available_bytes() * _SHARE_OF_MEMORY
        self._loaded: dict[Servable, tuple[ModelOpener, Outcome]] = {}

    async def cached(self, source: Source) -> ContestResults | None:
        if ruled_out_by(source.manifest) or not self._store.may_have(source):
            return None
        return await asyncio.to_thread(self._store.get, source)

    @asynccontextmanager
    async def open(self, opener: ModelOpener, checked: CheckResults | None) -> AsyncIterator[ModelServable]:
        """Open a version as its cached tuning says, or without any, as model.yaml does."""
        results = await self.cached(opener.source)
        plan = self._plan(results) if results else None
        set_aside = plan.extra_bytes if plan else 0
        self._spare_bytes -= set_aside
        try:
            try:
                servable = await opener.start(checked, plan)
            except LoadError as error:
                if plan is None:
                    raise
                log.warning("%s does not load as was measured best. %s", opener.label, error)
                servable, results, plan = await opener.start(checked), None, None
            self._loaded[servable] = opener, Outcome(results, plan)
            try:
                yield servable
            finally:
                del self._loaded[servable]
                await asyncio.shield(servable.close())
        finally:
            self._spare_bytes += set_aside

    async def tune(self, servable: Servable) -> Outcome:
        """Measure a loaded version, unless it has been, and cache the results. Nothing else should run."""
        if not isinstance(servable, ModelServable):
            return Outcome(skipped="it is a pipeline")
        (opener, outcome), first = self._loaded[servable], servable.instances[0]
        if outcome.results:
            return outcome
        if reason := why_no_contest(opener.source, first.loaded):
            return Outcome(skipped=reason)
        try:
            results = await Contest(first.label, first.order, first.loaded, self._step_seconds).run()
            plan = await self._first_that_loads(results, opener)
        except LoadError as error:
            return Outcome(problem=f"It could not be measured. {error}")
        try:
            await asyncio.to_thread(self._store.put, opener.source, results)
        except OSError as error:
            return Outcome(results, plan, problem=f"The cache cannot be written: {error.strerror}.")
        return Outcome(results, plan)

    def _plan(self, results: ContestResults) -> Plan:
        return results.plan(min(self._spare_bytes, available_bytes() / 2))

    async def _first_that_loads(self, results: ContestResults, opener: ModelOpener) -> Plan:
        """The best plan that also passes the load checks in real workers."""
        own = results.candidates[0]
        while (plan := self._plan(results)).layout is not own.timings[0]:
            try:
                async with opener.open(None, plan) as servable:
                    await check_golden_items(opener.source, opener.copy, servable, opener.offload)
                break
            except LoadError as error:
                if plan.candidate is own:
                    raise
                plan.candidate.loss = str(error)
        return plan
