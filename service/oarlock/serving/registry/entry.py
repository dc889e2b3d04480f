"""One version in the registry, from its load to its close."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Literal

from oarlock.errors import CheckFailed, LoadError
from oarlock.repository.source import Source
from oarlock.serving.metrics import Agreement, Metrics, Stats
from oarlock.serving.registry.late_files import Wait
from oarlock.serving.servable import Servable, Status
from oarlock.workers.messages import CheckResults

log = logging.getLogger(__name__)

Phase = Literal["idle", "loading", "ready", "draining", "failed", "stopped"]
Opener = Callable[["Entry"], AbstractAsyncContextManager[Servable]]


class Entry:
    """An entry begins idle and loads at most once. A reload makes a new entry."""

    def __init__(self, source: Source, metrics: Metrics, wait: Wait | None = None) -> None:
        self.source = source
        self.wait = wait
        """Set while its load is put off, for files that may still arrive."""
        self.name = source.name
        self.number = source.version
        self.version = str(source.version)
        self.fingerprint: Hashable = source.fingerprint
        self.is_on_demand = False
        """Whether it may go back to idle."""
        self.was_asked_for = False
        self.last_checks: CheckResults | None = None
        """With the next two, what is kept of a version that was loaded and has gone back to idle."""
        self.last_status = Status()
        self.last_memory_bytes = 0
        self.phase: Phase = "idle"
        self.servable: Servable | None = None
        self.settled = asyncio.Event()
        """Set once it has loaded, failed or been retired."""
        self.life: asyncio.Task[None] | None = None
        self.leases = 0
        self.last_used = 0.0
        self.pending_bytes = 0
        """Its requests' share of the server's budget."""
        self.agreement = Agreement()
        self.has_failed_a_check = False
        self._metrics = metrics
        self._stats: Stats | None = None
        self._error: str | None = None
        self._drained = asyncio.Event()

    @property
    def stats(self) -> Stats:
        """Made on first use, so that a thousand idle models add no series."""
        if self._stats is None:
            self._stats = self._metrics.stats(self.name, self.version)
        return self._stats

    @property
    def error(self) -> str | None:
        if self.servable and self.phase == "ready":
            return self.servable.trouble()
        return self._error if self.phase == "failed" else None

    @property
    def state(self) -> Phase:
        """What callers are told: a version that is loaded and cannot answer has failed, for now."""
        return "failed" if self.error else self.phase

    @property
    def is_awaited(self) -> bool:
        """Whether a request for it waits until it has loaded."""
        return self.phase == "idle" or (self.phase == "loading" and self.was_asked_for)

    @property
    def can_answer(self) -> bool:
        return self.is_awaited or self.state == "ready"

    @property
    def known(self) -> Servable | CheckResults | None:
        """Its report and task: those of its load, or of its last one if it has gone back to idle."""
        return self.servable or self.last_checks

    @property
    def route(self) -> str | None:
        """The task route that it answers on, as far as that is known without loading it."""
        if self.known is not None:
            return self.known.task.route if self.known.task else None
        if self.source.ocr_models:
            return "ocr"
        wish = self.source.manifest.task
        return None if wish in ("auto", "none") or self.phase == "failed" else wish

    def why_unavailable(self) -> str:
        model = f"Model {self.name!r} version {self.version}"
        if self.error:
            return f"{model} has failed. {self.error}"
        return f"{model} is {'still loading' if self.phase == 'loading' else 'unloaded'}."

    def status(self) -> Status:
        return self.servable.status() if self.servable else self.last_status

    def lease(self) -> "Lease":
        return Lease(self)

    def _end_lease(self) -> None:
        self.leases -= 1
        self.last_used = monotonic()
        if self.phase == "draining" and not self.leases:
            self._drained.set()

    def load(self, opener: Opener, on_change: Callable[["Entry"], None]) -> None:
        self.phase = "loading"
        self.life = asyncio.create_task(self._live(opener, on_change))
        self.life.add_done_callback(lambda _: self._ended(on_change))

    def retire(self) -> None:
        """Take no more requests, finish those in hand, and close."""
        if self.life and self.phase == "loading":
            self.life.cancel()
        if self.phase in ("idle", "failed"):
            self.phase = "stopped"
        elif self.phase in ("loading", "ready"):
            self.phase = "draining"
            if not self.leases:
                self._drained.set()
        self.settled.set()

    async def _live(self, opener: Opener, on_change: Callable[["Entry"], None]) -> None:
        if self.wait is not None:
            log.info("Note on %s: %s", self.name, self.wait.note)
            await asyncio.sleep(self.wait.until - monotonic())
            self.wait = None
        label, started = f"{self.name} version {self.version}", monotonic()
        try:
            if self.source.error:
                raise LoadError(self.source.error)
            async with opener(self) as self.servable:
                self.phase, self.last_used = "ready", monotonic()
                self._metrics.count_load(self.name, "ok")
                log.info("Loaded %s in %.1f s.", label, monotonic() - started)
                for note in () if self.last_checks else self.servable.report.description.notes:
                    log.info("Note on %s: %s", label, note)
                on_change(self)
                self.settled.set()
                await self._drained.wait()
            log.info("Unloaded %s.", label)
        except LoadError as error:
            self._error, self.has_failed_a_check = str(error), isinstance(error, CheckFailed)
            log.error("Cannot load %s. %s", label, error)
        except Exception:
            self._error = "The server failed while loading it; its log has the details."
            log.exception("Cannot load %s.", label)

    def _ended(self, on_change: Callable[["Entry"], None]) -> None:
        self.servable = None
        self.phase = "failed" if self._error and self.phase != "draining" else "stopped"
        if self.phase == "failed":
            self._metrics.count_load(self.name, "failed")
            self._metrics.stats(self.name, self.version)  # Create its series, so that they show at 0.
        on_change(self)
        self.settled.set()


class Lease:
    """Keeps a version open within a `with` block, even if it is retired meanwhile."""

    __slots__ = ("_entry",)

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    def __enter__(self) -> Entry:
        self._entry.leases += 1
        return self._entry

    def __exit__(self, *_: object) -> None:
        self._entry._end_lease()
