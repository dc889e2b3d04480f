"""A child that answers what it is sent, watched for death, freezing and overrunning. Every worker is one."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Generic, Protocol, TypeVar

from oarlock.spec.tensors import Tensors
from oarlock.workers.frames import Frame, Header
from oarlock.workers.inbox import Places
from oarlock.workers.process import Child

_LOOK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Allowance:
    seconds: float
    overrun: str
    """How the child ended, if it takes longer: "was killed after ..."."""


class HasAllowance(Protocol):
    @property
    def allowance(self) -> Allowance: ...


Work = TypeVar("Work", bound=HasAllowance)


class Supervised(Generic[Work]):
    """A subclass says what an answer, a long run, a rest and the end mean for its kind of work."""

    idle_seconds: float

    def __init__(self, child: Child) -> None:
        self.child = child
        self.sent: deque[Work] = deque()
        self.since = monotonic()
        """When the first of `sent` began to run, or the last was answered."""
        self._places: dict[int, Places | None] = {}
        self._loop = asyncio.get_running_loop()
        self._look_timer: asyncio.TimerHandle | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        child.on_frame = self._on_frame
        self.life = asyncio.create_task(self._live())

    def answered_by(self, header: Header) -> Work:
        """Unless a subclass knows better, the child answers in order."""
        return self.sent[0]

    def answered(self, work: Work, frame: Frame) -> None:
        raise NotImplementedError

    def still_running(self, work: Work, seconds: float) -> None:
        """Called about ten times a second while the child works."""

    def rested(self) -> None:
        """The child has had nothing to do for `idle_seconds`."""

    def ended(self, lost: list[Work], how: str) -> None:
        """The child was running the first of `lost`, and had not begun the others."""
        raise NotImplementedError

    def send(self, work: Work, header: Header, requests: Sequence[Tensors]) -> None:
        """`requests` are merged into one batch."""
        self._places[id(work)] = self.child.send_merged(header, requests, self._places.values())
        if not self.sent:
            self.since = monotonic()
        self.sent.append(work)
        if self._look_timer is None and not self.life.done():
            self._look_later()

    def seconds_running(self) -> float:
        return monotonic() - self.since if self.sent else 0.0

    def rest_again(self) -> None:
        """Have `rested` called after another `idle_seconds` without work."""
        self._idle_timer = self._loop.call_later(self.idle_seconds, self._look_at_rest)

    def _on_frame(self, frame: Frame) -> None:
        work = self.answered_by(frame[0])
        if work is self.sent[0]:
            self.since = monotonic()
        self.sent.remove(work)
        del self._places[id(work)]
        self.answered(work, frame)

    def _look_later(self) -> None:
        """One timer serves all runs, since a timer for each would cost more than a small run does."""
        left = self.since + self.sent[0].allowance.seconds - monotonic()
        self._look_timer = self._loop.call_later(max(min(_LOOK_SECONDS, left), 0.001), self._look)

    def _look(self) -> None:
        self._look_timer = None
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if not self.sent:
            self.rest_again()
            return
        work, seconds = self.sent[0], self.seconds_running()
        if seconds >= work.allowance.seconds:
            self.child.kill(work.allowance.overrun)
            return
        self.child.kill_if_frozen()
        self._look_later()
        self.still_running(work, seconds)

    def _look_at_rest(self) -> None:
        if self._look_timer is None and not self.sent:
            self.rested()

    async def _live(self) -> None:
        how = await self.child.ended()
        for timer in (self._look_timer, self._idle_timer):
            if timer is not None:
                timer.cancel()
        lost, self.sent = list(self.sent), deque()
        self.ended(lost, how)
