"""One admitted request. It ends exactly once: then it is counted, and gives back its lease and its memory."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from math import inf
from time import monotonic
from types import TracebackType
from typing import TYPE_CHECKING

from oarlock.errors import OarlockError, Overloaded, Timeout, Unavailable
from oarlock.serving.grants import EVERYTHING, Grant
from oarlock.serving.metrics import Stats
from oarlock.spec.limits import NO_LIMIT, Limit, in_mib

if TYPE_CHECKING:
    from oarlock.serving.registry.entry import Entry
    from oarlock.serving.servable import Servable


class Budget:
    """The memory of all admitted requests and unsent replies."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self.used = 0

    def exhausted(self, whose: str) -> Overloaded:
        return Overloaded(
            f"{whose} of the {in_mib(self.limit.size)} for pending requests ({self.limit.flag})."
        )


class Call:
    """`Call()` is a probe: a request of the server's own, which runs alone and shows in no metric."""

    __slots__ = (
        "_budget",
        "_leased",
        "_unrouted",
        "deadline",
        "entry",
        "grant",
        "held",
        "is_admitted",
        "is_probe",
        "outcome",
        "priority",
        "queue_seconds",
        "refusal",
        "routing_key",
        "run_seconds",
        "started",
        "submitted",
    )

    def __init__(self, budget: Budget | None = None, unrouted: Stats | None = None) -> None:
        self.started = self.submitted = monotonic()
        """`submitted` is when the inputs had been decoded and checked."""
        self.deadline = inf
        self.priority = 0
        """1 is the highest, and 0 comes after all others."""
        self.grant: Grant = EVERYTHING
        self.refusal: OarlockError | None = None
        """Its key's. It is raised once the call's model is known, so that it is counted there."""
        self.routing_key: bytes | None = None
        self.is_probe = unrouted is None
        self.is_admitted = False
        """It is part of a request that has begun, which must not fail midway for lack of room."""
        self.entry: Entry | None = None
        self.held = 0
        self.queue_seconds = self.run_seconds = 0.0
        self.outcome = "ok"
        self._budget = budget or Budget(NO_LIMIT)
        self._unrouted = unrouted
        self._leased = False

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.release()
        self.hold(0)
        if error is not None:
            unforeseen = "abandoned" if isinstance(error, asyncio.CancelledError) else "internal"
            self.outcome = error.code if isinstance(error, OarlockError) else unforeseen
        if self._unrouted is not None:
            stats = self._unrouted if self.entry is None else self.entry.stats
            stats.count_request(self.outcome, monotonic() - self.started, self.grant.name)

    @contextmanager
    def step(self, entry: "Entry", is_leased: bool = False) -> Iterator["Call"]:
        """A request to one of a pipeline's models, on this one's terms.

        A version that the pipeline has leased for this request takes it even while it drains, or is full.
        """
        with Call(self._budget, self._unrouted) as step:
            step.priority, step.deadline = self.priority, self.deadline
            step.is_admitted = is_leased
            step.attach(entry)
            try:
                yield step
            except Timeout:
                raise self.expired() from None
            finally:
                self.queue_seconds += step.queue_seconds
                self.run_seconds += step.run_seconds

    def count_under(self, entry: "Entry") -> None:
        if self.entry is not None:
            self.entry.pending_bytes -= self.held
        entry.pending_bytes += self.held
        self.entry = entry

    def check_rate(self) -> None:
        if self.refusal is not None:
            raise self.refusal

    def attach(self, entry: "Entry") -> "Servable":
        """Lease a version, or refuse at once if it cannot take the request."""
        self.count_under(entry)
        servable = entry.servable
        if servable is None or not (entry.phase == "ready" or self.is_admitted) or servable.trouble():
            raise Unavailable(entry.why_unavailable())
        if not self.is_admitted:
            servable.check_room()
        entry.lease()
        self._leased = True
        return servable

    def release(self) -> None:
        """The version is free to close, even while a slow client reads its reply."""
        if self._leased and self.entry is not None:
            self._leased = False
            self.entry.release()

    def allow(self, timeout_ms: float) -> None:
        """Counted from its arrival. An earlier deadline stands."""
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
        more, budget = size - self.held, self._budget
        if more > 0 and budget.used + more > budget.limit.size:
            self.check_budget(size, what)
        self.held = size
        budget.used += more
        if self.entry is not None:
            self.entry.pending_bytes += more

    @contextmanager
    def holding(self, size: int, what: str = "The request") -> Iterator[None]:
        """`size` bytes more, within the block."""
        self.hold(self.held + size, what)
        try:
            yield
        finally:
            self.hold(max(self.held - size, 0))

    def check_budget(self, size: int, what: str = "The request") -> None:
        budget = self._budget
        if budget.used - self.held + size > budget.limit.size:
            budget.limit.check(size, what)
            raise budget.exhausted("Other requests hold too much")

    def check_fair_share(self) -> None:
        """A model gets no more of the budget than it leaves free, so a busy one cannot starve the others."""
        entry, budget = self.entry, self._budget
        if entry and self.held < entry.pending_bytes > budget.limit.size - budget.used:
            raise budget.exhausted("This model's requests hold their share")
