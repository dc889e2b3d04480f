"""A contest: each runtime in turn is checked against the model's own, and timed."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from oarlock.backends.runtimes import first_runtime, other_runtimes
from oarlock.checks.contest import Reference, shown
from oarlock.checks.loading import Report
from oarlock.errors import LoadError
from oarlock.host.memory import available_bytes
from oarlock.serving.plans import Candidate, ContestResults, Timing
from oarlock.serving.tuning.rules import layouts
from oarlock.spec.limits import MIB
from oarlock.spec.merging import merge_key
from oarlock.spec.tensors import total_bytes
from oarlock.workers.frames import Frame
from oarlock.workers.messages import LoadReply, LoadRequest, without_paths
from oarlock.workers.process import Child, ChildDied
from oarlock.workers.values import as_tensors, from_child

_COPIES = 3  # The memory for a runtime, for the native one that backs it up, and for a run.
_LONG_RUN_SECONDS = 0.12  # A larger batch would save no overhead that counts, and keep its requests waiting.
_HOPELESS = 3  # A runtime that is this many times slower is timed no further.


class _Contestant:
    """The process in which one runtime is checked and timed."""

    def __init__(self, child: Child, seconds: float) -> None:
        self._child, self._seconds = child, seconds
        self.end = asyncio.create_task(child.ended())

    async def ask(self, step: str, *arguments: object) -> Any:
        """Raises `LoadError` if the step fails, crashes or hangs."""
        answer: asyncio.Future[Frame] = asyncio.get_running_loop().create_future()
        self._child.on_frame = answer.set_result
        self._child.send({"step": step}, as_tensors(arguments))
        either: list[asyncio.Future[Any]] = [answer, self.end]
        await asyncio.wait(either, timeout=self._seconds, return_when="FIRST_COMPLETED")
        if not answer.done():
            late = f"It gave no answer within {self._seconds:.3g} s."
            raise LoadError(f"Its process {self.end.result()}." if self.end.done() else late)
        header, tensors = answer.result()
        if "error" in header:
            raise LoadError(header["error"])
        return from_child(tensors)


@asynccontextmanager
async def _contestant(label: str, threads: int, seconds: float) -> AsyncIterator[_Contestant]:
    try:
        child = await Child.start("oarlock.workers.contest_child", label, threads)
    except ChildDied as death:
        raise LoadError(f"Its process {death}.") from None
    running = _Contestant(child, seconds)
    try:
        yield running
    finally:
        if not running.end.done():
            with suppress(ProcessLookupError):
                # Kill its whole session, which may include the converter.
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        await asyncio.shield(running.end)


@dataclass
class Contest:
    label: str
    order: LoadRequest
    """The model as it loads without a contest."""
    loaded: LoadReply
    seconds: float
    """The most that one step may take."""

    async def run(self) -> ContestResults:
        """Raises `LoadError` where even the model's own runtime cannot be timed."""
        if self.loaded.memory_bytes * _COPIES > available_bytes():
            raise LoadError("There is too little memory for more copies of it.")
        spec = self.order.spec
        first = Candidate(runtime=first_runtime(spec.files, spec.manifest))
        async with _contestant(f"the contest of {self.label}", spec.threads, self.seconds) as child:
            await child.ask("load", spec, self.order.folder)
            reference = await child.ask("make_reference")
            await child.ask("check", reference)
            await self._time(child, first, reference, to_beat=0)
        names = other_runtimes(spec.files) if spec.manifest.runtime == "auto" else []
        return ContestResults(
            candidates=[first, *[await self._challenge(name, reference, first) for name in names]],
            timed_on=shown({name: tensor.shape for name, tensor in reference.timed[0].items()}),
        )

    async def _challenge(self, name: str, reference: Reference, first: Candidate) -> Candidate:
        candidate, spec = Candidate(runtime=name), self.order.spec
        spec = replace(spec, manifest=spec.manifest.model_copy(update={"runtime": name}))
        try:
            async with _contestant(
                f"{name} in the contest of {self.label}", spec.threads, self.seconds
            ) as child:
                await child.ask("load", spec, self.order.folder)
                report, candidate.difference = await child.ask("check", reference)
                _expect_batching(self.loaded.checked.report, report)
                await self._time(child, candidate, reference, to_beat=first.timings[0].rate())
        except LoadError as error:
            reason = str(error).removeprefix(f"model.yaml: runtime: {name} cannot be honoured. ")
            candidate.loss = without_paths(reason, self.order)
        return candidate

    async def _time(
        self, child: _Contestant, candidate: Candidate, reference: Reference, to_beat: float
    ) -> None:
        plain, *narrower = layouts(self.order.spec.manifest)
        candidate.memory_bytes = await child.ask("memory_bytes")
        candidate.timings.append(await self._time_layout(child, *plain, reference))
        if in_one_worker := plain[1] > 1 and await child.ask("runs_side_by_side"):
            narrower = [(plain[0] * plain[1], 1)]
        for instances, threads in narrower:
            has_room = in_one_worker or instances * candidate.memory_bytes < available_bytes() / 2
            if has_room and candidate.timings[0].rate() * _HOPELESS > to_beat:
                # Without a timing, the model keeps its default instances and threads.
                with suppress(LoadError):
                    candidate.timings.append(await self._time_layout(child, instances, threads, reference))
                    candidate.timings[-1].in_one_worker = in_one_worker

    async def _time_layout(
        self, child: _Contestant, instances: int, threads: int, reference: Reference
    ) -> Timing:
        await child.ask("lay_out", instances, threads)
        timing = Timing(
            instances=instances, threads=threads, seconds={1: await self._run(child, reference, 1)}
        )
        requests, largest = 1, self._largest_batch(reference)
        while (
            requests < largest
            and (requests == 1 or timing.seconds[requests] < _LONG_RUN_SECONDS)
            and timing.may_gain_from_more()
        ):
            requests = min(requests * 2, largest)
            timing.seconds[requests] = await self._run(child, reference, requests)
        return timing

    async def _run(self, child: _Contestant, reference: Reference, requests: int) -> float:
        return max(float(await child.ask("time", reference.timed, requests)), 1e-6)

    def _largest_batch(self, reference: Reference) -> int:
        options, sample = self.order.spec.manifest.batching, reference.timed[0]
        rows, key = merge_key(sample)
        if key is None or not self.loaded.checked.report.batching.batches:
            return 1
        return max(1, min(options.max_size // rows, int(options.max_mb * MIB) // total_bytes(sample)))


def _expect_batching(own: Report, other: Report) -> None:
    if own.batching.batches and not other.batching.batches:
        raise LoadError(f"It fails the checks of batching. {other.batching.reason}")
    if own.description.padding and not other.description.padding:
        raise LoadError("Its answers change with padding.")
