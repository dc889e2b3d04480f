"""The pool of task workers: plain functions, run in processes that start on demand and end when idle."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

from oarlock.errors import WorkerCrashed, error_for
from oarlock.spec.tensors import Tensors
from oarlock.workers.frames import Frame
from oarlock.workers.process import Child, ChildDied
from oarlock.workers.supervised import Allowance, Supervised
from oarlock.workers.values import as_tensors, from_child

log = logging.getLogger(__name__)

Result = TypeVar("Result")

IDLE_SECONDS = 20.0
_LONGEST = Allowance(600, "was killed after ten minutes")
# Work that nobody waits for any more may run on this long, which is cheaper than starting another process.
_ABANDONED_SECONDS = 1
# A model with no worker waits this long before it takes one from a model that has several.
_PATIENCE_SECONDS = 0.5


@dataclass(slots=True, eq=False)
class _Errand:
    owner: Hashable
    payload: Tensors
    reply: asyncio.Future[Frame]
    allowance: Allowance = _LONGEST
    queued_at: float = field(default_factory=monotonic)
    has_crashed: bool = False
    was_displaced: bool = False


class TaskPool:
    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.members: list[_Member] = []
        self._waiting: dict[Hashable, deque[_Errand]] = {}
        """By owner, in the order of their turns."""
        self._starting: set[asyncio.Task[None]] = set()

    async def run(
        self, owner: Hashable, function: Callable[..., Result], *arguments: Any
    ) -> tuple[Result, float]:
        """The function's result, and its seconds. Owners take turns, and cancelling drops the work."""
        reply: asyncio.Future[Frame] = asyncio.get_running_loop().create_future()
        errand = _Errand(owner, as_tensors((function, arguments)), reply)
        self._waiting.setdefault(owner, deque()).append(errand)
        self.hand_out()
        try:
            header, tensors = await reply
        finally:
            errand.payload = {}  # One that was given up keeps its place in the line, but not its memory.
        if "error" in header:
            raise error_for(header["code"], header["error"])
        return from_child(tensors), header["seconds"]

    async def close(self) -> None:
        for line in self._waiting.values():
            for errand in line:
                errand.reply.cancel()
        await asyncio.gather(*self._starting)
        for member in self.members:
            for errand in member.sent:
                errand.reply.cancel()
            member.child.kill()
        await asyncio.gather(*(member.life for member in self.members))

    def hand_out(self) -> None:
        for member in self.members:
            if not member.sent and member.child.connected and (errand := self._next()):
                member.send(errand, {}, [errand.payload])
        waiting = sum(map(len, self._waiting.values()))
        while waiting > len(self._starting) and len(self.members) + len(self._starting) < self.ceiling:
            self._starting.add(asyncio.create_task(self._start()))

    def _next(self) -> _Errand | None:
        """From the owner that has the fewest workers, and among those, whose turn it is."""
        running = self._running()
        while self._waiting:
            owner = min(self._waiting, key=running.__getitem__)
            line = self._waiting.pop(owner)
            while line and line[0].reply.done():
                line.popleft()
            errand = line.popleft() if line else None
            if line:
                self._waiting[owner] = line
            if errand:
                return errand
        return None

    def _running(self) -> Counter[Hashable]:
        return Counter(errand.owner for member in self.members for errand in member.sent)

    async def _start(self) -> None:
        try:
            self.members.append(
                _Member(await Child.start("oarlock.workers.task_child", "a task worker"), self)
            )
        except (ChildDied, OSError) as error:
            if errand := None if self.members else self._next():
                self.retry(errand, str(error) if isinstance(error, ChildDied) else "could not be started")
            await asyncio.sleep(0.05)
        self._starting.discard(asyncio.current_task())
        self.hand_out()

    def retry(self, errand: _Errand, how: str) -> None:
        """Its worker has died. Once may be bad luck."""
        if errand.reply.done():
            return
        if errand.has_crashed and not errand.was_displaced:
            errand.reply.set_exception(WorkerCrashed(f"The task worker {how}, on this request's second try."))
            return
        errand.has_crashed |= not errand.was_displaced
        errand.was_displaced, errand.queued_at = False, monotonic()
        self._waiting.setdefault(errand.owner, deque()).appendleft(errand)

    def should_displace(self, member: "_Member") -> bool:
        """Whether its owner has other workers, while an owner with none has waited too long."""
        running, overdue = self._running(), monotonic() - _PATIENCE_SECONDS
        rivals = [each for each in self.members if each.sent and each.sent[0].owner == member.sent[0].owner]
        return (
            len(rivals) > 1
            and member is max(rivals, key=lambda rival: rival.since)
            and any(
                not running[owner] and any(not e.reply.done() and e.queued_at < overdue for e in line)
                for owner, line in self._waiting.items()
            )
        )


class _Member(Supervised[_Errand]):
    def __init__(self, child: Child, pool: TaskPool) -> None:
        super().__init__(child)
        self.idle_seconds = IDLE_SECONDS
        self._pool = pool
        self._is_dismissed = False

    def answered(self, work: _Errand, frame: Frame) -> None:
        if not work.reply.done():
            work.reply.set_result(frame)
        self._pool.hand_out()

    def still_running(self, work: _Errand, seconds: float) -> None:
        if work.reply.done():
            if seconds > _ABANDONED_SECONDS:
                self._dismiss()
        elif self._pool.should_displace(self):
            work.was_displaced = True
            self._dismiss()

    def rested(self) -> None:
        self._dismiss()

    def _dismiss(self) -> None:
        self._is_dismissed = True
        self.child.kill()

    def ended(self, lost: list[_Errand], how: str) -> None:
        self._pool.members.remove(self)
        for errand in lost:
            if not self._is_dismissed and not errand.reply.done():
                log.warning("A task worker %s.", how)
            self._pool.retry(errand, how)
        self._pool.hand_out()
