"""Cancels the handlers of requests whose client has gone or stalled.

ASGI tells of a disconnect only a task that waits for it. A task and a timer for each request would cost
a small model a third of its speed, so one timer looks at those requests that are still there.
"""

import asyncio
from time import monotonic
from typing import Any

from oarlock.api.exchange import Exchange

_LOOK_SECONDS = 0.025
_SLOWEST_UPLOAD_BYTES_A_SECOND = 8 << 10


class Watchdog:
    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._handlers: dict[Exchange, asyncio.Task[Any] | None] = {}
        self._listeners: dict[Exchange, asyncio.Task[None]] = {}
        self._is_looking = False

    def watch(self, exchange: Exchange) -> None:
        self._handlers[exchange] = asyncio.current_task()
        if not self._is_looking:
            self._look_later()

    def forget(self, exchange: Exchange) -> bool:
        """Returns whether the watchdog had cancelled its handler."""
        if self._listeners and (listener := self._listeners.pop(exchange, None)):
            listener.cancel()
        return self._handlers.pop(exchange, None) is None

    def _look_later(self) -> None:
        self._is_looking = True
        asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)

    def _look(self) -> None:
        now = monotonic()
        for exchange in list(self._handlers):
            if self._has_stalled(exchange, now):
                self._cancel(exchange)
            elif (
                exchange.phase != "receiving"
                and exchange not in self._listeners
                and now - exchange.call.started >= _LOOK_SECONDS
            ):
                self._listeners[exchange] = asyncio.create_task(self._listen(exchange))
        self._is_looking = False
        if self._handlers:
            self._look_later()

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
