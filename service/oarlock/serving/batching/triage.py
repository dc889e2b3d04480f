"""Under overload, which jobs are still worth a run.

The oldest job is always about to expire then, so a worker that simply took it would finish nothing in time.
"""

from collections import deque
from statistics import median_low

from oarlock.serving.batching.job import Batch

_MARGIN = 1.15


class Triage:
    def __init__(self) -> None:
        # Starting with zeros delays any estimate until three runs are known, so that one slow run does not
        # set it.
        self._per_job, self._per_byte = deque([0.0, 0.0], maxlen=5), deque([0.0, 0.0], maxlen=5)

    def observe(self, batch: Batch, seconds: float) -> None:
        self._per_job.append(seconds / len(batch))
        self._per_byte.append(seconds / _size(batch))

    def seconds_for(self, batch: Batch) -> float:
        """The estimate errs low, since a job that is refused can never show that it was too high."""
        return _MARGIN * min(
            median_low(self._per_job) * len(batch), median_low(self._per_byte) * _size(batch)
        )

    def sort(self, batch: Batch, start: float) -> tuple[Batch, Batch]:
        """The jobs to run now, and those to give up. Any others can wait for the next batch."""
        seconds = self.seconds_for(batch)
        urgent = [job for job in batch if job.call.deadline < start + seconds]
        if not urgent:
            return batch, []
        first = min(urgent, key=lambda job: job.call.deadline)
        others_can_wait = all(job in urgent or job.call.deadline > start + 2 * seconds for job in batch)
        if others_can_wait and first.call.deadline >= start + self.seconds_for(urgent):
            return urgent, []
        return [], [first]


def _size(batch: Batch) -> int:
    return sum([job.size for job in batch]) or 1
