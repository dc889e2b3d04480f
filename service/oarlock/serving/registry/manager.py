"""Applies the policy to what each scan finds, and says which version a request reaches."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from oarlock.errors import InvalidInput, LoadError, NotFound, Unavailable, quote, suggest
from oarlock.repository.scan import ModelFolder, Scanner
from oarlock.repository.source import Source
from oarlock.serving.grants import EVERYTHING, Grant
from oarlock.serving.metrics import Metrics
from oarlock.serving.registry.entry import Entry, Opener
from oarlock.serving.registry.lineup import ModelVersions
from oarlock.serving.registry.needs import Need, Needs
from oarlock.serving.registry.policy import plan
from oarlock.serving.registry.retries import Retries
from oarlock.serving.registry.routing import NO_ROUTING, Routing
from oarlock.workers.messages import CheckResults

log = logging.getLogger(__name__)

_CURRENT = ("idle", "loading", "ready", "failed")
_NOT_STARTED = "The server has not looked for its models yet; it does so when the app's lifespan starts."
_SECOND_LOOK_SECONDS = 0.25


class Registry:
    def __init__(self, scanner: Scanner, opener: Opener, metrics: Metrics, on_demand: bool = False) -> None:
        self.scanner = scanner
        self.watchers: set[Callable[[], None]] = set()
        """Each is called after anything has changed."""
        self._opener = opener
        self._metrics = metrics
        self._on_demand = on_demand
        self._forget_everything()

    def _forget_everything(self) -> None:
        self._has_scanned = False
        self._lineups: dict[str, ModelVersions] = {}
        self._needs = Needs()
        self._retries = Retries(self._load_again)
        self._scanning = asyncio.Lock()
        self._complaint: str | None = None

    def entries(self, grant: Grant = EVERYTHING) -> Iterator[Entry]:
        for name in sorted(filter(grant.shows, self._lineups)):
            yield from sorted(self._lineups[name].entries, key=lambda entry: entry.number)

    def lineups(self) -> list[ModelVersions]:
        return list(self._lineups.values())

    def lineup(self, name: str | None, grant: Grant = EVERYTHING) -> ModelVersions:
        """A model that the key is not granted is reported as not found."""
        if not self._has_scanned:
            raise Unavailable(_NOT_STARTED)
        if name is None and len(shown := list(islice(filter(grant.shows, self._lineups), 2))) == 1:
            [name] = shown
        lineup = self._lineups.get(self.scanner.other_names.get(name, name)) if name is not None else None
        if lineup is not None and lineup.entries and grant.shows(lineup.name):
            return lineup
        known = [each for each, lineup in self._lineups.items() if lineup.entries and grant.shows(each)]
        if name is None:
            raise InvalidInput(f"`model` is required; {suggest('', known)}")
        raise NotFound(f"There is no model {quote(name)}; {suggest(name, known)}")

    def find(self, name: str | None, version: str | None = None, grant: Grant = EVERYTHING) -> Entry:
        """Where traffic is split, the version with the largest share."""
        return self.lineup(name, grant).find(version)

    def choose(self, name: str | None, version: str | None, grant: Grant, routing_key: bytes | None) -> Entry:
        return self.lineup(name, grant).choose(version, routing_key)

    def routing_of(self, name: str) -> Routing:
        return self._lineups[name].routing if name in self._lineups else NO_ROUTING

    def only_model_for(self, task: str, grant: Grant) -> str | None:
        """The one model with this task, for a request that names none.

        Where the server has one model, which lacks the task, the result is None, so that the error can say
        what it lacks.
        """
        able = [entry for entry in self.entries(grant) if entry.route == task]
        written = [entry for entry in able if not entry.source.is_guessed]
        names = list(dict.fromkeys(entry.name for entry in written or able))
        if len(names) == 1 or self.scanner.names_one_model or not self._has_scanned:
            return next(iter(names), None)
        if names:
            raise InvalidInput(f"`model` is required, since several can {task}; {suggest('', names)}")
        if len(every := {entry.name for entry in self.entries(grant)}) == 1:
            return every.pop()
        raise InvalidInput(f"No loaded model can {task}; name one with `model` to learn what it lacks.")

    async def until(self, condition: Callable[[], bool]) -> None:
        changed = asyncio.Event()
        self.watchers.add(changed.set)
        try:
            while not condition():
                changed.clear()
                await changed.wait()
        finally:
            self.watchers.discard(changed.set)

    def is_loading(self, name: str | None = None) -> bool:
        lineups = self._lineups.values() if name is None else filter(None, [self._lineups.get(name)])
        return any(entry.phase == "loading" for lineup in lineups for entry in lineup.entries)

    async def poll(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self.rescan()
            # A version that was removed is probably a bad one, so its removal is confirmed sooner.
            if bereft := [lineup for lineup in self._lineups.values() if lineup.disk.has_lost_a_version]:
                await asyncio.sleep(min(_SECOND_LOOK_SECONDS, seconds))
                async with self._scanning:
                    found = await self._scan()
                for lineup in bereft:
                    if lineup.name in found:
                        lineup.disk.forget_lost_versions(found[lineup.name])
                        self._reconcile(lineup)

    async def rescan(self) -> None:
        async with self._scanning:
            if found := await self._scan():
                self._absorb(found)
            self._has_scanned = True

    async def load(self, name: str) -> None:
        """Load a model afresh, also one that is loaded or was unloaded, and wait for the result."""
        async with self._scanning:
            found = await self._scan(fresh=True)
        if not self._has_scanned:
            raise Unavailable(_NOT_STARTED)
        if name not in found and not (name in self._lineups and self._lineups[name].is_offered):
            raise NotFound(f"There is no model {quote(name)}; {suggest(name, found)}")
        lineup = self._lineups.setdefault(name, ModelVersions(name))
        if name in found:
            # An explicit load skips the wait for files to settle.
            lineup.absorb(found[name], is_trusted=True)
        if lineup.disk.settings_error:
            self._reconcile(lineup)
            raise LoadError(f"Model {name!r} is not loaded again. {lineup.disk.settings_error}")
        lineup.is_unloaded = False
        for entry in lineup.entries:
            entry.fingerprint = object()
        self._reconcile(lineup)
        for entry in list(lineup.entries):
            self.wake(entry)
        await self.until(lambda: not self.is_loading(name))
        if failed := [entry for entry in lineup.entries if entry.phase == "failed"]:
            raise LoadError(f"Model {name!r} version {failed[0].version} failed to load. {failed[0].error}")

    async def unload(self, name: str) -> None:
        """The model stays unloaded until the next load or restart."""
        lineup = self.lineup(name)
        lineup.is_unloaded = True
        lives = [entry.life for entry in lineup.entries if entry.life]
        self._reconcile(lineup)
        if lives:
            await asyncio.wait(lives)

    def offer(self, name: str, found: ModelFolder | None) -> None:
        """Serve a model that lies in no folder, unless one has its name. None withdraws it."""
        lineup = self._lineups.get(name) or ModelVersions(name)
        if not self._has_scanned or lineup.found == found or (lineup.found and not lineup.is_offered):
            return
        self._lineups[name] = lineup
        if found:
            lineup.absorb(found, is_trusted=True)
        else:
            lineup.disk.withdraw()
        lineup.is_offered = found is not None
        lineup.is_unloaded &= found is not None
        self._reconcile(lineup)

    def wake(self, entry: Entry) -> None:
        if entry.phase == "idle":
            entry.was_asked_for = True
            entry.load(self._opener, self._changed)
            self._tell_watchers()

    def evict(self, entry: Entry, checks: CheckResults | None, memory_bytes: int) -> None:
        """Unload a version, and list an idle entry in its place."""
        successor = Entry(entry.source, self._metrics)
        successor.fingerprint = entry.fingerprint
        successor.last_checks, successor.last_memory_bytes = checks, memory_bytes
        successor.last_status = replace(entry.status(), queue_depth=0, workers=())
        successor.agreement, successor.is_on_demand = entry.agreement, True
        entry.retire()
        self._lineups[entry.name].entries.append(successor)
        self._tell_watchers()

    def keep_for(self, pipeline: Source, needs: Sequence[Need]) -> None:
        """The versions that a pipeline names stay loaded for as long as it is listed."""
        self._needs.declare(pipeline, needs)
        for name, _ in needs:
            if name in self._lineups:
                self._reconcile(self._lineups[name])

    def needed_entries(self) -> set[Entry]:
        return set(self._needs.entries(self._lineups))

    def older_versions(self, source: Source) -> list[Source]:
        """The newest first."""
        found = self._lineups[source.name].found
        sources = found.sources if found else {}
        return [sources[number] for number in sorted(sources, reverse=True) if number < source.version]

    async def close(self) -> None:
        """Polling must have stopped. A later scan starts afresh, also in another event loop."""
        self._has_scanned = False
        entries = list(self.entries())
        for lineup in self._lineups.values():
            lineup.is_unloaded = True
        for entry in entries:
            entry.retire()
        await asyncio.gather(*(entry.life for entry in entries if entry.life), return_exceptions=True)
        self._forget_everything()

    async def _scan(self, fresh: bool = False) -> dict[str, ModelFolder]:
        try:
            found = await asyncio.to_thread(self.scanner.scan, fresh)
            complaint = None if found else "The folder holds no models."
        except Exception as error:
            reason = error.strerror if isinstance(error, OSError) else repr(error)
            found, complaint = {}, f"The models cannot be read: {reason}."
        if complaint and complaint != self._complaint:
            log.warning("%s%s", complaint, " What is loaded stays loaded." if self._lineups else "")
        self._complaint = complaint
        return found

    def _absorb(self, found: dict[str, ModelFolder]) -> None:
        for name in sorted(found.keys() | self._lineups.keys()):
            lineup = self._lineups.get(name) or self._lineups.setdefault(name, ModelVersions(name))
            if name not in found and lineup.is_offered:
                continue
            if name not in found:
                lineup.disk.miss()
                lineup.is_unloaded &= lineup.found is not None
            elif lineup.disk.has_settled_on(found[name]):
                continue
            else:
                lineup.absorb(found[name], is_trusted=not self._has_scanned)
            self._reconcile(lineup)

    def _reconcile(self, lineup: ModelVersions) -> None:
        name, found = lineup.name, lineup.found
        current = [entry for entry in lineup.entries if entry.phase in _CURRENT]
        load: list[int] = []
        drop = current
        if found is not None and not lineup.is_unloaded:
            lineup.update_routing()
            step = plan(lineup.wanted(self._needs.versions_of(name)), current)
            load, drop = step.load, step.drop
        wish = found and found.manifest.load
        is_on_demand = self._on_demand if wish is None else wish == "on_demand"
        sources = [found.sources[number] for number in load] if found else []
        made = [Entry(source, self._metrics, lineup.wait_for(source)) for source in sources]
        is_in_use = any(entry.phase == "ready" for entry in current)
        for entry in drop:
            entry.retire()
        if not lineup.is_unloaded:
            lineup.entries = [entry for entry in lineup.entries if entry.phase != "stopped"]
        lineup.entries += made
        for entry in lineup.entries:
            entry.is_on_demand = is_on_demand and lineup.disk.still_has(entry.source)
            # The successor of a loaded version is loaded at once, so that no request waits for it.
            if entry.phase == "idle" and (
                not is_on_demand or entry.source.error or entry.wait or (is_in_use and entry in made)
            ):
                entry.load(self._opener, self._changed)
        if any(entry.phase == "idle" for entry in made):
            # An idle entry counts as able to answer, so the entry that it replaces may go.
            self._reconcile(lineup)
            return
        self._tidy(lineup)
        for entry in self.needed_entries():
            self.wake(entry)
        self._tell_watchers()

    def _tidy(self, lineup: ModelVersions) -> None:
        name, listed = lineup.name, [entry.source for entry in lineup.entries if entry.phase != "stopped"]
        self._metrics.keep_only(name, [entry.version for entry in lineup.entries])
        freed = self._needs.release(name, listed)
        if not lineup.entries and lineup.found is None:
            self._lineups.pop(name, None)
        for model in freed & self._lineups.keys():
            self._reconcile(self._lineups[model])

    def _tell_watchers(self) -> None:
        for watcher in list(self.watchers):
            watcher()

    def _changed(self, entry: Entry) -> None:
        lineup = self._lineups.get(entry.name)
        if lineup is None:
            return
        self._retries.note(entry)
        if entry.phase == "ready" and not entry.source.pipeline:
            # A pipeline that has failed may have lacked this model.
            for other in [e for each in self._lineups.values() for e in each.entries if e.source.pipeline]:
                if other.phase == "failed" or (other.phase == "loading" and not other.was_asked_for):
                    self._load_again(other)
        self._reconcile(lineup)

    def _load_again(self, entry: Entry) -> None:
        # Without a fingerprint, the policy treats the entry as changed and loads it again.
        entry.fingerprint = object()
        self._reconcile(self._lineups[entry.name])
