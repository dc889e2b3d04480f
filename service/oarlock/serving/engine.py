"""The way to a model, for every protocol.

with engine.admit() as call:
    servable = await engine.route(call, name, version)  # Its signature gives the dtypes to decode to.
    reply = await engine.answer(call, Request(tensors))
    ...                                                 # Send the reply inside the block.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, NotFound, Unavailable
from oarlock.serving.batching.packing import detached
from oarlock.serving.call import Call
from oarlock.serving.copies import Copies
from oarlock.serving.inputs import decode, task_for
from oarlock.serving.items import bytes_in, numbered
from oarlock.serving.metrics import Metrics
from oarlock.serving.offload import Offload
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.serving.request import Reply, Request
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Budget
from oarlock.settings import Settings
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Reduce, Run
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Outputs, Tensor, total_bytes
from oarlock.tasks.packed import require_route
from oarlock.tasks.stages import Rendered
from oarlock.tasks.tables.replies import predict
from oarlock.tasks.tables.running import SEARCH


class Engine:
    def __init__(self, settings: Settings, registry: Registry, metrics: Metrics, offload: Offload) -> None:
        self.registry = registry
        self.offload = offload
        self.budget = Budget(offload.pending_limit)
        self.body_limit = Limit.of_mib(settings.max_body_mb, "--max-body-mb")
        self.tensor_limit, self.item_limit = offload.tensor_limit, offload.item_limit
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

    def anticipate(self, call: Call, name: str | None, version: str | None, timeout_ms: float | None) -> None:
        """Set the call's model and deadline before a large body is parsed, for its wait for a task worker."""
        self.attribute(call, name, version)
        call.allow(timeout_ms or (call.entry.source.manifest.timeout_ms if call.entry else inf))

    def refuse_early(self, call: Call, name: str | None, version: str | None = None) -> None:
        """Before a large body is read: raise what `route` would, but lease nothing while it arrives."""
        try:
            entry = self.registry.find(name, version, call.grant)
        except (InvalidInput, NotFound):
            return  # The body may still name another model.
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
        priority: int = 0,
    ) -> Servable:
        """Choose the version, set the deadline, and wait if it loads on demand. It must have `task`."""
        registry, call.priority = self.registry, priority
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
            await self.wait_for_load(call, entry)
            if entry.phase != "ready":  # It has failed or been replaced, and another version may do.
                entry = registry.choose(name, version, call.grant, call.routing_key)
        servable = call.attach(entry)
        if task is not None:
            require_route(servable.task, task, entry.name)
        return servable

    async def wait_for_load(self, call: Call, entry: Entry) -> None:
        call.count_under(entry)
        # The lease keeps the next load from evicting this version before it has answered.
        with entry.lease():
            self.registry.wake(entry)
            async with call.until_deadline():
                await entry.settled.wait()

    async def answer(self, call: Call, request: Request[Rendered]) -> Reply[Rendered]:
        """The call must be routed. It is recorded, shadowed and counted alike, whatever its protocol."""
        assert call.entry is not None
        if request.outputs:
            call.servable.signature.check_outputs(request.outputs)
        outputs: Outputs = {}
        remarks: dict[str, Any] = {}
        rendered: Sequence[Rendered] = ()
        if request.wants == "outputs" and request.render is None:
            if request.items or request.files:
                remarks = await decode(request, call, self.offload)
            outputs = await self._infer(call, request.tensors, request.outputs, request.reduce)
            size = total_bytes(outputs)
        else:
            rendered = await self._run_task(call, request)
            size = sum(map(bytes_in, rendered))
        call.release()
        call.hold(size, "The reply")
        return Reply(call.entry.name, call.entry.version, outputs, remarks, rendered, size)

    async def _infer(
        self, call: Call, given: dict[str, Tensor], wanted: Sequence[str] | None, reduce: Reduce | None = None
    ) -> Outputs:
        entry, servable = call.entry, call.servable
        assert entry is not None
        tensors = await self.offload.bind(servable.signature, given)
        given.clear()
        call.hold(total_bytes(tensors))
        if not call.is_admitted:
            call.check_fair_share()
            servable.check_room()
        call.submitted = monotonic()
        outputs = await servable.run(tensors, call, reduce)
        if not call.is_probe:
            self.copies.of_tensors(entry, servable, tensors, outputs, reduce)
        return detached({name: outputs[name] for name in wanted}, total_bytes(outputs)) if wanted else outputs

    async def _run_task(self, call: Call, request: Request[Rendered]) -> Sequence[Any]:
        servable, render, task = call.servable, request.render, task_for(call, request.items)
        items, options, request.items = request.items, replace(request.options, limit=self.item_limit), ()
        call.check_fair_share()
        call.submitted = monotonic()
        if request.wants == "drawing":
            async with servable.runner(options, call) as runner:
                return [await runner.draw(items[0])]
        assert render is not None
        if request.wants == "results":
            return await self.copies.answering(items, options, render, call)

        async def infer(run: Run) -> Outputs:
            if run.role == SEARCH:
                return await servable.run(await self.offload.bind(servable.signature, run.tensors), call)
            return await self._infer(call, dict(run.tensors), request.outputs)

        # Tables run as one request of tensors, in which a row that may be marked fails no other.
        arguments = task, numbered(items), options, _without_rows(servable.signature, request.outputs), render
        return [await self.offload.run_task(call, infer, predict, *arguments)]


def _without_rows(signature: Signature, wanted: Sequence[str] | None) -> Outputs:
    specs = [signature.outputs[name] for name in wanted or signature.outputs]
    return {
        spec.name: np.empty((0, *(abs(size) for size in (spec.shape or ())[1:])), DTYPES[spec.dtype])
        for spec in specs
    }
