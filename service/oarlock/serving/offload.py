"""A request's heavy work, done away from the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from oarlock.codecs.json_reader import JsonRules, NotQuick, read_json, read_large_json
from oarlock.host.threads import COMPUTING, COPYING, offload
from oarlock.serving.terms import Terms
from oarlock.settings import Settings
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Run, Runs
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Coo, Outputs, Tensor, Tensors, total_bytes
from oarlock.workers.task_pool import TaskPool

Each = TypeVar("Each")
Result = TypeVar("Result")
Infer = Callable[[Run], Awaitable[Outputs]]

_RUNS_AT_ONCE = 32  # For each item, so that a page of many lines does not fill a model's queue.
_MOST_PARTS_AT_ONCE = 16


async def in_lanes(
    work: Callable[[Each], Awaitable[Result]], todo: Sequence[Each], lanes: int
) -> list[Result]:
    """The results in order, from at most `lanes` at a time. The first failure ends the rest."""
    if len(todo) == 1:
        return [await work(todo[0])]
    results: dict[int, Result] = {}
    remaining = enumerate(todo)

    async def lane() -> None:
        for at, each in remaining:
            results[at] = await work(each)

    # No TaskGroup: before Python 3.13, a failure in one leaves its parent task marked as cancelled.
    running = [asyncio.create_task(lane()) for _ in range(min(lanes, len(todo)))]
    try:
        await asyncio.gather(*running)
    finally:
        if unfinished := [task for task in running if task.cancel()]:
            await asyncio.wait(unfinished)
    return [results[at] for at in range(len(todo))]


def _owner(call: Terms) -> str | None:
    """Models take turns at the task workers."""
    return call.account.name if call.account else None


class Offload:
    def __init__(self, settings: Settings, pool: TaskPool) -> None:
        self.tensor_limit = Limit.of_mib(settings.max_tensor_mb, "--max-tensor-mb")
        self.pending_limit = Limit.of_mib(settings.max_pending_mb, "--max-pending-mb")
        self.item_limit = min(self.tensor_limit, self.pending_limit, key=lambda limit: limit.size)
        """On what a task worker decodes for one request."""
        self.max_pages = settings.max_pages
        self.parts_at_once = min(pool.ceiling + 2, _MOST_PARTS_AT_ONCE)
        """Of one model's long requests: enough to keep the task workers and the model busy."""
        self._pool = pool

    async def run(
        self,
        call: Terms,
        function: Callable[..., Result],
        *arguments: Any,
        stage: Literal["prepare", "finish"] | None = None,
    ) -> Result:
        """In a task worker, in the turn of the call's model and within its deadline.

        The function and its arguments must pickle. The result may hold plain data, arrays, and those of
        Oarlock's classes that the front has imported. With `stage`, its time is counted for the model.
        """
        async with call.until_deadline():
            result: Result
            result, [seconds] = await self._pool.run(_owner(call), function, *arguments)
        if stage and call.account and not call.is_probe:
            call.account.stats.observe_task(stage, seconds)
        return result

    async def run_task(
        self, call: Terms, infer: Infer, function: Callable[..., Runs[Result]], *arguments: Any
    ) -> Result:
        """As `run`, for a generator. Each run that it yields goes to `infer`."""
        held = 0

        def hold(size: int, what: str) -> None:
            nonlocal held
            call.hold(max(call.held - held, 0) + size, what)
            held = size

        async def infer_all(runs: list[Run]) -> list[Outputs]:
            hold(sum(total_bytes(run.tensors) for run in runs), "The request")
            outputs = await in_lanes(infer, runs, _RUNS_AT_ONCE)
            hold(sum(map(total_bytes, outputs)), "The reply")
            return outputs

        result: Result
        try:
            async with call.until_deadline():
                result, seconds = await self._pool.run(_owner(call), function, *arguments, infer=infer_all)
        finally:
            hold(0, "The request")
        if call.account and not call.is_probe:
            call.account.stats.observe_task("prepare", sum(seconds[:-1]))
            call.account.stats.observe_task("finish", seconds[-1])
        return result

    async def read_json(self, call: Terms, body: bytes, rules: JsonRules) -> Any:
        try:
            return read_json(body, rules, quick=True)
        except NotQuick:
            pass
        return await self.run(call, read_large_json, np.frombuffer(body, np.uint8), rules, self.tensor_limit)

    async def bind(self, signature: Signature, given: Tensors) -> dict[str, Tensor]:
        kind = COMPUTING if Coo in map(type, given.values()) else COPYING
        return await offload(total_bytes(given), kind, signature.bind, given, self.tensor_limit)
