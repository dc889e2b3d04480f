"""Lets only as many gRPC messages arrive at once as the memory budget has room for.

A message's size is not known until all of it is here, so each is taken to be as large as one may be.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from oarlock.serving.terms import Budget

_COPIES = 3  # gRPC holds a message's pieces, and copies them twice on the way to Python.
_TURN_SECONDS = 1  # A slow upload then no longer holds up the others.


class Uploads:
    def __init__(self, budget: Budget, largest: int) -> None:
        self._budget, self._reserved = budget, largest * _COPIES
        self._arriving: set[asyncio.Future[None]] = set()
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        self._waiting.append(turn := loop.create_future())
        self._give_turns()
        timer = None
        try:
            await turn
            timer = loop.call_later(_TURN_SECONDS, self._end, turn)
            yield
        finally:
            if timer is not None:
                timer.cancel()
            self._end(turn)

    def _end(self, turn: asyncio.Future[None]) -> None:
        self._arriving.discard(turn)
        self._give_turns()

    def _give_turns(self) -> None:
        room = max((self._budget.limit.size - self._budget.used) // self._reserved, 1)
        while self._waiting and len(self._arriving) < room:
            if not (turn := self._waiting.popleft()).done():
                self._arriving.add(turn)
                turn.set_result(None)
