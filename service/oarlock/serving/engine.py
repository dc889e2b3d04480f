"""The way to a model, for every protocol.

with engine.admit() as call:
    call.hold(len(body))
    servable = await engine.route(call, name, version)  # its signature gives the dtypes to decode to
    outputs = await engine.infer(call, tensors)         # or `answer`, for a task's items
    ...                                                 # send the reply inside the block
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, NotFound, Unavailable
from oarlock.serving.batching.packing import detached
from oarlock.serving.call import Call
from oarlock.serving.copies import Copies
from oarlock.serving.grants import Grant
from oarlock.serving.items import numbered
from oarlock.serving.metrics import Metrics
from oarlock.serving.offload import Offload
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Budget
from oarlock.settings import Settings
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Reduce, Run
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Outputs, Tensor, Tensors, total_bytes
from oarlock.tasks import stages
from oarlock.tasks.items import Item, Options
from oarlock.tasks.packed import PackedTask, require_kind, require_route
from oarlock.tasks.stages import Render, Rendered
from oarlock.tasks.tables.replies import RenderRows, predict
from oarlock.tasks.tables.running import SEARCH


class Engine:
    def __init__(self, settings: Settings, registry: Registry, metrics: Metrics, offload: Offload) -> None:
        self.registry = registry
        self.offload = offload
        self.budget = Budget(Limit.of_mib(settings.max_pending_mb, "--max-pending-mb"))
        self.body_limit = Limit.of_mib(settings.max_body_mb, "--max-body-mb")
        self.tensor_limit = offload.tensor_limit
        self.item_limit = min(self.tensor_limit, self.budget.limit, key=lambda limit: limit.size)
        """On what a task worker decodes for one request."""
        self.copies = Copies(settings, registry, offload, self.budget)
        self._unrouted = metrics.unrouted

    def admit(self) -> Call:
        return Call(self.budget, self._unrouted)

    def attribute(
        self, call: Call, name: str | None, version: str | None = None, task: str | None = None
    ) -> None:
        """Count the call under the model that it seems to be for, should it fail before it is routed."""
        for each in dict.fromkeys([version, None]):
            with suppress(InvalidInput, NotFound, Unavailable):
                if name is None and task is not None:
                    name = self.registry.only_model_for(task, call.grant)
                call.count_under(self.registry.find(name, each, call.grant))
                return

    def expect(self, call: Call, name: str, version: str | None = None) -> None:
        """For a protocol that names the model before the body: raise what needs no body to be known."""
        self.attribute(call, name, version)
        call.check_rate()
        self.registry.find(name, version, call.grant)

    def refuse_early(self, call: Call, name: str | None, version: str | None = None) -> None:
        """Before a large body is read: raise what `route` would, but lease nothing while it arrives."""
        try:
            entry = self.registry.find(name, version, call.grant)
        except (InvalidInput, NotFound):
            return  # The body may still say otherwise.
        if entry.is_awaited or (version is None and self.registry.routing_of(entry.name).traffic):
            call.count_under(entry)
        else:
            call.attach(entry)
            call.release()

    async def route(
        self,
        call: Call,
        name: str | None,
        version: str | None = None,
        timeout_ms: float | None = None,
        task: str | None = None,
    ) -> Servable:
        """Choose the version, set the deadline, and wait if it loads on demand. It must have `task`."""
        registry = self.registry
        if call.refusal:
            self.attribute(call, name, version, task)
            call.check_rate()
        if name is None and task is not None:
            name = registry.only_model_for(task, call.grant)
        try:
            entry = registry.choose(name, version, call.grant, call.routing_key)
        except NotFound:
            self.attribute(call, name)
            raise
        call.allow(timeout_ms or entry.source.manifest.timeout_ms)
        while entry.is_awaited:
            await self._load(call, entry)
            if entry.phase != "ready":  # It has failed or been replaced, and another version may do.
                entry = registry.choose(name, version, call.grant, call.routing_key)
        servable = call.attach(entry)
        if task is not None:
            require_route(servable.task, task, entry.name)
        return servable

    async def loaded(self, name: str, version: str | None, grant: Grant) -> tuple[Entry, Servable]:
        """For a question about a version that only its load can answer."""
        while (entry := self.registry.find(name, version, grant)).is_awaited:
            with Call() as call:
                call.allow(entry.source.manifest.timeout_ms)
                await self._load(call, entry)
        if entry.servable is None or entry.phase != "ready":
            raise Unavailable(entry.why_unavailable())
        return entry, entry.servable

    async def _load(self, call: Call, entry: Entry) -> None:
        call.count_under(entry)
        with entry.leased():  # Or the next model to load could evict this one before it has answered.
            self.registry.wake(entry)
            async with call.until_deadline():
                await entry.settled.wait()

    async def infer(
        self,
        call: Call,
        given: dict[str, Tensor],
        wanted: Sequence[str] | None = None,
        reduce: Reduce | None = None,
    ) -> Outputs:
        """Check the inputs, queue them, and return the `wanted` outputs, or all. The call must be routed.

        `given` is emptied, so that the unchecked arrays do not wait in the queue beside the checked ones.
        """
        entry, servable = _routed(call)
        if wanted:
            servable.signature.check_outputs(wanted)
        tensors = await self.offload.bind(servable.signature, given)
        given.clear()
        call.hold(total_bytes(tensors))
        if not call.is_admitted:
            call.check_fair_share()
            servable.check_room()
        call.submitted = monotonic()
        outputs = await servable.run(tensors, call, reduce)
        call.release()
        if not call.is_probe:
            self.copies.of_tensors(entry, servable, tensors, outputs, reduce)
        if wanted:
            outputs = detached({name: outputs[name] for name in wanted}, total_bytes(outputs))
        call.hold(total_bytes(outputs), "The reply")
        return outputs

    async def tensors_of(
        self, call: Call, items: Sequence[Item], options: Options
    ) -> tuple[Tensors, dict[str, Any]]:
        """Items as the inputs of one request, for `infer`, and the task's remarks on them."""
        task, options = self._task_for(call, items, options)
        return await self.offload.run(call, stages.join, task, numbered(items), options, stage="prepare")

    async def infer_rows(
        self,
        call: Call,
        tables: Sequence[Item],
        options: Options,
        wanted: Sequence[str] | None,
        render: RenderRows[Rendered],
    ) -> Rendered:
        """As `tensors_of` and `infer` together, but a row that may be marked fails no other."""
        task, options = self._task_for(call, tables, options)
        entry, servable = _routed(call)
        if wanted:
            servable.signature.check_outputs(wanted)

        async def infer(run: Run) -> Outputs:
            if run.role == SEARCH:
                return await servable.run(await self.offload.bind(servable.signature, run.tensors), call)
            return await self.infer(call, dict(run.tensors), wanted)

        no_rows = _without_rows(servable.signature, wanted)
        with entry.leased():  # `infer` ends the call's own lease, and the task may have to start again.
            return await self.offload.run_task(
                call, infer, predict, task, numbered(tables), options, no_rows, render
            )

    async def answer(
        self, call: Call, items: Sequence[Item], options: Options, render: Render[Rendered]
    ) -> list[Rendered]:
        """Take items through the task of the routed model. `render` gets each item's or page's results."""
        entry, servable = _routed(call)
        _, options = self._task_for(call, items, options)
        call.check_fair_share()
        call.submitted = monotonic()
        rendered = await self.copies.answering(entry, servable, items, options, render, call)
        call.release()
        return rendered

    async def draw(self, call: Call, item: Item, options: Options) -> bytes:
        _, options = self._task_for(call, [item], options)
        call.submitted = monotonic()
        async with _routed(call)[1].runner(options, call) as runner:
            picture = await runner.draw(item)
        call.release()
        call.hold(len(picture), "The reply")
        return picture

    def _task_for(self, call: Call, items: Sequence[Item], options: Options) -> tuple[PackedTask, Options]:
        entry, servable = _routed(call)
        if not items:
            raise InvalidInput("The input is an empty list; send at least one item.")
        return require_kind(servable.task, items[0].kind, entry.name), replace(options, limit=self.item_limit)


def _routed(call: Call) -> tuple[Entry, Servable]:
    assert call.entry is not None and call.entry.servable is not None
    return call.entry, call.entry.servable


def _without_rows(signature: Signature, wanted: Sequence[str] | None) -> Outputs:
    specs = [signature.outputs[name] for name in wanted or signature.outputs]
    return {
        spec.name: np.empty((0, *(abs(size) for size in (spec.shape or ())[1:])), DTYPES[spec.dtype])
        for spec in specs
    }
