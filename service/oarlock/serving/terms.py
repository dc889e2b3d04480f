"""The terms on which a model works for a request: its deadline, its priority, and the memory it holds."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from math import inf
from time import monotonic
from typing import Any, Protocol

from oarlock.errors import Overloaded, Timeout
from oarlock.serving.metrics import Stats
from oarlock.spec.limits import NO_LIMIT, Limit, in_mib


class Budget:
    """The memory of all admitted requests and unsent replies."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self.used = 0

    def hold_until(self, task: asyncio.Task[Any], size: int) -> None:
        """Count `size` bytes until the task ends, for memory that outlives its request."""

        def give_back(_: object) -> None:
            self.used -= size

        self.used += size
        task.add_done_callback(give_back)

    def exhausted(self, whose: str) -> Overloaded:
        return Overloaded(
            f"{whose} of the {in_mib(self.limit.size)} for pending requests ({self.limit.flag})."
        )


class Account(Protocol):
    """The version that a request is counted under."""

    pending_bytes: int

    @property
    def name(self) -> str: ...

    @property
    def stats(self) -> Stats: ...


class Terms:
    """With no arguments they are a probe's: the server's own request, which runs alone and is not counted."""

    __slots__ = (
        "account",
        "budget",
        "deadline",
        "held",
        "is_probe",
        "priority",
        "queue_seconds",
        "run_seconds",
        "started",
        "unrouted",
    )

    def __init__(self, budget: Budget | None = None, unrouted: Stats | None = None) -> None:
        self.started = monotonic()
        self.deadline = inf
        self.priority = 0
        """1 is the highest, and 0 comes after all others."""
        self.budget = budget or Budget(NO_LIMIT)
        self.unrouted = unrouted
        """Where it is counted while it has no `account`."""
        self.account: Account | None = None
        self.is_probe = unrouted is None
        self.held = 0
        self.queue_seconds = self.run_seconds = 0.0

    def allow(self, timeout_ms: float) -> None:
        """Set the deadline, counted from the request's arrival. An earlier deadline stands."""
        self.deadline = min(self.deadline, self.started + timeout_ms / 1000)

    def expired(self) -> Timeout:
        allowed = (self.deadline - self.started) * 1000
        return Timeout(f"The request was not answered within its {allowed:.6g} ms (timeout_ms).")

    @asynccontextmanager
    async def until_deadline(self) -> AsyncIterator[None]:
        left = self.deadline - monotonic()
        if left <= 0:
            raise self.expired()
        try:
            async with asyncio.timeout(min(left, 1e9)):
                yield
        except TimeoutError:
            raise self.expired() from None

    def hold(self, size: int, what: str = "The request") -> None:
        """From now on, this request takes `size` bytes of the server's memory."""
        more, budget = size - self.held, self.budget
        if more > 0 and budget.used + more > budget.limit.size:
            self.check_budget(size, what)
        self.held = size
        budget.used += more
        if self.account is not None:
            self.account.pending_bytes += more

    @contextmanager
    def holding(self, size: int, what: str = "The request") -> Iterator[None]:
        """`size` bytes more, within the block."""
        self.hold(self.held + size, what)
        try:
            yield
        finally:
            self.hold(max(self.held - size, 0))

    def check_budget(self, size: int, what: str = "The request") -> None:
        budget = self.budget
        if budget.used - self.held + size > budget.limit.size:
            budget.limit.check(size, what)
            raise budget.exhausted("Other requests hold too much")

    def check_fair_share(self) -> None:
        """A model gets no more of the budget than it leaves free, so a busy one cannot starve the others."""
        account, budget = self.account, self.budget
        if account and self.held < account.pending_bytes > budget.limit.size - budget.used:
            raise budget.exhausted("This model's requests hold their share")
