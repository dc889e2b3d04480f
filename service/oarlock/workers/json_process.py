"""The child that reads JSON bodies, from the front's side: kept fed, watched, and ended when idle."""

import asyncio
from collections import deque
from dataclasses import dataclass
from time import monotonic

import numpy as np

from oarlock.errors import WorkerCrashed
from oarlock.workers.frames import Frame, Header
from oarlock.workers.process import Child, ChildDied

_IDLE_SECONDS = 20
_GRACE_SECONDS = 0.2  # A client that hangs up should not cost the others the start of a new child.
_LOOK_SECONDS = 0.1
_MOST_SENT = 2  # With the next body in its socket, the child never waits for a busy front.


@dataclass(slots=True, eq=False)
class _Question:
    header: Header
    body: bytes
    answer: asyncio.Future[Frame]
    has_crashed: bool = False


class JsonProcess:
    """The child starts with the first body, and answers in order."""

    def __init__(self) -> None:
        self.child: Child | None = None
        """None unless it takes bodies."""
        self._waiting: deque[_Question] = deque()
        self._sent: deque[_Question] = deque()
        self._since = 0.0
        """When the child began the first of `_sent`, or ran out of work."""
        self._supervisor: asyncio.Task[None] | None = None

    async def ask(self, header: Header, body: bytes) -> Frame:
        question = _Question(header, body, asyncio.get_running_loop().create_future())
        self._waiting.append(question)
        if self._supervisor is None or self._supervisor.done():
            self._supervisor = asyncio.create_task(self._supervise())
        self._feed()
        try:
            return await question.answer
        finally:
            question.body = b""  # One that was given up keeps its place in the line, but not its memory.

    async def close(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is not None:
            supervisor.cancel()
            await asyncio.wait([supervisor])

    def _feed(self) -> None:
        while self.child is not None and self._waiting and len(self._sent) < _MOST_SENT:
            question = self._waiting.popleft()
            if question.answer.done():
                continue
            tensors = {"body": np.frombuffer(question.body, np.uint8)}
            self.child.send_merged(question.header, [tensors], unanswered=len(self._sent))
            if not self._sent:
                self._since = monotonic()
            self._sent.append(question)

    def _on_answer(self, frame: Frame) -> None:
        self._since = monotonic()
        answer = self._sent.popleft().answer
        if not answer.done():
            answer.set_result(frame)
        self._feed()

    async def _supervise(self) -> None:
        try:
            while self._waiting:
                try:
                    child = await Child.start("oarlock.workers.json_child", "the JSON reader")
                except (ChildDied, OSError) as error:
                    self._sent.append(self._waiting.popleft())
                    self._retry(str(error) if isinstance(error, ChildDied) else "could not be started")
                else:
                    self._retry(await self._use(child))
        finally:
            for question in (*self._sent, *self._waiting):
                question.answer.cancel()
            self._sent.clear()
            self._waiting.clear()

    async def _use(self, child: Child) -> str:
        """Until it dies or is of no more use. Returns how it ended."""
        child.on_frame, self.child, self._since = self._on_answer, child, monotonic()
        try:
            self._feed()
            while child.connected and not self._is_wasted():
                await asyncio.sleep(_LOOK_SECONDS)
                if self._sent:
                    child.kill_if_frozen()
        finally:
            self.child = None
            child.kill()
            how = await child.ended()
        return how

    def _is_wasted(self) -> bool:
        spent = monotonic() - self._since
        if not self._sent:
            return spent > _IDLE_SECONDS
        return self._sent[0].answer.done() and spent > _GRACE_SECONDS

    def _retry(self, how: str) -> None:
        """The child had begun only the first of those that it was sent, so no other is to blame."""
        if self._sent and not (first := self._sent[0]).answer.done():
            if first.has_crashed:
                first.answer.set_exception(
                    WorkerCrashed(f"The process that was reading this body {how}, twice.")
                )
            first.has_crashed = True
        unanswered = (*self._sent, *self._waiting)
        self._sent, self._waiting = deque(), deque(each for each in unanswered if not each.answer.done())
