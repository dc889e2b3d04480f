"""Copies of answered requests: for a model's shadow version, and for --record-dir. Neither delays a reply."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from oarlock.checks.golden import output_difference
from oarlock.checks.result_differences import Difference, result_difference
from oarlock.errors import NotFound, OarlockError, Overloaded, Unavailable, for_the_log
from oarlock.serving.call import Call
from oarlock.serving.offload import Offload
from oarlock.serving.recorder import Recorder
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Budget
from oarlock.settings import Settings
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Outputs, Tensors, total_bytes
from oarlock.tasks.items import Item, Options, Text
from oarlock.tasks.stages import Render, Rendered, also_as_json, as_json, results_in

log = logging.getLogger(__name__)

Compare = Callable[[Servable, Call], Awaitable[Difference]]

_MOST_IN_FLIGHT = 8
_REST_PER_SECOND_RUN = 3  # While real requests are under way, a shadow works a quarter of the time at most.
_TRIFLING_SECONDS = 0.002
_AFTER_EVERY_CALLER = 1 << 65


class Copies:
    def __init__(self, settings: Settings, registry: Registry, offload: Offload, budget: Budget) -> None:
        self.recorder = Recorder(settings)
        self._registry, self._offload, self._budget = registry, offload, budget
        self._in_flight: set[asyncio.Task[None]] = set()
        self._rests_until = -inf

    def of_tensors(
        self, entry: Entry, servable: Servable, tensors: Tensors, outputs: Outputs, reduce: Reduce | None
    ) -> None:
        if reduce is None and self.recorder.wants_one():  # A golden case holds the model's own outputs.
            self.recorder.keep_tensors(entry, servable.signature, tensors, dict(outputs))
        if shadow := self._claim_shadow(entry, servable):
            compare = partial(self._compare_tensors, entry, tensors, reduce, dict(outputs))
            self._start(self._shadow(shadow, total_bytes(tensors) + total_bytes(outputs), compare))

    async def answering(
        self, items: Sequence[Item], options: Options, render: Render[Rendered], call: Call
    ) -> list[Rendered]:
        """What `servable.answer` gives. A copy needs the results as JSON, whatever the protocol sends."""
        entry, servable = call.entry, call.servable
        assert entry is not None
        is_recorded = not call.is_probe and self.recorder.wants_one()
        shadow = None if call.is_probe else self._claim_shadow(entry, servable)
        if not (is_recorded or shadow):
            return await servable.answer(items, options, render, call)
        both = await servable.answer(items, options, partial(also_as_json, render), call)
        pieces = [piece for _, piece in both]
        if is_recorded:
            self.recorder.keep_items(entry, items, options, pieces)
        if shadow and (shadow := self._claim_shadow(entry, servable)):  # Others may have begun meanwhile.
            size = sum(len(item.text if isinstance(item, Text) else item.data) for item in items)
            compare = partial(self._compare_items, entry, servable, items, options, pieces)
            self._start(self._shadow(shadow, size + sum(map(len, pieces)), compare))
        return [rendered for rendered, _ in both]

    async def close(self) -> None:
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        await self.recorder.close()

    def _claim_shadow(self, entry: Entry, servable: Servable) -> Entry | None:
        """The model's shadow version, woken, or None if it has none or must be skipped for lack of room."""
        number = self._registry.routing_of(entry.name).shadow
        if number is None or number == entry.number:
            return None
        with suppress(NotFound, Unavailable):
            shadow = self._registry.find(entry.name, str(number))
            self._registry.wake(shadow)
            is_resting = entry.leases > 1 and monotonic() < self._rests_until
            is_busy = servable.has_backlog() or self._budget.used > self._budget.limit.size // 2
            if (
                shadow.state == "ready"
                and len(self._in_flight) < _MOST_IN_FLIGHT
                and not (is_resting or is_busy)
            ):
                return shadow
            shadow.agreement.count("skipped")
        return None

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._in_flight.add(task := asyncio.create_task(work))
        task.add_done_callback(self._in_flight.discard)

    async def _shadow(self, shadow: Entry, size: int, compare: Compare) -> None:
        call = Call(self._budget)
        call.priority = _AFTER_EVERY_CALLER
        call.allow(shadow.source.manifest.timeout_ms)
        try:
            with call:
                call.hold(size)
                difference = await compare(call.attach(shadow), call)
        except (Overloaded, Unavailable):
            shadow.agreement.count("skipped")
        except OarlockError as error:
            log.debug("The shadow of %s failed. %s", shadow.name, for_the_log(error))
            shadow.agreement.count("failed")
        else:
            shadow.agreement.count("different" if difference.problem else "same", difference.largest)
        if call.run_seconds > _TRIFLING_SECONDS:
            self._rests_until = monotonic() + call.run_seconds * _REST_PER_SECOND_RUN

    async def _compare_tensors(
        self,
        entry: Entry,
        tensors: Tensors,
        reduce: Reduce | None,
        answer: Outputs,
        shadow: Servable,
        call: Call,
    ) -> Difference:
        outputs = await shadow.run(await self._offload.bind(shadow.signature, tensors), call, reduce)
        return await asyncio.to_thread(output_difference, outputs, answer, entry.source.manifest.golden)

    async def _compare_items(
        self,
        entry: Entry,
        servable: Servable,
        items: Sequence[Item],
        options: Options,
        answer: list[bytes],
        shadow: Servable,
        call: Call,
    ) -> Difference:
        if not (shadow.task and servable.task) or (shadow.task.takes, shadow.task.route) != (
            servable.task.takes,
            servable.task.route,
        ):
            raise OarlockError("It has another task.")
        pieces = await shadow.answer(items, options, as_json, call)
        rules = entry.source.manifest.golden
        return await asyncio.to_thread(
            lambda: result_difference(results_in(pieces), results_in(answer), rules)
        )
