"""One runtime's process in a contest, from the front's side. It stands still while the server has work."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from oarlock.errors import LoadError
from oarlock.workers.frames import Frame
from oarlock.workers.process import Child, ChildDied
from oarlock.workers.values import as_tensors, from_child

_LOOK_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Manners:
    is_idle: Callable[[], bool]
    niceness: int = 0
    delay_seconds: float = 0
    """Between a load and its contest."""

    async def until_idle(self) -> None:
        while not self.is_idle():
            await asyncio.sleep(_LOOK_SECONDS * 5)


class Contestant:
    def __init__(self, child: Child, manners: Manners) -> None:
        self._child, self._manners = child, manners
        self.end = asyncio.create_task(child.ended())
        self.was_paused = False
        """During the last step."""

    async def ask(self, step: str, *arguments: object, seconds: float) -> Any:
        """Raises `LoadError` if the step fails, crashes or hangs. Pauses do not count against `seconds`."""
        await self._manners.until_idle()
        answer: asyncio.Future[Frame] = asyncio.get_running_loop().create_future()
        self._child.on_frame, self.was_paused = answer.set_result, False
        self._child.send({"step": step}, as_tensors(arguments))
        either: list[asyncio.Future[Any]] = [answer, self.end]
        for _ in range(int(seconds / _LOOK_SECONDS) + 1):
            await asyncio.wait(either, timeout=_LOOK_SECONDS, return_when="FIRST_COMPLETED")
            if answer.done():
                header, tensors = answer.result()
                if "error" in header:
                    raise LoadError(header["error"])
                return from_child(tensors)
            if self.end.done():
                raise LoadError(f"Its process {self.end.result()}.")
            if not self._manners.is_idle():
                # A low priority is not enough: the process would still use up the cgroup's quota.
                self.signal(signal.SIGSTOP)
                await self._manners.until_idle()
                self.signal(signal.SIGCONT)
                self.was_paused = True
        raise LoadError(f"It gave no answer within {seconds:.3g} s.")

    def signal(self, number: int) -> None:
        """To the converter too, which it may have started."""
        if not self.end.done():
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, number)


@asynccontextmanager
async def contestant(label: str, threads: int, manners: Manners) -> AsyncIterator[Contestant]:
    await manners.until_idle()
    try:
        child = await Child.start("oarlock.workers.contest_child", label, threads)
    except ChildDied as death:
        raise LoadError(f"Its process {death}.") from None
    running = Contestant(child, manners)
    try:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, os.nice(0) + manners.niceness)
        yield running
    finally:
        running.signal(signal.SIGKILL)
        child.kill()
        await asyncio.shield(running.end)
