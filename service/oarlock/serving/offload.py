"""A request's heavy work, done away from the event loop."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np

from oarlock.codecs.json_reader import JsonRules, NotQuick, read_json, read_large_json
from oarlock.serving.call import Call
from oarlock.settings import Settings
from oarlock.spec.limits import MIB, Limit
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensor, Tensors, total_bytes
from oarlock.workers.task_pool import TaskPool

Result = TypeVar("Result")

THREAD_BYTES = 4 * MIB
"""NumPy's work on more than this goes to a thread, so that it holds up no other request."""


class Offload:
    def __init__(self, settings: Settings, pool: TaskPool) -> None:
        self.tensor_limit = Limit.of_mib(settings.max_tensor_mb, "--max-tensor-mb")
        self._pool = pool

    @property
    def width(self) -> int:
        """How many pieces of work can run at once."""
        return self._pool.ceiling

    async def run(
        self,
        call: Call,
        function: Callable[..., Result],
        *arguments: Any,
        stage: Literal["prepare", "finish"] | None = None,
    ) -> Result:
        """In a task worker, in the turn of the call's model and within its deadline.

        The function and its arguments must pickle. The result may hold plain data, arrays, and those of
        Oarlock's classes that the front has imported. With `stage`, its time is counted for the model.
        """
        async with call.until_deadline():
            result, seconds = await self._pool.run(call.entry and call.entry.name, function, *arguments)
        if stage and call.entry and not call.is_probe:
            call.entry.stats.observe_task(stage, seconds)
        return result

    async def read_json(self, call: Call, body: bytes, rules: JsonRules) -> Any:
        try:
            return read_json(body, rules, quick=True)
        except NotQuick:
            pass
        return await self.run(call, read_large_json, np.frombuffer(body, np.uint8), rules, self.tensor_limit)

    async def bind(self, signature: Signature, given: Tensors) -> dict[str, Tensor]:
        if total_bytes(given) > THREAD_BYTES // 4:
            return await asyncio.to_thread(signature.bind, given, self.tensor_limit)
        return signature.bind(given, self.tensor_limit)
