"""Everything below the protocols, wired together. The server and the offline commands both run on it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic

from oarlock.errors import SetupError
from oarlock.host.cpus import usable_cpus
from oarlock.repository.locations import scanner_for
from oarlock.repository.private_copies import PrivateCopies
from oarlock.repository.scan import Scanner
from oarlock.repository.source import Source
from oarlock.serving.engine import Engine
from oarlock.serving.metrics import Metrics, Stats
from oarlock.serving.model_opener import ModelOpener
from oarlock.serving.model_servable import ModelServable
from oarlock.serving.offload import Offload
from oarlock.serving.pipelines.automatic_ocr import AutomaticOcr
from oarlock.serving.pipelines.ocr import OcrPipeline
from oarlock.serving.pipelines.pipeline import Pipeline
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.manager import Registry
from oarlock.serving.registry.readiness import Readiness
from oarlock.serving.registry.residency import Residency
from oarlock.serving.release import check_against_the_last, check_golden_items
from oarlock.serving.servable import Servable
from oarlock.serving.tuning.tuner import Tuner
from oarlock.serving.verdicts import Verdicts
from oarlock.settings import Settings
from oarlock.spec.limits import Limit
from oarlock.spec.yaml_files import read_yaml
from oarlock.workers.hosts import Hosts
from oarlock.workers.messages import CheckResults
from oarlock.workers.task_pool import TaskPool

_HOUSEKEEPING_SECONDS = 1


class Core:
    def __init__(
        self,
        settings: Settings,
        scanner: Scanner | None = None,
        is_tuned: bool = True,
        reuses_checks: bool = True,
    ) -> None:
        """Raises `SetupError` where PATH or the cache cannot be used.

        A `scanner` stands in for PATH. Unless `is_tuned`, the results of `oarlock tune` are passed over.
        """
        self.settings = settings
        self.metrics = Metrics()
        self.pool = TaskPool(
            settings.task_workers or usable_cpus(),
            settings.max_item_seconds,
            Limit.of_mib(settings.max_item_mb, "--max-item-mb"),
        )
        scanner = scanner or scanner_for(settings)
        self.registry = Registry(scanner, self._open, self.metrics, settings.load == "on-demand")
        self.readiness = Readiness(self.registry, settings.ready)
        self.engine = Engine(settings, self.registry, self.metrics, Offload(settings, self.pool))
        self.residency = Residency(self.registry, settings.max_models_mb)
        self.tuner = Tuner(settings) if is_tuned else None
        self._verdicts = Verdicts(settings) if reuses_checks else None
        try:
            PrivateCopies(settings.cache_dir).close()
        except OSError as error:
            raise SetupError(
                f"The cache {settings.cache_dir} cannot be written ({error.strerror}); set --cache-dir."
            ) from None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The block begins while the models are still loading."""
        async with AsyncExitStack() as stack:
            self._copies = stack.enter_context(closing(PrivateCopies(self.settings.cache_dir)))
            hosts = self._hosts = Hosts()
            for close in (self.pool.close, hosts.close, self.registry.close, self.engine.copies.close):
                stack.push_async_callback(close)
            self._scanned = asyncio.Event()
            stack.callback(asyncio.create_task(self._follow_the_folder()).cancel)
            stack.callback(asyncio.create_task(self._keep_house()).cancel)
            yield

    async def loaded(self) -> None:
        """Wait until each model that was found at start has loaded or failed."""
        await self._scanned.wait()
        await self.registry.until(lambda: not self.registry.is_loading())

    async def _follow_the_folder(self) -> None:
        await self.registry.rescan()
        AutomaticOcr(self.registry).begin()
        self.readiness.begin()
        self._scanned.set()
        if self.settings.poll_seconds:
            await self.registry.poll(self.settings.poll_seconds)

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)
            self.metrics.forget_retired(monotonic())
            self.residency.count_later_loads()
            await self._copies.restore_if_deleted()

    @asynccontextmanager
    async def _open(self, entry: Entry) -> AsyncIterator[Servable]:
        """Load a version, and check it unless it has passed before."""
        source, checked = entry.source, entry.last_checks
        if checked is None and self._verdicts is not None:
            checked = await asyncio.to_thread(self._verdicts.get, source)
        async with (
            self.residency.room_for(entry),
            self._copies.of(source) as copy,
            self._servable(source, copy, entry.stats, checked, self.tuner) as servable,
        ):
            await self.residency.settle(entry, servable)
            for note in source.notes:
                servable.add_note(note)
            model = servable if isinstance(servable, ModelServable) else None
            is_new = model is None or model.instances[0].loaded.is_newly_checked
            if is_new:
                await check_golden_items(source, copy, servable, self.engine.offload)
            if model is not None and self._verdicts is not None:
                model.on_batching_stopped = keep = partial(self._keep_verdict, self._verdicts, source, model)
                if is_new:
                    await keep()
            if entry.last_checks is None:  # This check depends on the other versions, so it is never cached.
                await check_against_the_last(entry, servable, self.registry, self._open_aside)
            yield servable

    @staticmethod
    def _keep_verdict(verdicts: Verdicts, source: Source, servable: ModelServable) -> Awaitable[object]:
        """Without the notes that the front has added, which the next load adds again."""
        checked, now = servable.instances[0].loaded.checked, servable.report
        checked = replace(checked, report=replace(checked.report, golden=now.golden, batching=now.batching))
        return asyncio.get_running_loop().run_in_executor(None, verdicts.put, source, checked)

    @asynccontextmanager
    async def _open_aside(self, source: Source) -> AsyncIterator[Servable]:
        async with self._copies.of(source) as copy, self._servable(source, copy, Stats()) as servable:
            yield servable

    def _servable(
        self,
        source: Source,
        copy: Path,
        stats: Stats,
        checked: CheckResults | None = None,
        tuner: Tuner | None = None,
    ) -> AbstractAsyncContextManager[Servable]:
        if not source.pipeline:
            opener = ModelOpener(source, copy, stats, self.settings, self.engine.offload, self._hosts)
            return tuner.open(opener, checked) if tuner else opener.open(checked)
        if source.ocr_models:
            file = PipelineFile.model_validate({"ocr": source.ocr_models})
        else:
            file = read_yaml(copy / source.pipeline, PipelineFile, source.pipeline)
        return (OcrPipeline if file.ocr else Pipeline)(source, copy, self.engine, file).opened()
