"""One loaded version of a model: its signature, its queue and its workers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from oarlock.backends.base import LoadSpec
from oarlock.checks.loading import Report
from oarlock.host.cpus import usable_cpus
from oarlock.repository.source import Source
from oarlock.serving.batching.batcher import Batch, Batcher
from oarlock.serving.batching.queue import BatchLimits
from oarlock.serving.metrics import Stats
from oarlock.serving.servable import Status, WorkerStatus
from oarlock.settings import Settings
from oarlock.spec.limits import MIB, Limit
from oarlock.spec.manifest import Batching
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensors
from oarlock.workers.messages import Order
from oarlock.workers.worker import Supervision, Worker


class ModelServable:
    def __init__(
        self,
        workers: Sequence[Worker[Batch]],
        report: Report,
        example: Tensors,
        options: Batching,
        stats: Stats,
    ) -> None:
        description = report.description
        self.signature = Signature(description.inputs, description.outputs)
        self.report = report
        self.example = example
        self.batcher = Batcher(workers, description, _batch_limits(report, options), options.max_queue, stats)
        self.check_room, self.run = self.batcher.check_room, self.batcher.run
        self._workers = workers

    def trouble(self) -> str | None:
        for worker in self._workers:
            if worker.trouble is None:
                return None
        return f"Its workers do not restart. {self._workers[0].trouble}"

    def status(self) -> Status:
        workers = tuple(
            WorkerStatus(
                w.child.pid if w.child else None, w.state, w.child.resident_bytes() if w.child else 0
            )
            for w in self._workers
        )
        return Status(self.batcher.queue.limits.rows, self.batcher.queue.depth, workers)


@asynccontextmanager
async def open_model(
    source: Source, copy: Path, settings: Settings, stats: Stats
) -> AsyncIterator[ModelServable]:
    """Start the workers on the version's private copy. Each runs the load checks, or raises `LoadError`."""
    manifest = source.manifest
    supervision = Supervision(
        f"{source.name} version {source.version}", settings.load_timeout_seconds, stats.count_restart
    )
    reply_limit = Limit.of_mib(settings.max_pending_mb, "--max-pending-mb")
    workers: list[Worker[Batch]] = [
        Worker(Order(_load_spec(source, copy, settings, instance), copy, reply_limit), supervision)
        for instance in range(manifest.instances)
    ]
    starts = [asyncio.create_task(worker.start()) for worker in workers]
    servable = None
    try:
        loaded = await asyncio.gather(*starts)
        servable = ModelServable(
            workers, _joint([report for report, _ in loaded]), loaded[0][1], manifest.batching, stats
        )
        for worker in workers:
            worker.serve(servable.batcher)
        yield servable
    finally:
        if servable is not None:
            servable.batcher.close()
        # A version can be retired just as its load fails, which must not leave its other workers running.
        await asyncio.shield(_stop(workers, starts))


async def _stop(workers: list[Worker[Batch]], starts: Sequence[asyncio.Task[Any]]) -> None:
    for start in starts:
        start.cancel()
    await asyncio.gather(*starts, return_exceptions=True)
    await asyncio.gather(*(worker.stop() for worker in workers))


def _load_spec(source: Source, copy: Path, settings: Settings, instance: int) -> LoadSpec:
    files, manifest = source.files, source.manifest
    assert files is not None
    graph = copy / files.graph.relative_to(source.folder)
    copied = replace(files, graph=graph, params=files.params and graph.with_name(files.params.name))
    threads = max(1, usable_cpus() // manifest.instances) if manifest.threads == "auto" else manifest.threads
    return LoadSpec(copied, manifest, settings.cache_dir.absolute(), threads, instance)


def _joint(reports: list[Report]) -> Report:
    """Instances can differ, where they have a GPU each. The most careful verdict holds for all."""
    report = min(reports, key=lambda report: report.batching.batches)
    devices = dict.fromkeys(report.description.device for report in reports)
    notes = dict.fromkeys(note for report in reports for note in report.description.notes)
    return replace(
        report, description=replace(report.description, device=",".join(devices), notes=tuple(notes))
    )


def _batch_limits(report: Report, options: Batching) -> BatchLimits:
    if not report.batching.batches:
        return BatchLimits(rows=1)
    description = report.description
    sources = [spec.sparse for spec in description.inputs if spec.sparse]
    point_limits = [description.max_batch_points, *(source.max_points for source in sources)]
    return BatchLimits(
        rows=min([options.max_size, *(source.max_samples for source in sources)]),
        size=options.max_mb * MIB,
        points=min((limit for limit in point_limits if limit is not None), default=inf),
        row_step=description.row_step,
        wait_seconds=options.max_wait_ms / 1000,
    )
