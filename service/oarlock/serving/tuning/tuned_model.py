"""One loaded version. It starts as a contest has found best, or switches once it has had one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from oarlock.errors import LoadError
from oarlock.serving.model_opener import Opening
from oarlock.serving.model_servable import ModelServable
from oarlock.serving.release import check_golden_items
from oarlock.serving.tuning.contest import Contest
from oarlock.serving.tuning.results import Plan, Results
from oarlock.serving.tuning.rules import why_no_contest
from oarlock.serving.tuning.tuner import Outcome, Tuner
from oarlock.workers.messages import Checked

log = logging.getLogger(__name__)


class TunedModel:
    def __init__(self, opening: Opening, tuner: Tuner) -> None:
        self._opening, self._source, self._tuner = opening, opening.source, tuner

    @asynccontextmanager
    async def open(self, checked: Checked | None) -> AsyncIterator[ModelServable]:
        try:
            self._servable, outcome = await self._start(checked)
            try:
                self._tuner.outcomes[self._servable] = tuning = asyncio.create_task(self._tune(outcome))
                yield self._servable
            finally:
                del self._tuner.outcomes[self._servable]
                await asyncio.shield(self._close(tuning))
        finally:
            self._tuner.release(self)

    async def _close(self, tuning: asyncio.Task[Outcome]) -> None:
        tuning.cancel()
        await asyncio.wait([tuning])
        await self._servable.close()

    async def _start(self, checked: Checked | None) -> tuple[ModelServable, Outcome | None]:
        if results := await self._tuner.known(self._source):
            plan = self._tuner.plan(results, self)
            try:
                servable = await self._opening.start(checked, plan)
            except LoadError as error:
                log.warning("%s does not load as was measured best. %s", self._opening.label, error)
                self._tuner.release(self)
            else:
                servable.follow(plan)
                return servable, Outcome(results, plan)
        servable = await self._opening.start(checked)
        if reason := why_no_contest(self._source, servable.instances[0].loaded):
            return servable, Outcome(skipped=reason)
        servable.watch_shapes()
        return servable, None

    async def _tune(self, outcome: Outcome | None) -> Outcome:
        if outcome is not None:
            return outcome
        label = self._opening.label
        try:
            async with self._tuner.turn():
                # Another version, or another server with this cache, may have been measured meanwhile.
                results = await self._tuner.known(self._source) or await self._contest().run()
                plan = await self._adopt(results)
                is_kept = await self._tuner.keep(self._source, results)
        except LoadError as error:
            self._tuner.release(self)
            note = f"It stays as it loaded, because it could not be measured. {error}"
            self._servable.add_note(note)
            log.warning("Note on %s: %s", label, note)
            return Outcome(problem=note)
        log.info("Note on %s: %s", label, plan.note)
        return Outcome(results, plan, problem=None if is_kept else "The cache cannot be written.")

    def _contest(self) -> Contest:
        first, tuner = self._servable.instances[0], self._tuner
        seen = self._servable.stop_watching_shapes()
        return Contest(first.label, first.order, first.loaded, seen, tuner.manners, tuner.step_seconds)

    async def _adopt(self, results: Results) -> Plan:
        """Put the winner to work. One that fails as a real worker loses after all."""
        first = results.entrants[0]
        while (plan := self._tuner.plan(results, self)).timing is not first.timings[0]:
            await self._tuner.manners.until_idle()
            try:
                await self._switch(plan)
                break
            except LoadError as error:
                if plan.entrant is first:
                    raise
                plan.entrant.loss = str(error)
        self._servable.follow(plan)
        return plan

    async def _switch(self, plan: Plan) -> None:
        """The new instances pass every check of a load before they get a request."""
        log.info("Switching %s to %s, %s.", self._opening.label, plan.entrant.runtime, plan.timing.layout())
        new = await self._opening.start(None, plan)
        try:
            await check_golden_items(self._source, self._opening.copy, new, self._opening.offload)
            self._servable.trade_places(new)
            await new.drained()  # It now has the old instances, and the requests that wait for them.
        finally:
            await asyncio.shield(new.close())
