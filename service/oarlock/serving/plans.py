"""What a contest has measured, and what follows from it."""

from dataclasses import dataclass

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from oarlock.host.cpus import usable_cpus
from oarlock.serving.batching.sizes import HANDING_OVER_SECONDS
from oarlock.spec.manifest import Manifest

MARGIN = 1.1
"""How much faster another runtime must be."""
_MARGIN_OVER_PADDLE = 0.95  # A worker without Paddle starts seconds sooner, in 130 MiB less.
_NOISE = 1.02
_MOST_SLOWING_OF_A_LONE_REQUEST = 2.5


class Timing(BaseModel):
    instances: PositiveInt
    threads: PositiveInt
    seconds: dict[PositiveInt, PositiveFloat] = Field(min_length=1)
    """Of one run while every instance is busy, by the requests in its batch."""
    in_one_worker: bool = False
    """The instances are runs side by side in one, which a lone request still has to itself."""

    def rate(self, requests: int | None = None) -> float:
        """Requests a second, in batches of this size, or of the best."""
        sizes = [requests] if requests else self.seconds
        return max(self.instances * size / (self.seconds[size] + HANDING_OVER_SECONDS) for size in sizes)

    def keeps_up_singly(self, other: "Timing") -> bool:
        """Whether it is fast enough without batches.

        Fewer instances may be, by answering each request sooner.
        """
        return self.rate(1) * MARGIN >= other.rate(1) or self.seconds[1] <= other.seconds[1]

    def may_gain_from_more(self) -> bool:
        """Whether a larger batch is worth timing. One slow timing may be chance, so it takes two."""
        return any(self.rate(size) * MARGIN > self.rate() for size in sorted(self.seconds)[-2:])

    def paying_batch(self) -> int:
        """The most requests in a batch that is no slower for each of them than a smaller one."""
        return max(size for size in self.seconds if self.rate(size) * _NOISE >= self.rate())

    def layout(self) -> str:
        noun = "run" if self.in_one_worker else "instance"
        return f"{_counted(self.instances, noun)} with {_counted(self.threads, 'thread')}"


class Candidate(BaseModel):
    runtime: str
    timings: list[Timing] = []
    """The first is with the instances and threads that the model has without a contest."""
    memory_bytes: int = 0
    """Of a worker with one instance."""
    difference: float | None = None
    """The largest from the answers of the first candidate."""
    loss: str | None = None
    """Why it is out, whatever its speed."""


@dataclass(frozen=True, slots=True)
class Plan:
    candidate: Candidate
    timing: Timing
    note: str

    @property
    def layout(self) -> Timing:
        """The instances and threads to load it with."""
        return self.candidate.timings[0] if self.timing.in_one_worker else self.timing

    @property
    def extra_bytes(self) -> int:
        """The memory of its instances past the first."""
        return self.candidate.memory_bytes * (self.layout.instances - 1)


class ContestResults(BaseModel):
    candidates: list[Candidate] = Field(min_length=1)
    """The first is the runtime that the model has without a contest."""
    timed_on: str

    def plan(self, spare_bytes: float) -> Plan:
        """`spare_bytes` is the memory that further instances may take."""
        first, *others = self.candidates
        plain = first.timings[0]

        def best_layout(candidate: Candidate) -> Timing:
            best, *narrower = candidate.timings
            for timing in narrower:
                # A tie goes to fewer threads: under load the front takes one thread's CPU, and the run waits
                # for that thread.
                if timing.rate() >= best.rate() and (
                    timing.in_one_worker
                    or (
                        timing.seconds[1] <= plain.seconds[1] * _MOST_SLOWING_OF_A_LONE_REQUEST
                        and (timing.instances - 1) * candidate.memory_bytes <= spare_bytes
                    )
                ):
                    best = timing
            return best

        to_beat, margin = best_layout(first), _MARGIN_OVER_PADDLE if first.runtime == "paddle" else MARGIN
        winners = [
            (candidate, timing)
            for candidate in others
            if not candidate.loss and (timing := best_layout(candidate)).rate() >= to_beat.rate() * margin
            if timing.keeps_up_singly(to_beat)
        ]
        candidate, timing = max(winners, key=lambda pair: pair[1].rate(), default=(first, to_beat))

        losses = [f"{other.runtime} is out. {other.loss}" for other in others if other.loss]
        if candidate is first:
            verdicts = [
                f"{other.runtime} had {best_layout(other).rate() / timing.rate():.2f}x its speed, and "
                f"answers within {other.difference:.1e} of its own."
                for other in others
                if not other.loss
            ]
            sentences = [f"Measured on {self.timed_on}, it stays on {first.runtime}.", *verdicts]
        else:
            sentences = [
                f"runtime: auto chose {candidate.runtime}, which is {timing.rate() / to_beat.rate():.2f}x as "
                f"fast as {first.runtime} on {self.timed_on}, and agreed with it within "
                f"{candidate.difference:.1e}."
            ]
        if timing is not candidate.timings[0]:
            gain = timing.rate() / candidate.timings[0].rate()
            sentences.append(f"{timing.layout()} each are {gain:.2f}x as fast as {plain.layout()}.")
        return Plan(candidate, timing, " ".join([*sentences, *losses]))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def plain_threads(manifest: Manifest) -> int:
    return max(1, usable_cpus() // manifest.instances) if manifest.threads == "auto" else manifest.threads
