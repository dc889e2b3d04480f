"""Counts per model version, and their Prometheus form.

The counts are plain numbers that only the event loop touches: prometheus-client's own metrics take a
lock for each observation, which costs a small model a fifth of its throughput.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# These start at 0, so that `rate()` sees the first of each.
_OUTCOMES = "ok abandoned invalid_input too_large model_error worker_crashed overloaded unavailable timeout"
_RETIRED_VERSIONS_KEPT = 8
_LABELS = ["model", "version"]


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
        self.request_seconds = Histogram(_SECONDS)
        self.queue_seconds = Histogram(_SECONDS)
        self.inference_seconds = Histogram(_SECONDS)
        self.batch_size = Histogram(_ROWS)
        self.restarts = 0
        self.failed_seconds = 0.0
        """The part of `request_seconds` that ended in anything but `ok`."""
        self.caller_run_seconds = 0.0
        """Run time counted once for each request in the run."""

    def count_restart(self) -> None:
        self.restarts += 1


@dataclass(frozen=True, slots=True)
class Gauges:
    model: str
    version: str
    ready: bool
    queue_depth: int
    worker_memory_bytes: int


_HISTOGRAMS = {
    "request_seconds": "Time from a request's arrival to its last byte of reply.",
    "queue_seconds": "Time that a request waited for a worker.",
    "inference_seconds": "Time of one run in the worker.",
    "batch_size": "Rows in one run for callers.",
}
_GAUGES = {
    "model_ready": ("ready", "1 while the version can answer."),
    "queue_depth": ("queue_depth", "Requests that wait for a worker."),
    "worker_memory_bytes": ("worker_memory_bytes", "Resident memory of the version's workers."),
}


class Metrics:
    def __init__(self) -> None:
        self.unrouted = Stats()
        """Requests that reached no model. Their labels are empty, never what the caller wrote."""
        self._stats: dict[tuple[str, str], Stats] = {}

    def stats(self, model: str, version: str) -> Stats:
        return self._stats.setdefault((model, version), Stats())

    def forget_old_versions(self, model: str, listed: Iterable[str]) -> None:
        """Keep a few versions past their end, so that a scrape still sees their last requests."""
        live = set(listed)
        retired = [key for key in self._stats if key[0] == model and key[1] not in live]
        for key in retired[:-_RETIRED_VERSIONS_KEPT]:
            del self._stats[key]

    def render(self, gauges: Iterable[Gauges], pending_bytes: int) -> bytes:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Families(lambda: self._families(list(gauges), pending_bytes)))
        return generate_latest(registry)

    def _families(self, gauges: list[Gauges], pending_bytes: int) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "oarlock_requests", "Inference requests, by how they ended.", labels=[*_LABELS, "outcome"]
        )
        restarts = CounterMetricFamily("oarlock_worker_restarts", "Workers restarted.", labels=_LABELS)
        for labels, stats in self._stats.items():
            restarts.add_metric(labels, stats.restarts)
            for outcome, count in stats.outcomes.items():
                requests.add_metric([*labels, outcome], count)
        for outcome, count in self.unrouted.outcomes.items():
            if count:
                requests.add_metric(["", "", outcome], count)
        yield from (requests, restarts)

        for name, meaning in _HISTOGRAMS.items():
            family = HistogramMetricFamily(f"oarlock_{name}", meaning, labels=_LABELS)
            for labels, stats in self._stats.items():
                histogram: Histogram = getattr(stats, name)
                family.add_metric(labels, histogram.buckets(), histogram.total)
            yield family

        for name, (attribute, meaning) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"oarlock_{name}", meaning, labels=_LABELS)
            for reading in gauges:
                gauge.add_metric([reading.model, reading.version], getattr(reading, attribute))
            yield gauge
        yield GaugeMetricFamily(
            "oarlock_pending_bytes", "Memory of admitted requests and unsent replies.", pending_bytes
        )


class _Families(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()
