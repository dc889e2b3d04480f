"""The pool of task workers: processes that start on demand, run functions, and end when idle.

A function may be a generator that yields model runs. It then stays in one worker, which does other work
while the front has the runs made. If that worker dies or is held up, the function starts again in another.
"""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from math import inf
from time import monotonic
from typing import Any
from weakref import WeakSet

import numpy as np

from oarlock.errors import InvalidInput, ModelError, TooLarge, WorkerCrashed, error_for
from oarlock.host.memory import own_bytes
from oarlock.spec.limits import NO_LIMIT, Limit, in_mib
from oarlock.spec.runs import KeptFile, Run
from oarlock.spec.tensors import Outputs, Tensors, total_bytes
from oarlock.workers.frames import Frame
from oarlock.workers.process import Child, ChildDied
from oarlock.workers.supervised import Allowance, Supervised
from oarlock.workers.values import as_tensors, from_child

log = logging.getLogger(__name__)

InferAll = Callable[[list[Run]], Awaitable[list[Outputs]]]

IDLE_SECONDS = 20.0
# Work that nobody waits for any more may run on this long, which is cheaper than starting another process.
_ABANDONED_SECONDS = 1
# A model with no worker waits this long before it takes one from a model that has several.
_PATIENCE_SECONDS = 0.5
# When every worker has been on one step this long, a spare one starts, so that the other requests go on.
# The pool has one worker more than one model's long requests can occupy.
_HELD_UP_SECONDS, _MOST_SPARES = 1, 3
_LEAST_SECONDS_BEFORE_MOVING = 0.25
_BYTES_PER_BYTE_GIVEN = 64  # As Python lists, JSON takes dozens of times its size.
# No timeout here: the pool kills an overlong step itself, since that must be refused and not retried.
_NEVER = Allowance(inf, "")
_numbers = count()


class _StartAgain(Exception):
    """The worker that holds the generator has ended, or is held up."""


@dataclass(slots=True, eq=False)
class _Work:
    """One call of a function, from its first step to its last."""

    owner: Hashable
    pauses: bool
    number: int = field(default_factory=_numbers.__next__)
    began: float = field(default_factory=monotonic)
    seconds: list[float] = field(default_factory=list)
    worker: "_Worker | None" = None
    """The one that holds its generator."""
    has_crashed: bool = False
    was_restarted: bool = False

    def leave_worker(self) -> None:
        if self.worker is not None:
            self.worker.drop(self)
        self.worker = None


@dataclass(slots=True, eq=False)
class _Step:
    work: _Work
    payload: Tensors
    files: list[KeptFile]
    reply: asyncio.Future[Frame]
    allowance: Allowance = _NEVER
    queued_at: float = field(default_factory=monotonic)
    bytes_before: int | None = None


class _Lines(dict[Hashable, deque[_Step]]):
    """Waiting steps, by owner."""

    def add(self, step: _Step, goes_first: bool = False) -> None:
        line = self.setdefault(step.work.owner, deque())
        line.insert(0 if goes_first else len(line), step)

    def take(self, owner: Hashable) -> _Step:
        step = self[owner].popleft()
        if not self[owner]:
            del self[owner]
        return step

    def live(self) -> list[_Step]:
        return [step for line in self.values() for step in line if not step.reply.done()]


class TaskPool:
    def __init__(self, ceiling: int, most_seconds: float = inf, memory_limit: Limit = NO_LIMIT) -> None:
        """Work is refused past `most_seconds` in all, or past `memory_limit` in a step with a small input."""
        self.ceiling, self.most_seconds, self.memory_limit = ceiling, most_seconds, memory_limit
        self.workers: list[_Worker] = []
        self._unbegun = _Lines()
        self._last_turns: Counter[Hashable] = Counter()
        self._starting: set[asyncio.Task[None]] = set()

    async def run(
        self, owner: Hashable, function: Callable[..., Any], *arguments: Any, infer: InferAll | None = None
    ) -> tuple[Any, list[float]]:
        """The function's result, and the seconds of each step. A generator needs `infer` for its runs.

        Owners take turns, and cancelling drops the work.
        """
        work = _Work(owner, pauses=infer is not None)
        while True:
            try:
                is_done, value = await self._step(work, (function, arguments))
                while not is_done:
                    assert infer is not None
                    value = await _outputs_or_fault(infer, value)
                    is_done, value = await self._step(work, value)
                return value, work.seconds
            except _StartAgain:
                work.seconds.clear()
                work.was_restarted = True
            finally:
                work.leave_worker()

    async def _step(self, work: _Work, given: object) -> tuple[bool, Any]:
        if work.worker is not None and not work.worker.child.connected:
            raise _StartAgain
        files: list[KeptFile] = []
        step = _Step(work, as_tensors(given, files), files, asyncio.get_running_loop().create_future())
        if work.worker is not None:
            work.worker.waiting.add(step)
        else:
            self._unbegun.add(step, goes_first=work.has_crashed)
        self.hand_out()
        try:
            header, tensors = await step.reply
        finally:
            step.payload, step.files = {}, []  # An abandoned step stays in its line, without its arguments.
            del step  # An error's traceback holds this frame, and the step holds the error.
        if "error" in header:
            raise error_for(header["code"], header["error"])
        work.seconds.append(header["seconds"])
        return header["done"], from_child(tensors)

    async def close(self) -> None:
        for step in self._unbegun.live():
            step.reply.cancel()
        await asyncio.gather(*self._starting)
        for worker in self.workers:
            for step in (*worker.sent, *worker.waiting.live()):
                step.reply.cancel()
            worker.child.kill()
        await asyncio.gather(*(worker.life for worker in self.workers))

    def hand_out(self) -> None:
        for worker in sorted(self.idle_workers(), key=lambda worker: len(worker.paused)):
            if step := self._next(
                worker.waiting, {work.owner for work in worker.paused if work.was_restarted}
            ):
                worker.begin(step)
        waiting, most = sum(map(len, self._unbegun.values())), self._most_workers()
        while waiting > len(self._starting) and len(self.workers) + len(self._starting) < most:
            self._starting.add(asyncio.create_task(self._start()))

    def idle_workers(self) -> list["_Worker"]:
        return [worker for worker in self.workers if not worker.sent and worker.child.connected]

    def _most_workers(self) -> int:
        if self.workers and all(worker.seconds_running() > _HELD_UP_SECONDS for worker in self.workers):
            return min(max(self.ceiling, len(self.workers) + 1), self.ceiling + _MOST_SPARES)
        return self.ceiling

    def _next(self, own: _Lines, kept_for: set[Hashable]) -> _Step | None:
        """The next step: of the owner with the fewest workers, or whose turn it is.

        Work already begun goes first.

        A worker that is `kept_for` some owners begins nothing for another that has a worker. Or work
        that has had to start again could lose each new worker to the same slow owner.
        """
        running = self._running()
        barred = running.keys() - kept_for if kept_for else ()
        while owners := [*own, *(owner for owner in self._unbegun if owner not in barred)]:
            owner = min(owners, key=lambda each: (running[each], self._last_turns[each]))
            step = (own if owner in own else self._unbegun).take(owner)
            if not step.reply.done():
                self._last_turns[owner] = next(_numbers)
                return step
        return None

    def _running(self) -> Counter[Hashable]:
        return Counter(step.work.owner for worker in self.workers for step in worker.sent)

    async def _start(self) -> None:
        try:
            child = await Child.start("oarlock.workers.task_child", "a task worker")
            self.workers.append(_Worker(child, self))
        except (ChildDied, OSError) as error:
            if step := None if self.workers else self._next(_Lines(), set()):
                _crashed(step, str(error) if isinstance(error, ChildDied) else "could not be started")
            await asyncio.sleep(0.05)
        self._starting.discard(asyncio.current_task())
        self.hand_out()

    def should_displace(self, worker: "_Worker") -> bool:
        """Whether its owner has other workers, while an owner with none has waited too long."""
        running, overdue = self._running(), monotonic() - _PATIENCE_SECONDS
        owner = worker.sent[0].work.owner
        rivals = [each for each in self.workers if each.sent and each.sent[0].work.owner == owner]
        return (
            len(rivals) > 1
            and worker is max(rivals, key=lambda rival: rival.since)
            and any(not running[s.work.owner] and s.queued_at < overdue for s in self._unbegun.live())
        )


async def _outputs_or_fault(infer: InferAll, runs: list[Run]) -> list[Outputs] | tuple[str, str]:
    try:
        return await infer(runs)
    except (InvalidInput, ModelError) as error:
        return error.code, str(error)


def _fail(step: _Step, error: Exception) -> None:
    if not step.reply.done():
        step.reply.set_exception(error)


def _crashed(step: _Step, how: str) -> None:
    """Work is retried after one crash, and refused after the second."""
    second = WorkerCrashed(f"The task worker {how}, on this request's second try.")
    _fail(step, second if step.work.has_crashed else _StartAgain())
    step.work.has_crashed = True


class _Worker(Supervised[_Step]):
    def __init__(self, child: Child, pool: TaskPool) -> None:
        super().__init__(child)
        self.idle_seconds = IDLE_SECONDS
        self.paused: set[_Work] = set()
        """The work whose generators it holds."""
        self.waiting = _Lines()
        """Their next steps."""
        self._dropped: list[int] = []
        self._files: WeakSet[KeptFile] = WeakSet()
        self._pool = pool
        self._is_dismissed = False

    def begin(self, step: _Step) -> None:
        work = step.work
        header = {"work": work.number, "pauses": work.pauses, "resumes": work.worker is self}
        new = {
            file.name: np.frombuffer(file.data, np.uint8) for file in step.files if file not in self._files
        }
        self._files.update(step.files)
        step.payload = {**step.payload, **new}
        lists = {"dropped": self._dropped, "files": [file.name for file in self._files]}
        self.send(step, header | lists, [step.payload])
        self._dropped = []
        if work.pauses:
            work.worker = self
            self.paused.add(work)

    def drop(self, work: _Work) -> None:
        """Forget a generator. The child is told with its next step."""
        self.paused.discard(work)
        self._dropped.append(work.number)

    def answered(self, work: _Step, frame: Frame) -> None:
        if not work.reply.done():
            work.reply.set_result(frame)
        self._pool.hand_out()

    def still_running(self, work: _Step, seconds: float) -> None:
        if work.reply.done():
            if seconds > _ABANDONED_SECONDS:
                self._dismiss()
        elif excess := self._excess(work, seconds):
            _fail(work, TooLarge(f"Working on this input takes more than {excess}."))
            self._dismiss()
        elif self._pool.should_displace(self):
            self._dismiss()
        if seconds > _HELD_UP_SECONDS or self._pool.idle_workers():
            self._move_the_waiting()
            self._pool.hand_out()

    def _excess(self, step: _Step, seconds: float) -> str | None:
        """The bound that the step has passed, if any."""
        most_seconds, memory = self._pool.most_seconds, self._pool.memory_limit
        if sum(step.work.seconds) + seconds > most_seconds:
            return f"{most_seconds:g} s (--max-item-seconds)"
        size = own_bytes(self.child.pid)
        step.bytes_before = step.bytes_before or size
        allowed = memory.size + _BYTES_PER_BYTE_GIVEN * total_bytes(step.payload)
        return f"{in_mib(allowed)} ({memory.flag})" if size - step.bytes_before > allowed else None

    def _move_the_waiting(self) -> None:
        """Restart work that waits for a stuck worker, once the wait is as long as its work so far."""
        for step in self.waiting.live():
            if monotonic() - step.queued_at > max(
                step.queued_at - step.work.began, _LEAST_SECONDS_BEFORE_MOVING
            ):
                _fail(step, _StartAgain())

    def rested(self) -> None:
        if self.paused:
            self.rest_again()
        else:
            self._dismiss()

    def _dismiss(self) -> None:
        self._is_dismissed = True
        self.child.kill()

    def ended(self, lost: list[_Step], how: str) -> None:
        self._pool.workers.remove(self)
        for step in lost:
            if not self._is_dismissed and not step.reply.done():
                log.warning("A task worker %s.", how)
                _crashed(step, how)
        for step in (*lost, *self.waiting.live()):
            _fail(step, _StartAgain())
        self._pool.hand_out()
