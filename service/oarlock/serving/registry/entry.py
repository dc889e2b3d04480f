"""One version in the registry, from its load to its close."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Literal

from oarlock.errors import LoadError
from oarlock.repository.source import Source
from oarlock.serving.metrics import Stats
from oarlock.serving.servable import Servable, Status

log = logging.getLogger(__name__)

Phase = Literal["loading", "ready", "draining", "failed", "stopped"]
Opener = Callable[[Source, Stats], AbstractAsyncContextManager[Servable]]


class Entry:
    def __init__(
        self, source: Source, stats: Stats, opener: Opener, on_change: Callable[["Entry"], None]
    ) -> None:
        self.source = source
        self.name = source.name
        self.number = source.version
        self.version = str(source.version)
        self.fingerprint = source.fingerprint
        self.stats = stats
        self.phase: Phase = "loading"
        self.servable: Servable | None = None
        self.pending_bytes = 0
        """Its requests' share of the server's budget."""
        self._error: str | None = None
        self._leases = 0
        self._drained = asyncio.Event()
        self._on_change = on_change
        self.life = asyncio.create_task(self._live(opener))
        self.life.add_done_callback(lambda _: self._ended())

    @property
    def error(self) -> str | None:
        if self.servable and self.phase == "ready":
            return self.servable.trouble()
        return self._error if self.phase == "failed" else None

    @property
    def state(self) -> Phase:
        """What callers are told: a version that is loaded and cannot answer has failed, for now."""
        return "failed" if self.error else self.phase

    def why_unavailable(self) -> str:
        model = f"Model {self.name!r} version {self.version}"
        if self.error:
            return f"{model} has failed. {self.error}"
        return f"{model} is {'still loading' if self.phase == 'loading' else 'unloaded'}."

    def status(self) -> Status:
        return self.servable.status() if self.servable else Status()

    def lease(self) -> None:
        """The version stays open until each lease has been released."""
        self._leases += 1

    def release(self) -> None:
        self._leases -= 1
        if self.phase == "draining" and not self._leases:
            self._drained.set()

    def retire(self) -> None:
        """Take no more requests, finish those in hand, and close."""
        if self.phase == "loading":
            self.life.cancel()
        if self.phase == "failed":
            self.phase = "stopped"
        elif self.phase in ("loading", "ready"):
            self.phase = "draining"
            if not self._leases:
                self._drained.set()

    async def _live(self, opener: Opener) -> None:
        label, started = f"{self.name} version {self.version}", monotonic()
        try:
            if self.source.error:
                raise LoadError(self.source.error)
            async with opener(self.source, self.stats) as self.servable:
                self.phase = "ready"
                log.info("Loaded %s in %.1f s.", label, monotonic() - started)
                for note in self.servable.report.description.notes:
                    log.info("Note on %s: %s", label, note)
                self._on_change(self)
                await self._drained.wait()
            log.info("Unloaded %s.", label)
        except LoadError as error:
            self._error = str(error)
            log.error("Cannot load %s. %s", label, error)
        except Exception:
            self._error = "The server failed while loading it; its log has the details."
            log.exception("Cannot load %s.", label)

    def _ended(self) -> None:
        self.servable = None
        self.phase = "failed" if self._error and self.phase != "draining" else "stopped"
        self._on_change(self)
