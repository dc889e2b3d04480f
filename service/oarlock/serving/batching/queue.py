"""The queue of one model version. It is synchronous, and time is passed in."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf

from oarlock.serving.batching.job import Batch, Job
from oarlock.serving.batching.lengths import ON_CPU, TokenBudget, group
from oarlock.serving.batching.sizes import PayingSizes

_AFTER_ANY_PRIORITY = 1 << 64


@dataclass(frozen=True, slots=True)
class BatchLimits:
    rows: int
    size: float = inf
    points: float = inf
    row_step: int = 1
    wait_seconds: float = 0
    tokens: TokenBudget = ON_CPU
    paying: PayingSizes | None = None


class Queue:
    """One list for each shape and priority, so that alternating shapes batch. The oldest job goes first."""

    def __init__(self, limits: BatchLimits) -> None:
        self.limits = limits
        self.depth = 0
        self._lanes: dict[tuple[int, Hashable], deque[Job]] = defaultdict(deque)
        self._retries: deque[Batch] = deque()

    def __iter__(self) -> Iterator[Job]:
        for jobs in (*self._retries, *self._lanes.values()):
            yield from jobs

    def add(self, job: Job) -> None:
        self._lanes[_lane_of(job)].append(job)
        self.depth += 1

    def put_back(self, jobs: Batch) -> None:
        """Return jobs of the batch that was just taken to the head of their list, in order."""
        for job in reversed(jobs):
            self._lanes[_lane_of(job)].appendleft(job)
        self.depth += len(jobs)

    def retry(self, batches: list[Batch]) -> None:
        """Retried batches go before all other jobs, and no new job joins them."""
        for job in (job for batch in batches for job in batch):
            job.is_retried = True
        self._retries.extendleft(batch for batch in reversed(batches) if batch)
        self.depth += sum(map(len, batches))

    def remove(self, job: Job) -> None:
        """Does nothing where the job has already been taken."""
        lane = self._lanes.get(_lane_of(job))
        if lane and job in lane:
            lane.remove(job)
            if not lane:
                del self._lanes[_lane_of(job)]
        elif batch := next((batch for batch in self._retries if job in batch), None):
            batch.remove(job)
            if not batch:
                self._retries.remove(batch)
        else:
            return
        self.depth -= 1

    def take(self, now: float, most_jobs: float = inf) -> Batch:
        """The next batch, which is empty if nothing is due."""
        if self._retries:
            batch = self._retries.popleft()
        else:
            due = [
                lane
                for lane in self._lanes.values()
                if not self.limits.wait_seconds or self._due_at(lane) <= now
            ]
            if not due:
                return []
            lane = min(due, key=lambda lane: (_priority(lane[0]), lane[0].queued_at))
            batch = self._fitting(lane)[0]
            if self.limits.paying is not None:
                most_jobs = min(most_jobs, self.limits.paying.most_jobs(batch[0]))
            if len(batch) > most_jobs:
                del batch[int(most_jobs) :]
            for job in batch:
                lane.remove(job)
            if not lane:
                del self._lanes[_lane_of(batch[0])]
        self.depth -= len(batch)
        return batch

    def next_due(self) -> float:
        """When `take` will next have something, if nothing is added."""
        return min(map(self._due_at, self._lanes.values()), default=inf)

    def _due_at(self, lane: deque[Job]) -> float:
        return lane[0].queued_at + (0 if self._fitting(lane)[1] else self.limits.wait_seconds)

    def _fitting(self, lane: deque[Job]) -> tuple[Batch, bool]:
        """The next batch of one list, and whether it is full. The oldest job always fits."""
        if lane[0].key is None:
            return [lane[0]], True
        limits = self.limits
        if lane[0].length:
            return group(lane, limits.tokens, limits.rows, limits.size)
        count = whole_steps = rows = size = points = 0
        for job in lane:
            rows += job.rows
            size += job.size
            points += job.points
            if rows > limits.rows or size > limits.size or points > limits.points:
                return list(islice(lane, max(count, 1))), True
            count += 1
            if not rows % limits.row_step:
                whole_steps = count
        # What is left over goes first in the next batch.
        is_full = rows == limits.rows
        return list(islice(lane, count if is_full else whole_steps or count)), is_full


def _priority(job: Job) -> int:
    return job.call.priority or _AFTER_ANY_PRIORITY


def _lane_of(job: Job) -> tuple[int, Hashable]:
    return _priority(job), job.key
