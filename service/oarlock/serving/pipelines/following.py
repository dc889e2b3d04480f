"""What all pipelines do: whenever one of its models changes, a pipeline is wired and checked again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from oarlock.checks.verdict import Verdict
from oarlock.errors import LoadError, NotFound, Unavailable
from oarlock.repository.source import Source
from oarlock.serving.engine import Engine
from oarlock.serving.pipelines.plan import Outdated
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.needs import Need
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Terms
from oarlock.spec.manifest import ROUTING_KEYS

log = logging.getLogger(__name__)

BATCHING = Verdict(False, "Each model step is batched in its own model's queue.")
RETRY_SECONDS = 0.05
_MANIFEST_KEYS = {*ROUTING_KEYS, "timeout_ms", "inputs", "outputs", "golden"}


class Follower(Servable):
    def __init__(self, source: Source, engine: Engine, needs: Sequence[Need]) -> None:
        for key in sorted(source.manifest.model_fields_set - _MANIFEST_KEYS):
            raise LoadError(f"model.yaml: {key} does not apply to a pipeline; set it for its models.")
        self._source, self._engine, self._needs = source, engine, needs
        self._checked: list[tuple[Entry, str] | None] | None = None
        self._problem: str | None = None
        self._check_ended = asyncio.Event()

    async def _adopt(self, entries: list[Entry]) -> None:
        """Wire it to an entry for each need, and run its golden cases. `Outdated` asks for another try."""
        raise NotImplementedError

    def _refusal(self, at: int, problem: object) -> LoadError:
        """The error for a problem with the model at index `at` of the needs."""
        raise NotImplementedError

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Servable]:
        registry = self._engine.registry
        registry.keep_for(self._source, self._needs)
        await registry.until(lambda: not self._awaits_a_model())
        await self._check()
        following = asyncio.create_task(self._follow_its_models())
        try:
            yield self
        finally:
            following.cancel()

    def trouble(self) -> str | None:
        for entry, _ in filter(None, self._versions()):
            if entry.phase == "ready" and not entry.source.pipeline and entry.error:
                return entry.why_unavailable()
        return self._problem

    async def _until_checked(self, call: Terms) -> None:
        while self._checked != self._versions():
            async with call.until_deadline():
                await self._check_ended.wait()
        if self._problem:
            raise Unavailable(f"Pipeline {self._source.name!r} has failed. {self._problem}")

    def _awaits_a_model(self) -> bool:
        return any(e.phase == "loading" and not e.source.pipeline for e, _ in filter(None, self._versions()))

    async def _follow_its_models(self) -> None:
        while True:
            await self._engine.registry.until(lambda: self._checked != self._versions())
            try:
                await self._check()
            except LoadError as error:
                self._problem = str(error)
                log.error("Pipeline %s cannot answer. %s", self._source.name, error)
            except Exception:
                self._problem = "The server failed while checking it; its log has the details."
                log.exception("Pipeline %s cannot answer.", self._source.name)
            self._check_ended.set()
            self._check_ended = asyncio.Event()

    async def _check(self) -> None:
        while True:
            versions = self._versions()
            try:
                await self._adopt([self._ready_entry(at) for at in range(len(self._needs))])
            except Outdated:
                continue
            except Exception:
                self._checked = versions
                raise
            self._checked, self._problem = versions, None
            return

    def _versions(self) -> list[tuple[Entry, str] | None]:
        """For each need, the entry that it reaches now and that entry's phase."""
        versions: list[tuple[Entry, str] | None] = []
        for need in self._needs:
            try:
                versions.append((entry := self._engine.registry.find(*need), entry.phase))
            except NotFound:
                versions.append(None)
        return versions

    def _ready_entry(self, at: int) -> Entry:
        try:
            entry = self._engine.registry.find(*self._needs[at])
        except NotFound as error:
            raise self._refusal(at, error) from None
        if entry.source.pipeline:
            raise self._refusal(at, "a step cannot be a pipeline, which could form a cycle; list its steps.")
        if entry.phase != "ready":
            raise self._refusal(at, entry.why_unavailable())
        return entry
