"""Counts for each model version.

The counts are plain numbers that only the event loop touches: prometheus-client's own metrics take a
lock for each observation, which costs a small model a fifth of its throughput.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection
from itertools import accumulate
from time import monotonic

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# These start at 0, so that `rate()` sees the first of each.
_OUTCOMES = (
    "ok abandoned invalid_input not_found too_large rate_limited model_error worker_crashed overloaded "
    "unavailable timeout internal"
)
# A retired version's series stay this long, so that a scrape still sees its last requests.
_RETIRED_SECONDS = 30


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = tuple(map(float, bounds))
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    @property
    def count(self) -> int:
        return sum(self.counts)

    def buckets(self) -> list[tuple[str, float]]:
        return list(zip([*map(str, self.bounds), "+Inf"], accumulate(self.counts), strict=True))


class Stats:
    """The counts of one version of one model. They outlast a reload in place."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(_OUTCOMES.split(), 0)
        self.outcomes_by_key: dict[str, Counter[str]] = {}
        self.request_seconds = Histogram(_SECONDS)
        self.queue_seconds = Histogram(_SECONDS)
        self.inference_seconds = Histogram(_SECONDS)
        self.batch_size = Histogram(_ROWS)
        self.restarts = 0
        self.failed_seconds = 0.0
        """The part of `request_seconds` that ended in anything but `ok`."""
        self.caller_run_seconds = 0.0
        """Run time counted once for each request in the run."""
        self.audits = {"same": 0, "different": 0}
        self.task_seconds: dict[str, Histogram] = {}
        self.retired_at: float | None = None

    def count_request(self, outcome: str, seconds: float, key_name: str | None) -> None:
        self.request_seconds.observe(seconds)
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + 1
        if outcome != "ok":
            self.failed_seconds += seconds
        if key_name is not None:
            if key_name not in self.outcomes_by_key:
                self.outcomes_by_key[key_name] = Counter(dict.fromkeys(_OUTCOMES.split(), 0))
            self.outcomes_by_key[key_name][outcome] += 1

    def count_restart(self) -> None:
        self.restarts += 1

    def observe_task(self, stage: str, seconds: float) -> None:
        if stage not in self.task_seconds:
            self.task_seconds[stage] = Histogram(_SECONDS)
        self.task_seconds[stage].observe(seconds)


class Agreement:
    """How a shadow's answers have compared. New files start a new one."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(("same", "different", "failed", "skipped"), 0)
        self.largest_difference = 0.0

    def count(self, result: str, difference: float = 0) -> None:
        self.counts[result] += 1
        self.largest_difference = max(self.largest_difference, difference)


class Metrics:
    def __init__(self) -> None:
        self.unrouted = Stats()
        """Requests that reached no model. Their labels are empty, never what the caller wrote."""
        self.loads: dict[str, Counter[str]] = {}
        self._stats: dict[str, dict[str, Stats]] = {}

    def stats(self, model: str, version: str) -> Stats:
        versions = self._stats.setdefault(model, {})
        stats = versions.get(version) or versions.setdefault(version, Stats())
        stats.retired_at = None
        return stats

    def count_load(self, model: str, result: str) -> None:
        self.loads.setdefault(model, Counter(ok=0, failed=0))[result] += 1

    def keep_only(self, model: str, listed: Collection[str]) -> None:
        """Mark the series of the model's other versions for removal."""
        for version, stats in self._stats.get(model, {}).items():
            stats.retired_at = None if version in listed else stats.retired_at or monotonic()

    def forget_retired(self, now: float) -> None:
        for model, versions in list(self._stats.items()):
            for version, stats in list(versions.items()):
                if stats.retired_at is not None and now - stats.retired_at > _RETIRED_SECONDS:
                    del versions[version]
            if not versions:
                del self._stats[model]
                self.loads.pop(model, None)

    def by_version(self) -> list[tuple[list[str], Stats]]:
        return [
            ([model, version], stats)
            for model, each in self._stats.items()
            for version, stats in each.items()
        ]
