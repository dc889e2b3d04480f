"""A timer that many requests share."""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic


class Alarm:
    """One timer, kept at the earliest time that it is asked for."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._at = inf
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None

    def no_later_than(self, when: float) -> None:
        if when < self._at:
            self.cancel()
            self._at = when
            # The loop's clock counts whole milliseconds, so a timer can fire a little early.
            delay = min(max(when - monotonic(), 0) + 0.001, 3600)
            self._timer = asyncio.get_running_loop().call_later(delay, self._fire)

    def cancel(self) -> None:
        self._at = inf
        if self._timer is not None:
            self._timer.cancel()

    def _fire(self) -> None:
        self._at = inf
        self._ring()
