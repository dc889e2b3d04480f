"""How many large jobs pay in one batch on a CPU, learnt from live runs.

A batch saves the cost of a run, and loses the CPU's cache. For pictures the loss is often the greater, and
a large batch takes its activations' memory too. So they begin alone, and a batch doubles while that pays.
"""

from collections import defaultdict
from math import inf
from statistics import median

from oarlock.serving.batching.job import Batch, Job

_LEAST_BYTES = 64 << 10  # Jobs below this size always batch.
HANDING_OVER_SECONDS = 0.0003  # The front's cost for each run, which a larger batch also saves.
# A longer run gains nothing from batching, and some runtimes would keep a trial batch's memory for good.
_LONG_RUN_SECONDS, _RUNS_AFTER_A_LONG_ONE = 0.1, 50
_RUNS_OF_EACH_SIZE = 7
_LEAST_GAIN = 1.05
_RUNS_BETWEEN_TRIALS = 2000


class _Trial:
    """Alternates batches of `jobs` and of twice as many, so that a busy moment slows both sizes."""

    def __init__(self, jobs: int = 1, runs_to_wait: int = 0) -> None:
        self.jobs, self.runs_to_wait = jobs, runs_to_wait
        self.smaller: list[float] = []
        self.larger: list[float] = []
        """CPU seconds for each byte."""

    def next_size(self) -> int:
        return self.jobs * 2 if not self.runs_to_wait and len(self.larger) < len(self.smaller) else self.jobs

    def after(self, jobs: int, cost: float) -> "_Trial":
        if self.runs_to_wait:
            self.runs_to_wait -= 1
            return self if self.runs_to_wait else _Trial(max(self.jobs // 2, 1))
        if jobs > self.jobs:
            self.larger.append(cost)
        elif jobs > self.jobs // 2:
            self.smaller = [*self.smaller[-len(self.larger) :], cost] if self.larger else [cost]
        if len(self.larger) < _RUNS_OF_EACH_SIZE or not self.smaller:
            return self
        if median(self.larger) * _LEAST_GAIN < median(self.smaller):
            return _Trial(self.jobs * 2)
        return _Trial(self.jobs, _RUNS_BETWEEN_TRIALS)


class PayingSizes:
    def __init__(self) -> None:
        self._trials: dict[int, _Trial] = defaultdict(_Trial)
        """Jobs within a factor of two in bytes share one."""

    def most_jobs(self, job: Job) -> float:
        """How many jobs may share a batch that begins with this job."""
        return self._trials[job.size.bit_length()].next_size() if _is_large(job) else inf

    def observe(self, batch: Batch, cpu_seconds: float) -> None:
        if _is_large(batch[0]):
            like, size = batch[0].size.bit_length(), sum(job.size for job in batch)
            if len(batch) == 1 and cpu_seconds > _LONG_RUN_SECONDS:
                self._trials[like] = _Trial(1, _RUNS_AFTER_A_LONG_ONE)
                return
            self._trials[like] = self._trials[like].after(
                len(batch), (cpu_seconds + HANDING_OVER_SECONDS) / size
            )


def _is_large(job: Job) -> bool:
    return job.size >= _LEAST_BYTES and not (job.points or job.length)
