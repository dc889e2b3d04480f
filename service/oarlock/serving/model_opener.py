"""From a version's private copy to its running instances, and back."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oarlock.backends.base import LoadSpec
from oarlock.backends.runtimes import first_runtime
from oarlock.errors import LoadError
from oarlock.repository.source import Source
from oarlock.serving.batching.job import Batch
from oarlock.serving.metrics import Stats
from oarlock.serving.model_servable import ModelServable
from oarlock.serving.offload import Offload
from oarlock.serving.plans import Plan, plain_threads
from oarlock.settings import Settings
from oarlock.spec.limits import MIB, Limit
from oarlock.workers.hosts import Hosts
from oarlock.workers.instance import Instance, Supervision
from oarlock.workers.messages import CheckResults, LoadRequest

_SMALL_BYTES = 4 * MIB
_GPU_DRIVER = Path("/dev/nvidiactl")


@dataclass(frozen=True)
class ModelOpener:
    """All that it takes to start a version's instances."""

    source: Source
    copy: Path
    stats: Stats
    settings: Settings
    offload: Offload
    hosts: Hosts

    @property
    def label(self) -> str:
        return f"{self.source.name} version {self.source.version}"

    @asynccontextmanager
    async def open(
        self, checked: CheckResults | None, plan: Plan | None = None
    ) -> AsyncIterator[ModelServable]:
        servable = await self.start(checked, plan)
        try:
            yield servable
        finally:
            await asyncio.shield(servable.close())

    async def start(self, checked: CheckResults | None, plan: Plan | None = None) -> ModelServable:
        """Each instance runs the load checks unless they are `checked` already, or raises `LoadError`."""
        manifest, settings = self.source.manifest, self.settings
        for key in ("hooks", "custom_ops"):
            if getattr(manifest, key) and not settings.allow_code:
                raise LoadError(f"model.yaml: {key}: a model's own code is loaded only with --allow-code.")
        supervision = Supervision(
            self.label, self.hosts, settings.load_timeout_seconds, self.stats.count_restart
        )
        reply_limit = Limit.of_mib(settings.max_pending_mb, "--max-pending-mb")
        specs = self._specs(plan)
        shares = may_share(self.source) and len(specs) == 1
        instances: list[Instance[Batch]] = [
            Instance(LoadRequest(spec, self.copy, reply_limit, checked), supervision, shares)
            for spec in specs
        ]
        starts = [asyncio.create_task(instance.start()) for instance in instances]
        try:
            await asyncio.gather(*starts)
            return ModelServable(instances, manifest, self.stats, self.offload, plan)
        except BaseException:
            # A version can be retired just as its load fails, which must not leave its other workers running.
            await asyncio.shield(_stop(instances, starts))
            raise

    def _specs(self, plan: Plan | None) -> list[LoadSpec]:
        files, manifest = self.source.files, self.source.manifest
        assert files is not None
        graph = self.copy / files.graph.relative_to(self.source.folder)
        copied = replace(files, graph=graph, params=files.params and graph.with_name(files.params.name))
        instances, threads = manifest.instances, plain_threads(manifest)
        if plan is not None:
            instances, threads = plan.layout.instances, plan.layout.threads
            if plan.candidate.runtime != first_runtime(files, manifest):
                manifest = manifest.model_copy(update={"runtime": plan.candidate.runtime})
        cache_dir = self.settings.cache_dir.absolute()
        libraries = tuple(self.copy / name for name in manifest.custom_ops)
        return [LoadSpec(copied, manifest, cache_dir, threads, at, libraries) for at in range(instances)]


def model_bytes(source: Source) -> int:
    return sum(member.stamp[0] for member in source.members if not member.is_golden)


def may_share(source: Source) -> bool:
    """Whether it starts in a shared worker. One that turns out slow, busy or fatal moves out."""
    manifest = source.manifest
    return (
        manifest.isolation == "auto"
        and manifest.instances == 1
        and manifest.threads in ("auto", 1)
        and not (manifest.hooks or manifest.custom_ops)
        and (manifest.device == "cpu" or (manifest.device == "auto" and not _GPU_DRIVER.exists()))
        and model_bytes(source) <= _SMALL_BYTES
    )


async def _stop(instances: list[Instance[Batch]], starts: Sequence[asyncio.Task[Any]]) -> None:
    for start in starts:
        start.cancel()
    await asyncio.gather(*starts, return_exceptions=True)
    await asyncio.gather(*(instance.stop() for instance in instances))
