"""From a version's private copy to its running instances, and back."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from oarlock.backends.base import LoadSpec
from oarlock.errors import LoadError
from oarlock.host.cpus import usable_cpus
from oarlock.repository.source import Source
from oarlock.serving.batching.job import Batch
from oarlock.serving.metrics import Stats
from oarlock.serving.model_servable import ModelServable
from oarlock.serving.offload import Offload
from oarlock.settings import Settings
from oarlock.spec.limits import MIB, Limit
from oarlock.workers.hosts import Hosts
from oarlock.workers.instance import Instance, Supervision
from oarlock.workers.messages import Checked, Order

_SMALL_BYTES = 4 * MIB
_GPU_DRIVER = Path("/dev/nvidiactl")


class ModelOpener:
    def __init__(self, settings: Settings, offload: Offload, hosts: Hosts) -> None:
        self._settings, self._offload, self._hosts = settings, offload, hosts
        self._reply_limit = Limit.of_mib(settings.max_pending_mb, "--max-pending-mb")

    @asynccontextmanager
    async def open(
        self, source: Source, copy: Path, stats: Stats, checked: Checked | None = None
    ) -> AsyncIterator[ModelServable]:
        """Each instance runs the load checks unless they are `checked` already, or raises `LoadError`."""
        manifest, label = source.manifest, f"{source.name} version {source.version}"
        for key in ("hooks", "custom_ops"):
            if getattr(manifest, key) and not self._settings.allow_code:
                raise LoadError(f"model.yaml: {key}: a model's own code is loaded only with --allow-code.")
        supervision = Supervision(
            label, self._hosts, self._settings.load_timeout_seconds, stats.count_restart
        )
        orders = [
            Order(self._spec(source, copy, at), copy, self._reply_limit, checked)
            for at in range(manifest.instances)
        ]
        instances: list[Instance[Batch]] = [
            Instance(order, supervision, may_share(source)) for order in orders
        ]
        starts = [asyncio.create_task(instance.start()) for instance in instances]
        servable = None
        try:
            await asyncio.gather(*starts)
            servable = ModelServable(instances, manifest, stats, self._offload)
            yield servable
        finally:
            if servable is not None:
                servable.batcher.close()
            # A version can be retired just as its load fails, which must not leave its other workers running.
            await asyncio.shield(_stop(instances, starts))

    def _spec(self, source: Source, copy: Path, instance: int) -> LoadSpec:
        files, manifest = source.files, source.manifest
        assert files is not None
        graph = copy / files.graph.relative_to(source.folder)
        copied = replace(files, graph=graph, params=files.params and graph.with_name(files.params.name))
        threads = (
            max(1, usable_cpus() // manifest.instances) if manifest.threads == "auto" else manifest.threads
        )
        libraries = tuple(copy / name for name in manifest.custom_ops)
        return LoadSpec(copied, manifest, self._settings.cache_dir.absolute(), threads, instance, libraries)


def model_bytes(source: Source) -> int:
    return sum(member.stamp[0] for member in source.members if not member.name.startswith("golden/"))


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
