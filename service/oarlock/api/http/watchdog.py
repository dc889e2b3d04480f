"""Cancels the handlers of requests whose client has gone or stalled.

ASGI tells of a disconnect only a task that waits for it. A task and a timer for each request would cost
a small model a third of its speed, so one task looks at those requests that are still there.
"""

import asyncio
from time import monotonic
from typing import Any

from oarlock.api.http.exchange import Exchange
from oarlock.api.http.uvicorn_internals import has_gone

_LOOK_SECONDS = 0.025
_SLOWEST_UPLOAD_BYTES_A_SECOND = 8 << 10


class Watchdog:
    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._handlers: dict[Exchange, asyncio.Task[Any] | None] = {}
        self._listeners: dict[Exchange, asyncio.Task[None]] = {}
        self._looking: asyncio.Task[None] | None = None

    def watch(self, exchange: Exchange) -> None:
        if self._looking is None:
            # A task and not a timer, so that it also ends with its event loop, and the next gets another.
            self._looking = asyncio.create_task(self._keep_looking())
        # Finding the running loop costs a system call.
        self._handlers[exchange] = asyncio.current_task(self._looking.get_loop())

    def forget(self, exchange: Exchange) -> bool:
        """Returns whether the watchdog had cancelled its handler."""
        if self._listeners and (listener := self._listeners.pop(exchange, None)):
            listener.cancel()
        return self._handlers.pop(exchange, None) is None

    async def _keep_looking(self) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                if not self._handlers:
                    return
                self._look()
        finally:
            self._looking = None

    def _look(self) -> None:
        now = monotonic()
        for exchange in list(self._handlers):
            if self._has_stalled(exchange, now):
                self._cancel(exchange)
            elif exchange.phase != "receiving" and now - exchange.call.started >= _LOOK_SECONDS:
                self._check_client(exchange)

    def _check_client(self, exchange: Exchange) -> None:
        """Look for a hang-up with no new task where possible, since tasks slow a busy server."""
        is_gone = has_gone(exchange.receive)
        if is_gone is None and exchange not in self._listeners:
            self._listeners[exchange] = asyncio.create_task(self._listen(exchange))
        elif is_gone and exchange.phase != "done":
            self._cancel(exchange)

    def _has_stalled(self, exchange: Exchange, now: float) -> bool:
        if exchange.phase == "receiving":
            behind = now - exchange.call.started - exchange.received / _SLOWEST_UPLOAD_BYTES_A_SECOND
            return max(behind, now - exchange.moved_at) > self._stall_seconds
        return exchange.phase == "replying" and now - exchange.moved_at > self._stall_seconds

    async def _listen(self, exchange: Exchange) -> None:
        while (await exchange.receive())["type"] != "http.disconnect":
            pass
        if exchange.phase != "done":
            self._cancel(exchange)

    def _cancel(self, exchange: Exchange) -> None:
        if handler := self._handlers.pop(exchange, None):
            handler.cancel()
