"""Everything below the protocols, wired together. The server and the offline commands both run on it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing

from oarlock.errors import SetupError
from oarlock.repository.locations import scanner_for
from oarlock.repository.private_copies import PrivateCopies
from oarlock.repository.scan import Scanner
from oarlock.repository.source import Source
from oarlock.serving.engine import Engine
from oarlock.serving.metrics import Metrics, Stats
from oarlock.serving.model_servable import open_model
from oarlock.serving.pipelines.pipeline import open_pipeline
from oarlock.serving.registry.manager import Registry
from oarlock.serving.registry.readiness import Readiness
from oarlock.serving.servable import Servable
from oarlock.settings import Settings
from oarlock.workers.json_helper import JsonHelper


class Core:
    def __init__(self, settings: Settings, scanner: Scanner | None = None) -> None:
        """Raises `SetupError` where PATH or the cache cannot be used. A `scanner` stands in for PATH."""
        self.settings = settings
        self.metrics = Metrics()
        self.registry = Registry(scanner or scanner_for(settings), self._open, self.metrics)
        self.readiness = Readiness(self.registry, settings.ready)
        self.engine = Engine(settings, self.registry, self.metrics)
        self.json = JsonHelper(self.engine.tensor_limit)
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
            stack.push_async_callback(self.json.close)
            stack.push_async_callback(self.registry.close)
            self._scanned = asyncio.Event()
            stack.callback(asyncio.create_task(self._follow_the_folder()).cancel)
            yield

    async def loaded(self) -> None:
        """Wait until each model that was found at start has loaded or failed."""
        await self._scanned.wait()
        await self.registry.until(lambda: not self.registry.is_loading())

    async def _follow_the_folder(self) -> None:
        await self.registry.rescan()
        self.readiness.begin()
        self._scanned.set()
        if self.settings.poll_seconds:
            await self.registry.poll(self.settings.poll_seconds)

    @asynccontextmanager
    async def _open(self, source: Source, stats: Stats) -> AsyncIterator[Servable]:
        async with self._copies.of(source) as copy:
            if source.pipeline:
                async with open_pipeline(source, copy, self.engine) as pipeline:
                    yield pipeline
            else:
                async with open_model(source, copy, self.settings, stats) as servable:
                    yield servable
