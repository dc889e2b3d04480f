"""The server's counts and states in Prometheus's text form."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from oarlock.host.logs import dropped_lines
from oarlock.serving.core import Core
from oarlock.serving.grants import Grant
from oarlock.serving.metrics import Metrics
from oarlock.serving.registry.manager import Registry

_LABELS = ["model", "version"]
_HISTOGRAMS = {
    "request_seconds": "Time from a request's arrival to its last byte of reply.",
    "queue_seconds": "Time that a request waited for a worker.",
    "inference_seconds": "Time of one run in the worker.",
    "batch_size": "Rows in one run for callers.",
}
_COUNTERS = {
    "requests": ("outcomes", "outcome", "Inference requests, by how they ended."),
    "batch_audits": ("audits", "result", "Batched requests that were run again alone."),
}


class Snapshot(Collector):
    """Taken on the event loop. Its text takes longer, and may be written in a thread."""

    def __init__(self, core: Core, grant: Grant, keys_are_ok: bool | None) -> None:
        self._grant = grant
        self._unrouted = ["", ""], core.metrics.unrouted
        self._versions = [each for each in core.metrics.by_version() if grant.shows(each[0][0])]
        self._states = [
            *_of_versions(core.registry, grant),
            *_of_models(core.registry, core.metrics, grant),
            *_of_server(core, keys_are_ok),
        ]

    def text(self) -> bytes:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterable[Metric]:
        yield from self._counters()
        yield from self._histograms()
        yield from self._states

    def _counters(self) -> Iterator[Metric]:
        for name, (attribute, label, meaning) in _COUNTERS.items():
            family = CounterMetricFamily(f"oarlock_{name}", meaning, labels=[*_LABELS, label])
            for labels, stats in self._versions:
                for value, count in list(getattr(stats, attribute).items()):
                    family.add_metric([*labels, value], count)
            for value, count in list(getattr(self._unrouted[1], attribute).items()):
                if count and self._grant.models is None:
                    family.add_metric(["", "", value], count)
            yield family
        meaning = "Inference requests of each named key, by how they ended."
        family = CounterMetricFamily(
            "oarlock_key_requests", meaning, labels=[*_LABELS, "key_name", "outcome"]
        )
        for labels, stats in [*self._versions, self._unrouted]:
            for key_name, outcomes in list(stats.outcomes_by_key.items()):
                if self._grant.models is None or key_name == self._grant.name:
                    for outcome, count in list(outcomes.items()):
                        family.add_metric([*labels, key_name, outcome], count)
        yield family
        restarts = CounterMetricFamily("oarlock_worker_restarts", "Workers restarted.", labels=_LABELS)
        for labels, stats in self._versions:
            restarts.add_metric(labels, stats.restarts)
        yield restarts

    def _histograms(self) -> Iterator[Metric]:
        for name, meaning in _HISTOGRAMS.items():
            family = HistogramMetricFamily(f"oarlock_{name}", meaning, labels=_LABELS)
            for labels, stats in self._versions:
                family.add_metric(labels, getattr(stats, name).buckets(), getattr(stats, name).total)
            yield family
        meaning = "Time of a task worker on a request's items, before and after their run."
        family = HistogramMetricFamily("oarlock_task_seconds", meaning, labels=[*_LABELS, "stage"])
        for labels, stats in self._versions:
            for stage, histogram in list(stats.task_seconds.items()):
                family.add_metric([*labels, stage], histogram.buckets(), histogram.total)
        yield family


def _of_versions(registry: Registry, grant: Grant) -> Iterable[Metric]:
    ready, loaded, refused, depth, memory = families = [
        GaugeMetricFamily(f"oarlock_{name}", meaning, labels=_LABELS)
        for name, meaning in [
            ("model_ready", "1 while the version can answer, also after loading on demand."),
            ("model_loaded", "1 while the version is in memory."),
            ("release_refused", "1 for a version that did not load, while another answers in its place."),
            ("queue_depth", "Requests that wait for a worker."),
            ("worker_memory_bytes", "Resident memory of the version's workers, or its part of a shared one."),
        ]
    ]
    for name, group in groupby(registry.entries(grant), lambda entry: entry.name):
        of_model = list(group)
        is_answered = any(entry.can_answer for entry in of_model)
        # A version has two entries while it is replaced in place, and must have one series.
        for version, twins in groupby(of_model, lambda entry: entry.version):
            entries, labels = list(twins), [name, version]
            ready.add_metric(labels, any(entry.can_answer for entry in entries))
            loaded.add_metric(labels, any(entry.servable for entry in entries))
            if all(entry.phase == "idle" for entry in entries):
                continue
            statuses = [entry.status() for entry in entries]
            refused.add_metric(labels, is_answered and any(entry.phase == "failed" for entry in entries))
            depth.add_metric(labels, sum(status.queue_depth for status in statuses))
            memory.add_metric(
                labels, sum(each.resident_bytes for status in statuses for each in status.workers)
            )
    return families


def _of_models(registry: Registry, metrics: Metrics, grant: Grant) -> Iterable[Metric]:
    loads = CounterMetricFamily(
        "oarlock_model_loads", "Loads, by how they ended.", labels=["model", "result"]
    )
    for model, counts in metrics.loads.items():
        for result, count in counts.items() if grant.shows(model) else ():
            loads.add_metric([model, result], count)
    meaning = "Copies of requests for a shadow version, by how its answer compared."
    shadows = CounterMetricFamily("oarlock_shadow", meaning, labels=[*_LABELS, "result"])
    meaning = "1 while some of the model's model.yaml or config.pbtxt is not in force."
    routing = GaugeMetricFamily("oarlock_routing_error", meaning, labels=["model"])
    for lineup in (each for each in registry.lineups() if grant.shows(each.name)):
        if lineup.routing_error or lineup.routing.versions:
            routing.add_metric([lineup.name], lineup.routing_error is not None)
        if shadow := lineup.shadow_entry():
            for result, count in shadow.agreement.counts.items():
                shadows.add_metric([shadow.name, shadow.version, result], count)
    return loads, routing, shadows


def _of_server(core: Core, keys_are_ok: bool | None) -> Iterator[Metric]:
    yield CounterMetricFamily(
        "oarlock_log_lines_dropped", "Log lines that nobody read in time.", dropped_lines()
    )
    for name, meaning, value in [
        ("pending_bytes", "Memory of admitted requests and unsent replies.", core.engine.budget.used),
        (
            "models_bytes",
            "Memory of the loaded versions, as --max-models-mb counts it.",
            core.residency.used_bytes,
        ),
        ("task_workers", "Task workers that are running.", len(core.pool.workers)),
        ("store_up", "1 while the object store answers.", core.registry.scanner.store_is_up),
        ("keys_file_ok", "1 while --keys-file can be read and is valid.", keys_are_ok),
    ]:
        yield GaugeMetricFamily(f"oarlock_{name}", meaning, value)  # A value of None gives no series.
