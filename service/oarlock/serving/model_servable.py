"""One loaded version of a model: its signature, its queue and its instances."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from oarlock.checks.loading import Report
from oarlock.checks.verdict import Verdict
from oarlock.host.memory import own_bytes, resident_bytes
from oarlock.serving.batching.batcher import Batcher
from oarlock.serving.batching.job import Batch
from oarlock.serving.batching.lengths import ON_CPU, ON_GPU
from oarlock.serving.batching.queue import BatchLimits
from oarlock.serving.call import Call
from oarlock.serving.items import ItemRunner
from oarlock.serving.metrics import Stats
from oarlock.serving.offload import Offload
from oarlock.serving.servable import Servable, Status, WorkerStatus
from oarlock.serving.slices import rows_are_independent, run_in_slices
from oarlock.serving.tuning.results import Plan
from oarlock.spec.limits import MIB
from oarlock.spec.manifest import Batching, Manifest
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.items import Item, Options
from oarlock.tasks.stages import Render, Rendered
from oarlock.workers.instance import Instance

log = logging.getLogger(__name__)


class ModelServable(Servable):
    def __init__(
        self,
        instances: Sequence[Instance[Batch]],
        manifest: Manifest,
        stats: Stats,
        offload: Offload,
        plan: Plan | None,
    ) -> None:
        """The instances have started."""
        checked = instances[0].loaded.checked
        self.report = _joint([instance.loaded.checked.report for instance in instances])
        self.example, self.task = checked.sample, checked.task
        description = self.report.description
        self.signature = Signature(description.inputs, description.outputs, description.optional_inputs)
        self.signature.rows_are_independent = rows_are_independent(self.report)
        limits = _batch_limits(self.report, manifest.batching)
        if plan is not None:
            limits = replace(limits, size=min(limits.size, plan.batch_bytes or inf))
            self.add_note(plan.note)
        self.batcher = Batcher(instances, description, limits, manifest, stats, self._stop_batching)
        self.instances = instances
        self._offload = offload
        for instance in instances:
            instance.serve(self.batcher)

    def check_room(self) -> None:
        self.batcher.check_room()

    async def run(self, tensors: Tensors, call: Call) -> Outputs:
        if self.signature.sliced(tensors):
            limit = self._offload.tensor_limit
            return await run_in_slices(self.batcher.run, tensors, call, self.signature, limit)
        return await self.batcher.run(tensors, call)

    async def answer(
        self, items: Sequence[Item], options: Options, render: Render[Rendered], call: Call
    ) -> list[Rendered]:
        return await ItemRunner(self, self._offload, options, call).answer(items, render)

    async def draw(self, item: Item, options: Options, call: Call) -> bytes:
        return await ItemRunner(self, self._offload, options, call).draw(item)

    def trouble(self) -> str | None:
        for instance in self.instances:
            if instance.trouble is None:
                return None
        return f"Its workers do not restart. {self.instances[0].trouble}"

    def status(self) -> Status:
        queue = self.batcher.queue
        return Status(queue.limits.rows, queue.depth, tuple(map(_status_of, self.instances)))

    def memory_bytes(self) -> int:
        return sum(
            own_bytes(each.worker.child.pid)
            if each.worker and not each.worker.is_shared
            else each.loaded.memory_bytes
            for each in self.instances
        )

    def has_backlog(self) -> bool:
        return self.batcher.has_waiting()

    async def close(self) -> None:
        self.batcher.close()
        await asyncio.gather(*(instance.stop() for instance in self.instances))

    def _stop_batching(self, difference: str) -> None:
        reason = f"An audit of live traffic stopped batching. {difference}"
        log.error("%s: %s", self.instances[0].label, reason)
        self.signature.rows_are_independent = False
        self.report = replace(self.report, batching=Verdict(False, reason))
        self.add_note(reason)


def _status_of(instance: Instance[Batch]) -> WorkerStatus:
    worker = instance.worker or instance.loading_in
    if worker is None:
        return WorkerStatus(None, instance.state, 0)
    size = resident_bytes(worker.child.pid) // max(len(worker.instances), 1)
    return WorkerStatus(worker.child.pid, instance.state, size, worker.is_shared)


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
        tokens=ON_CPU if description.device == "cpu" else ON_GPU,
    )
