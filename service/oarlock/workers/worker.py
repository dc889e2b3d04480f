"""One model instance: a process that is watched, and started again whenever it ends."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Generic, Literal, Protocol, TypeVar

from oarlock.checks.loading import Report
from oarlock.errors import LoadError, OarlockError, error_for
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.workers.frames import Frame, Header
from oarlock.workers.messages import ORDER, REPORT, Order
from oarlock.workers.placement import current_cpu
from oarlock.workers.process import LOOK_SECONDS, Child, ChildDied

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")

_MODULE = "oarlock.workers.model_child"
_FIRST_START_ATTEMPTS = 3
_FAILED_STARTS_WHEN_DOWN = 2
_HEALTHY_SECONDS = 10


def back_off(deaths_in_a_row: int, longest: float) -> float:
    """Seconds to wait before the next start. The first is at once."""
    return 0.0 if deaths_in_a_row <= 1 else min(0.1 * 2.0 ** min(deaths_in_a_row - 2, 20), longest)


class Listener(Protocol[Batch]):
    def worker_ready(self) -> None: ...

    def batch_done(self, batch: Batch, result: Outputs | OarlockError, seconds: float) -> None: ...

    def batches_lost(self, batches: list[Batch], how: str) -> None:
        """The worker died. It was running the first of these, and had not begun the others."""


@dataclass(frozen=True, slots=True)
class Supervision:
    label: str
    load_timeout: float
    on_restart: Callable[[], None]


class Worker(Generic[Batch]):
    def __init__(self, order: Order, supervision: Supervision) -> None:
        self.state: Literal["starting", "ready", "restarting", "stopped"] = "starting"
        self.sent: deque[Batch] = deque()
        self.busy_since = 0.0
        """When the first of `sent` began to run."""
        self.last_run_seconds = 0.0
        self.trouble: str | None = None
        """Why it does not come back, after several tries."""
        self.child: Child | None = None
        self._order = order
        self._supervision = supervision
        self._max_run = order.spec.manifest.max_run_ms / 1000
        self._report: Report | None = None
        self._listener: Listener[Batch]
        self._supervisor: asyncio.Task[None] | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._deaths_in_a_row = 0

    async def start(self) -> tuple[Report, Tensors]:
        """Load and check the model. A refusal is final, but a death may have been bad luck."""
        attempt = 0
        while True:
            try:
                self._report, sample = await self._launch()
            except ChildDied as death:
                if (attempt := attempt + 1) == _FIRST_START_ATTEMPTS:
                    raise LoadError(f"The worker {death} while loading, {attempt} times in a row.") from None
                await asyncio.sleep(back_off(attempt, 1))
            else:
                return self._report, sample

    def serve(self, listener: Listener[Batch]) -> None:
        self._listener = listener
        self._take_work()
        self._supervisor = asyncio.create_task(self._supervise())

    def send(self, batch: Batch, requests: Sequence[Tensors], share_cpu: bool) -> None:
        """With `share_cpu`, the process waits for the batch after this one on the front's CPU."""
        assert self.child is not None
        header: Header = {"lone": len(requests) == 1}
        if share_cpu:
            header["wait_on"] = current_cpu()
        self.child.send_merged(header, requests, unanswered=len(self.sent))
        if not self.sent:
            self.busy_since = monotonic()
        self.sent.append(batch)
        if self._watch is None:
            self._look_later()

    @property
    def is_ready(self) -> bool:
        return self.state == "ready" and self.child is not None and self.child.connected

    async def stop(self) -> None:
        self.state = "stopped"
        if self._supervisor is not None:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])
        if self._watch is not None:
            self._watch.cancel()
        await self._end_child()

    async def _launch(self) -> tuple[Report, Tensors]:
        timeout, spec = self._supervision.load_timeout, self._order.spec
        self.child = await Child.start(_MODULE, self._supervision.label, spec.threads)
        order = ORDER.dump_json(self._order, exclude_unset=True, warnings=False).decode()
        try:
            async with asyncio.timeout(timeout):
                header, sample = await self.child.ask({"order": order}, {})
        except TimeoutError:
            header = {"error": f"Loading took longer than {timeout:g} s (--load-timeout-seconds)."}
        if "error" in header:
            await self._end_child()
            raise LoadError(header["error"])
        return REPORT.validate_json(header["report"]), sample

    async def _end_child(self) -> None:
        if self.child is not None:
            self.child.kill()
            await self.child.ended()
            self.child = None

    def _take_work(self) -> None:
        assert self.child is not None
        self.child.on_frame = self._on_reply
        self.state, self.trouble = "ready", None
        self._listener.worker_ready()

    def _on_reply(self, frame: Frame) -> None:
        header, outputs = frame
        self.busy_since = monotonic()
        self.last_run_seconds = header["seconds"]
        self._deaths_in_a_row = 0
        result = error_for(header["code"], header["error"]) if "error" in header else outputs
        self._listener.batch_done(self.sent.popleft(), result, header["seconds"])

    def _look_later(self) -> None:
        """One timer for all runs, since a timer for each would cost more than a small run does."""
        delay = min(LOOK_SECONDS, self.busy_since + self._max_run - monotonic())
        self._watch = asyncio.get_running_loop().call_later(max(delay, 0.001), self._look)

    def _look(self) -> None:
        self._watch = None
        if not self.sent or self.child is None:
            return
        if monotonic() - self.busy_since >= self._max_run:
            self.child.kill(
                f"was killed after a run of {self._max_run * 1000:g} ms (max_run_ms in model.yaml)"
            )
        else:
            self.child.kill_if_frozen()
            self._look_later()

    async def _supervise(self) -> None:
        while True:
            assert self.child is not None
            ready_at = monotonic()
            how = await self.child.ended()
            log.warning("The worker of %s %s; starting another.", self._supervision.label, how)
            self.state, self.child = "restarting", None
            lost, self.sent = list(self.sent), deque()
            self._listener.batches_lost(lost, how)
            short_lived = monotonic() - ready_at < _HEALTHY_SECONDS
            self._deaths_in_a_row = self._deaths_in_a_row + 1 if short_lived else 1
            # Kept short: here a bad request is the likely cause, and others are waiting.
            await asyncio.sleep(back_off(self._deaths_in_a_row, 2))
            await self._restart()
            self._take_work()

    async def _restart(self) -> None:
        """Never gives up."""
        failures = 0
        while True:
            self._supervision.on_restart()
            try:
                report, _ = await self._launch()
                await self._check_unchanged(report)
                return
            except (ChildDied, LoadError, OSError) as error:
                problem = f"The worker {error} while loading." if isinstance(error, ChildDied) else str(error)
            failures += 1
            log.error("A new worker for %s did not start. %s", self._supervision.label, problem)
            if failures >= _FAILED_STARTS_WHEN_DOWN:
                self.trouble = problem
            await asyncio.sleep(back_off(failures + 1, 30))

    async def _check_unchanged(self, report: Report) -> None:
        """With `device: auto`, a GPU that has gone would otherwise turn into the CPU unseen."""
        assert self._report is not None
        before, now = self._report.description.device, report.description.device
        if now != before:
            await self._end_child()
            raise LoadError(f"The model now loads on {now}, not on {before}.")
