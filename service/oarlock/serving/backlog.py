"""The long requests of one model: whose part goes next, and who cannot be answered in time.

If all advanced together under overload, all would expire together. So the oldest goes first, much shorter
ones pass between its parts, and one that cannot end in time is refused before any work goes into it.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from math import ceil, prod
from statistics import fmean
from time import monotonic

from oarlock.errors import Overloaded

_SHORTER_BY = 4
_PARTS_REMEMBERED = 32
# The pace is an estimate, so a request far back that only just seems late waits, and is judged again.
_SHARE_BELIEVED = 0.7
# A safety factor on the wait for running parts. Without it, under lasting overload every admitted request
# would end just too late.
_MARGIN = 1.5
_STALLED_SECONDS = 3


@dataclass(slots=True, eq=False)
class Ticket:
    work: float
    """What is left of it, in any unit that all of the model's requests share."""
    deadline: float
    has_begun: bool = False
    running: list[float] = field(default_factory=list)
    """When each of its parts that holds a slot began."""
    waiting: deque[asyncio.Future[float]] = field(default_factory=deque)


class Backlog:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        """How many parts are worked on at once, over all requests."""
        self._tickets: list[Ticket] = []
        self._ended: deque[tuple[float, float]] = deque(maxlen=max(_PARTS_REMEMBERED, 4 * slots))
        """The work of the latest parts, and the busy seconds between each one's end and the end before."""
        self._busy_since = 0.0
        self._short_may_pass = True
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def ticket(self, work: float, deadline: float) -> Iterator[Ticket]:
        """A request's place in the line."""
        if not self._tickets:
            self._busy_since = monotonic()
        self._tickets.append(ticket := Ticket(work, deadline))
        try:
            yield ticket
        finally:
            self._tickets.remove(ticket)

    @asynccontextmanager
    async def turn(self, ticket: Ticket, work: float) -> AsyncIterator[None]:
        """A slot for one part of the request. Raises `Overloaded` only before its first."""
        granted: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        ticket.waiting.append(granted)
        self._hand_out()
        try:
            await granted
            yield
            now = monotonic()
            self._ended.append((work, now - self._busy_since))
            self._busy_since = now
        finally:
            ticket.work -= work
            if not granted.cancelled() and granted.exception() is None:
                ticket.running.remove(granted.result())
                # Later, so that this request's next part is in line before the slot is given away.
                asyncio.get_running_loop().call_soon(self._hand_out)

    def _hand_out(self) -> None:
        short = self._refuse_the_late()
        while waiting := self._may_begin():
            passing = (ticket for ticket in waiting if ticket in short and self._short_may_pass)
            chosen = next(passing, waiting[0])
            if not (granted := chosen.waiting.popleft()).done():
                granted.set_result(now := monotonic())
                chosen.running.append(now)
                chosen.has_begun, self._short_may_pass = True, chosen is waiting[0]
        if self._timer is None and any(ticket.waiting for ticket in self._tickets):
            self._timer = asyncio.get_running_loop().call_later(_STALLED_SECONDS / 3, self._look_again)

    def _look_again(self) -> None:
        self._timer = None
        self._hand_out()

    def _may_begin(self) -> list[Ticket]:
        """Where slow parts have held every slot for a while, another request gets one slot more."""
        waiting = [ticket for ticket in self._tickets if ticket.waiting]
        running = [began for ticket in self._tickets for began in ticket.running]
        if len(running) < self.slots:
            return waiting
        patience = max(_STALLED_SECONDS, 2 * self.slots * prod(self._estimates()))
        is_stalled = len(running) == self.slots and max(running) < monotonic() - patience
        return [ticket for ticket in waiting if is_stalled and not ticket.running]

    def _refuse_the_late(self) -> set[Ticket]:
        """Returns the requests that are much shorter than an older one. They get every other slot."""
        now, (pace, part) = monotonic(), self._estimates()
        ages = [now - began for ticket in self._tickets for began in ticket.running]
        # The running parts have shared the machine since they began, so that much of their work is done.
        seconds_done = min(fmean(ages or [0]), len(ages) * part * pace * _SHARE_BELIEVED)
        short: set[Ticket] = set()
        longest = work_ahead = short_work_ahead = 0.0
        for ticket in self._tickets:
            is_short = ticket.work * _SHORTER_BY <= longest
            ahead = min(2 * short_work_ahead + ticket.work, work_ahead) if is_short else work_ahead
            hopeful = (ahead + ticket.work) * _SHARE_BELIEVED
            careful = min(ahead, self.slots * part) * _MARGIN + ticket.work
            seconds = max(hopeful * pace, careful * pace - seconds_done)
            # The first in line is never refused: the estimate may be wrong, and only work can correct it.
            if ahead and not ticket.has_begun and now + seconds > ticket.deadline:
                _refuse(ticket, ahead * pace)
                continue
            # A request that will time out delays the others only until its deadline.
            work = min(ticket.work, max(ticket.deadline - now, 0) / pace) if pace else ticket.work
            if is_short:
                short.add(ticket)
                short_work_ahead += work
            longest, work_ahead = max(longest, ticket.work), work_ahead + work
        return short

    def _estimates(self) -> tuple[float, float]:
        """The seconds for a unit of work, and the work of a part. Both are 0 until they are known."""
        known = list(self._ended)[self.slots :]  # The first parts wait for workers to start.
        if len(known) < self.slots:
            return 0, 0
        work = sum(work for work, _ in known)
        return sum(seconds for _, seconds in known) / work, work / len(known)


def _refuse(ticket: Ticket, wait_seconds: float) -> None:
    while ticket.waiting:
        if not (granted := ticket.waiting.popleft()).done():
            error = Overloaded(
                f"The model has about {wait_seconds:.2g} s of earlier requests to finish, "
                "and could not answer this one in its time (timeout_ms)."
            )
            error.retry_seconds = max(ceil(wait_seconds), 1)
            granted.set_exception(error)
