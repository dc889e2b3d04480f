"""The way to a model for every protocol and every pipeline step.

with engine.admit() as call:
    call.hold(len(body))
    servable = engine.route(call, name, version)    # its signature gives the dtypes to decode to
    outputs = await engine.infer(call, tensors)
    ...                                           # send the reply inside the block
"""

import asyncio
from collections.abc import Awaitable, Hashable, Sequence

from oarlock.errors import InvalidInput, NotFound
from oarlock.serving.call import Budget, Call
from oarlock.serving.metrics import Metrics
from oarlock.serving.registry.manager import Registry
from oarlock.serving.servable import Servable
from oarlock.settings import Settings
from oarlock.spec.limits import MIB, Limit
from oarlock.spec.tensors import Outputs, Tensor, total_bytes

THREAD_BYTES = 4 * MIB
"""Work on more than this goes to a thread, so that it holds up no other request."""


class Engine:
    def __init__(self, settings: Settings, registry: Registry, metrics: Metrics) -> None:
        self.registry = registry
        self.budget = Budget(Limit.of_mib(settings.max_pending_mb, "--max-pending-mb"))
        self.body_limit = Limit.of_mib(settings.max_body_mb, "--max-body-mb")
        self.tensor_limit = Limit.of_mib(settings.max_tensor_mb, "--max-tensor-mb")
        self._unrouted = metrics.unrouted

    def admit(self) -> Call:
        return Call(self.budget, self._unrouted)

    def refuse_early(self, call: Call, name: str | None, version: str | None = None) -> None:
        """Before a large body is read: raise what `route` would, but lease nothing while it arrives."""
        try:
            entry = self.registry.find(name, version)
        except (InvalidInput, NotFound):
            return  # The body may still say otherwise.
        call.attach(entry)
        call.release()

    def route(self, call: Call, name: str | None, version: str | None = None) -> Servable:
        return call.attach(self.registry.find(name, version))

    async def infer(
        self,
        call: Call,
        given: dict[str, Tensor],
        wanted: Sequence[str] | None = None,
        timeout_ms: float | None = None,
    ) -> Outputs:
        """Check the inputs, queue them, and return the `wanted` outputs, or all. The call must be routed.

        `given` is emptied, so that the unchecked arrays do not wait in the queue beside the checked ones.
        """
        return self.finish(call, await self.start(call, given, wanted, timeout_ms), wanted)

    def start(
        self,
        call: Call,
        given: dict[str, Tensor],
        wanted: Sequence[str] | None,
        timeout_ms: float | None,
        alias: Hashable | None = None,
    ) -> Awaitable[Outputs]:
        """The first half of `infer`, for a caller that cannot spare a coroutine. It must await the result.

        Requests with one `alias` must have arrays of the same names, dtypes and shapes, in the same order.
        """
        entry = call.entry
        assert entry is not None and entry.servable is not None
        servable = entry.servable
        if wanted:
            servable.signature.check_outputs(wanted)
        deadline = call.started + (timeout_ms or entry.source.manifest.timeout_ms) / 1000
        if deadline < call.deadline:
            call.deadline = deadline

        footprint = servable.signature.footprint_if_ready(given, self.tensor_limit, alias)
        if footprint is None:
            return self._bind_and_run(call, servable, given)
        tensors = given.copy()
        given.clear()
        call.submit(footprint.size)
        return servable.run(tensors, call, footprint)

    def finish(self, call: Call, outputs: Outputs, wanted: Sequence[str] | None) -> Outputs:
        call.release()
        if wanted:
            outputs = {name: outputs[name] for name in wanted}
        call.hold(total_bytes(outputs), "The reply")
        return outputs

    async def _bind_and_run(self, call: Call, servable: Servable, given: dict[str, Tensor]) -> Outputs:
        if call.held > THREAD_BYTES or total_bytes(given) > THREAD_BYTES:
            tensors = await asyncio.to_thread(servable.signature.bind, given, self.tensor_limit)
        else:
            tensors = servable.signature.bind(given, self.tensor_limit)
        given.clear()
        call.submit(total_bytes(tensors))
        return await servable.run(tensors, call)
