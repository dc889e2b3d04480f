"""Reading JSON bodies without holding the event loop: here where that is quick, else in a child."""

import asyncio
from dataclasses import asdict
from functools import reduce
from operator import getitem
from time import monotonic
from typing import Any

import numpy as np

from oarlock.codecs.json_reader import JsonReader, JsonRules, NotQuick
from oarlock.errors import InvalidInput, WorkerCrashed, error_for
from oarlock.limits import Limit
from oarlock.tensors import Array
from oarlock.workers.frames import Frame
from oarlock.workers.process import Child, ChildDied

_IDLE_SECONDS = 20
_GRACE_SECONDS = 0.2
_LONGEST_LINE = 3
_WORTH_SENDING_BYTES = 1 << 20


def _rebuilt(kind: str, array: Array) -> Array | InvalidInput | str:
    if kind == "ndarray":
        return array
    text = str(array.data, "utf-8")
    return text if kind == "str" else InvalidInput(text)


class JsonHelper:
    """The child starts with the first large body, and ends when none has come for a while."""

    def __init__(self, tensor_limit: Limit) -> None:
        self._reader = JsonReader()
        self._limit = tensor_limit
        self._turn = asyncio.Lock()
        self._in_line = 0
        self._busy_until = 0.0
        self._child: Child | None = None
        self._retirement: asyncio.Task[None] | None = None

    async def read(self, body: bytes, rules: JsonRules) -> Any:
        try:
            if len(body) < _WORTH_SENDING_BYTES:
                return self._reader.read(body, rules, quick=True)
            # Where such bodies come faster than one core parses them, the child takes a share.
            started = monotonic()
            if self._in_line >= _LONGEST_LINE or (not self._in_line and started > self._busy_until):
                document = self._reader.read(body, rules, quick=True)
                self._busy_until = 2 * monotonic() - started
                return document
        except NotQuick:
            pass
        self._in_line += 1
        try:
            async with self._turn:
                header, arrays = await self._ask(body, rules)
        finally:
            self._in_line -= 1
        if "error" in header:
            raise error_for(header["code"], header["error"])
        for at, ((*path, last), kind) in enumerate(header["places"]):
            reduce(getitem, path, header["document"])[last] = _rebuilt(kind, arrays[str(at)])
        return header["document"]

    async def close(self) -> None:
        if self._retirement is not None:
            self._retirement.cancel()
        await self._end_child()
        self._turn, self._retirement = asyncio.Lock(), None  # The app may start again, in another loop.

    async def _ask(self, body: bytes, rules: JsonRules) -> Frame:
        if self._retirement is not None:
            self._retirement.cancel()
        try:
            try:
                return await self._ask_once(body, rules)
            except ChildDied:
                return await self._ask_once(body, rules)
        except ChildDied as death:
            raise WorkerCrashed(f"The process that was reading this body {death}, twice.") from None
        finally:
            self._retirement = asyncio.create_task(self._retire())

    async def _ask_once(self, body: bytes, rules: JsonRules) -> Frame:
        self._child = self._child or await Child.start("oarlock.workers.json_child", "the JSON reader")
        header = {"rules": asdict(rules), "limit": asdict(self._limit)}
        asking = asyncio.create_task(self._child.ask(header, {"body": np.frombuffer(body, np.uint8)}))
        try:
            try:
                await asyncio.wait([asking])
            except asyncio.CancelledError:
                # A client that hangs up should not cost the others the start of a new child.
                await asyncio.wait([asking], timeout=_GRACE_SECONDS)
                raise
            return asking.result()
        finally:
            # An answer that is still to come would go to the next caller.
            if asking.cancel() or asking.cancelled() or asking.exception():
                await self._end_child()

    async def _retire(self) -> None:
        await asyncio.sleep(_IDLE_SECONDS)
        await asyncio.shield(self._end_child())

    async def _end_child(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.kill()
            await child.ended()
