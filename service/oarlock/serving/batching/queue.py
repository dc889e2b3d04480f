"""The queue of one model version. It is synchronous, and time is passed in."""

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import Generic, TypeVar

_AFTER_ANY_PRIORITY = 1 << 64


class Queued:
    """What the queue needs to know of a request."""

    __slots__ = ("key", "points", "priority", "queued_at", "rows", "size")

    def __init__(
        self, key: Hashable | None, rows: int, size: int, points: int, priority: int, now: float
    ) -> None:
        self.key = key
        """Equal for requests that can be merged. None runs alone."""
        self.rows = rows
        self.size = size
        self.points = points
        self.priority = priority or _AFTER_ANY_PRIORITY
        self.queued_at = now


Item = TypeVar("Item", bound=Queued)


@dataclass(frozen=True, slots=True)
class BatchLimits:
    rows: int
    size: float = inf
    points: float = inf
    row_step: int = 1
    wait_seconds: float = 0


class Queue(Generic[Item]):
    """A lane for each shape and priority, so that alternating shapes batch. The oldest head goes first."""

    def __init__(self, limits: BatchLimits) -> None:
        self.limits = limits
        self.depth = 0
        self._lanes: dict[tuple[int, Hashable], deque[Item]] = {}
        self._retries: deque[list[Item]] = deque()

    def __iter__(self) -> Iterator[Item]:
        for group in (*self._retries, *self._lanes.values()):
            yield from group

    def add(self, item: Item) -> None:
        lane = self._lanes.get((item.priority, item.key))
        if lane is None:
            lane = self._lanes[item.priority, item.key] = deque()
        lane.append(item)
        self.depth += 1

    def retry(self, batches: list[list[Item]]) -> None:
        """These go before everything else, and nothing joins them."""
        self._retries.extendleft(batch for batch in reversed(batches) if batch)
        self.depth += sum(map(len, batches))

    def remove(self, item: Item) -> None:
        """Does nothing where the item has already been taken."""
        lane = self._lanes.get((item.priority, item.key))
        if lane and item in lane:
            lane.remove(item)
            if not lane:
                del self._lanes[item.priority, item.key]
        elif batch := next((batch for batch in self._retries if item in batch), None):
            batch.remove(item)
            if not batch:
                self._retries.remove(batch)
        else:
            return
        self.depth -= 1

    def take(self, now: float, most: int | None = None) -> list[Item]:
        """The next batch, which is empty if nothing is due. A new one has `most` items or fewer."""
        if self._retries:
            batch = self._retries.popleft()
        elif self.depth == 1 and not self.limits.wait_seconds:
            batch = [*self._lanes.popitem()[1]]  # A lone caller should not pay for choosing.
        else:
            due = [
                lane
                for lane in self._lanes.values()
                if not self.limits.wait_seconds or self._due_at(lane) <= now
            ]
            if not due:
                return []
            lane = (
                due[0] if len(due) == 1 else min(due, key=lambda lane: (lane[0].priority, lane[0].queued_at))
            )
            batch = [lane.popleft() for _ in range(self._fitting(lane, most)[0])]
            if not lane:
                del self._lanes[batch[0].priority, batch[0].key]
        self.depth -= len(batch)
        return batch

    def next_due(self) -> float:
        """When `take` will next have something, if nothing is added."""
        return min(map(self._due_at, self._lanes.values()), default=inf)

    def _due_at(self, lane: deque[Item]) -> float:
        return lane[0].queued_at + (0 if self._fitting(lane)[1] else self.limits.wait_seconds)

    def _fitting(self, lane: deque[Item], most: int | None = None) -> tuple[int, bool]:
        """How many of the lane's items make its next batch, and whether that is full. One always does."""
        if lane[0].key is None:
            return 1, True
        limits = self.limits
        count = whole_steps = rows = size = points = 0
        for item in islice(lane, most):
            rows += item.rows
            size += item.size
            points += item.points
            if rows > limits.rows or size > limits.size or points > limits.points:
                return max(count, 1), True
            count += 1
            if not rows % limits.row_step:
                whole_steps = count
        # What is left over goes first in the next batch.
        return (count, True) if rows == limits.rows else (whole_steps or count, False)
