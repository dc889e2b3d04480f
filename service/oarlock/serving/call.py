"""One admitted request. It ends exactly once: then it is counted, and gives back its lease and its memory."""

import asyncio
from time import monotonic
from types import TracebackType

from oarlock.errors import OarlockError, Overloaded, Unavailable
from oarlock.serving.metrics import Stats
from oarlock.serving.registry.entry import Entry
from oarlock.serving.servable import Servable
from oarlock.serving.ticket import Ticket
from oarlock.spec.limits import Limit, in_mib


class Budget:
    """The memory of all admitted requests and unsent replies."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self.used = 0

    def exhausted(self, whose: str) -> Overloaded:
        return Overloaded(
            f"{whose} of the {in_mib(self.limit.size)} for pending requests ({self.limit.flag})."
        )


class Call(Ticket):
    __slots__ = ("_budget", "_leased", "_unrouted", "entry", "held", "outcome")

    def __init__(self, budget: Budget, unrouted: Stats) -> None:
        Ticket.__init__(self)
        self.entry: Entry | None = None
        self.outcome = "ok"
        self._budget = budget
        self._unrouted = unrouted
        self.held = 0
        self._leased = False

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._leased:
            self.release()
        self._budget.used -= self.held
        if self.entry is None:
            stats = self._unrouted
        else:
            self.entry.pending_bytes -= self.held
            stats = self.entry.stats
        self.held = 0
        seconds = monotonic() - self.started
        stats.request_seconds.observe(seconds)
        if error is not None:
            self.withdraw()
            unforeseen = "abandoned" if isinstance(error, asyncio.CancelledError) else "internal"
            self.outcome = error.code if isinstance(error, OarlockError) else unforeseen
            stats.failed_seconds += seconds
        stats.outcomes[self.outcome] = stats.outcomes.get(self.outcome, 0) + 1

    def is_alone(self) -> bool:
        return self.held == self._budget.used

    def attach(self, entry: Entry) -> Servable:
        """Lease a version, or refuse at once if it cannot take the request."""
        if self.entry is not None:
            self.entry.pending_bytes -= self.held
        entry.pending_bytes += self.held
        self.entry = entry
        servable = entry.servable
        if servable is None or entry.phase != "ready" or servable.trouble():
            raise Unavailable(entry.why_unavailable())
        servable.check_room()
        entry.lease()
        self._leased = True
        return servable

    def release(self) -> None:
        """The version is free to close, even while a slow client reads its reply."""
        if self._leased and self.entry is not None:
            self._leased = False
            self.entry.release()

    def hold(self, size: int, what: str = "The request") -> None:
        """From now on, this request takes `size` bytes of the server's memory."""
        more, budget = size - self.held, self._budget
        if more > 0 and budget.used + more > budget.limit.size:
            self.check_budget(size, what)
        self.held = size
        budget.used += more
        if self.entry is not None:
            self.entry.pending_bytes += more

    def submit(self, size: int) -> None:
        """Its checked tensors, of `size` bytes, are about to be queued."""
        self.hold(size)
        self.check_fair_share()
        self.submitted = monotonic()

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
