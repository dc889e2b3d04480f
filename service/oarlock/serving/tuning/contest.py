"""A contest: each runtime in turn is checked against the model's own, and timed."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import mean

from oarlock.backends.runtimes import first_runtime, other_runtimes
from oarlock.checks.contest import Course, shown
from oarlock.checks.loading import Report
from oarlock.checks.samples import Shapes
from oarlock.errors import LoadError
from oarlock.host.memory import available_bytes
from oarlock.serving.tuning.contestant import Contestant, Manners, contestant
from oarlock.serving.tuning.results import Entrant, Results, Timing
from oarlock.serving.tuning.rules import layouts
from oarlock.spec.limits import MIB
from oarlock.spec.merging import merge_key
from oarlock.spec.tensors import total_bytes
from oarlock.workers.messages import Loaded, Order, without_paths

log = logging.getLogger(__name__)

_COPIES = 3  # A runtime, the own one behind it, and room to run.
_LONG_RUN_SECONDS = 0.12  # A larger batch would save no overhead that counts, and keep its requests waiting.
_TRIES_AT_A_TIMING = 3
_HOPELESS = 3  # A runtime that is this many times slower is timed no further.


@dataclass
class Contest:
    label: str
    order: Order
    """The model as it loads without a contest."""
    loaded: Loaded
    seen: Sequence[Shapes]
    manners: Manners
    seconds: float
    """The most that one step may take."""

    async def run(self) -> Results:
        """Raises `LoadError` where even the model's own runtime cannot be timed."""
        if self.loaded.memory_bytes * _COPIES > available_bytes():
            raise LoadError("There is too little memory for more copies of it.")
        log.info("Measuring how %s runs fastest.", self.label)
        spec = self.order.spec
        first = Entrant(runtime=first_runtime(spec.files, spec.manifest))
        async with contestant(f"the contest of {self.label}", spec.threads, self.manners) as child:
            await child.ask("load", spec, self.order.folder, seconds=self.seconds)
            course = await child.ask(
                "set_course", self.loaded.checked.sample, self.seen, seconds=self.seconds
            )
            await self._time(child, first, course, to_beat=0)
        names = other_runtimes(spec.files) if spec.manifest.runtime == "auto" else []
        return Results(
            entrants=[first, *[await self._challenge(name, course, first) for name in names]],
            timed_on=shown({name: tensor.shape for name, tensor in course.timed[0].items()}),
            request_bytes=int(mean(map(total_bytes, course.timed))),
            largest_batch=self._largest_batch(course),
        )

    async def _challenge(self, name: str, course: Course, first: Entrant) -> Entrant:
        entrant, spec = Entrant(runtime=name), self.order.spec
        spec = replace(spec, manifest=spec.manifest.model_copy(update={"runtime": name}))
        try:
            async with contestant(
                f"{name} in the contest of {self.label}", spec.threads, self.manners
            ) as child:
                await child.ask("load", spec, self.order.folder, seconds=self.seconds)
                report, entrant.difference = await child.ask("check", course, seconds=self.seconds)
                _expect_batching(self.loaded.checked.report, report)
                await self._time(child, entrant, course, to_beat=first.timings[0].rate())
        except LoadError as error:
            reason = str(error).removeprefix(f"model.yaml: runtime: {name} cannot be honoured. ")
            entrant.loss = without_paths(reason, self.order)
        return entrant

    async def _time(self, child: Contestant, entrant: Entrant, course: Course, to_beat: float) -> None:
        plain, *narrower = layouts(self.order.spec.manifest)
        entrant.memory_bytes = await child.ask("memory_bytes", seconds=self.seconds)
        entrant.timings.append(await self._time_layout(child, *plain, course))
        for instances, threads in narrower:
            has_room = instances * entrant.memory_bytes < available_bytes() / 2
            if has_room and entrant.timings[0].rate() * _HOPELESS > to_beat:
                with suppress(LoadError):  # Then it only stays as it is laid out.
                    entrant.timings.append(await self._time_layout(child, instances, threads, course))

    async def _time_layout(self, child: Contestant, instances: int, threads: int, course: Course) -> Timing:
        await child.ask("lay_out", instances, threads, seconds=self.seconds)
        timing = Timing(instances=instances, threads=threads, seconds={1: await self._run(child, course, 1)})
        requests, largest = 1, self._largest_batch(course)
        while (
            requests < largest
            and (requests == 1 or timing.seconds[requests] < _LONG_RUN_SECONDS)
            and timing.may_gain_from_more()
        ):
            requests = min(requests * 2, largest)
            timing.seconds[requests] = await self._run(child, course, requests)
        return timing

    async def _run(self, child: Contestant, course: Course, requests: int) -> float:
        tries = []
        for _ in range(_TRIES_AT_A_TIMING):
            tries.append(await child.ask("time", course.timed, requests, seconds=self.seconds))
            if not child.was_paused:
                break
        return max(float(min(tries)), 1e-6)

    def _largest_batch(self, course: Course) -> int:
        options, sample = self.order.spec.manifest.batching, course.timed[0]
        rows, key = merge_key(sample)
        if key is None or not self.loaded.checked.report.batching.batches:
            return 1
        return max(1, min(options.max_size // rows, int(options.max_mb * MIB) // total_bytes(sample)))


def _expect_batching(own: Report, other: Report) -> None:
    if own.batching.batches and not other.batching.batches:
        raise LoadError(f"It fails the checks of batching. {other.batching.reason}")
    if own.description.padding and not other.description.padding:
        raise LoadError("Its answers change with padding.")
