"""Applies the policy to what each scan finds, and says which version a request reaches."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator

from oarlock.errors import InvalidInput, LoadError, NotFound, Unavailable, quote, suggest
from oarlock.repository.scan import Found, Scanner
from oarlock.serving.metrics import Metrics
from oarlock.serving.registry.entry import Entry, Opener
from oarlock.serving.registry.policy import Wanted, plan

log = logging.getLogger(__name__)

_HELD = ("loading", "ready", "failed")
_PREFERENCE = {"ready": 4, "loading": 3, "failed": 2, "draining": 1, "stopped": 0}
_NOT_STARTED = "The server has not looked for its models yet; it does so when the app's lifespan starts."


def _is_gated(entry: Entry) -> bool:
    return entry.servable is not None and bool(entry.servable.report.golden)


class Registry:
    def __init__(self, scanner: Scanner, opener: Opener, metrics: Metrics) -> None:
        self.watchers: set[Callable[[], None]] = set()
        """Each is called after anything has changed."""
        self._scanner = scanner
        self._opener = opener
        self._metrics = metrics
        self._forget_everything()

    def _forget_everything(self) -> None:
        self._has_scanned = False
        self._found: dict[str, Found] = {}
        self._wanted: dict[str, Wanted] = {}
        self._last_scan: dict[str, dict[int, Hashable]] = {}
        self._entries: dict[str, list[Entry]] = {}
        self._routes: dict[str, dict[str | None, Entry]] = {}
        self._unloaded: set[str] = set()
        self._scanning = asyncio.Lock()
        self._complaint: str | None = None

    def entries(self) -> Iterator[Entry]:
        for name in sorted(self._entries):
            yield from sorted(self._entries[name], key=lambda entry: entry.number)

    def find(self, name: str | None, version: str | None = None) -> Entry:
        """The entry that a request reaches, or else the one that best explains why none is ready."""
        try:
            return self._routes[name][version]  # type: ignore[index]
        except KeyError:
            pass
        if not self._has_scanned:
            raise Unavailable(_NOT_STARTED)
        if name is None:
            if not self._scanner.names_one_model or not self._entries:
                raise InvalidInput(f"`model` is required; {suggest('', self._entries)}")
            name = next(iter(self._entries))
        name = self._scanner.other_names.get(name, name)
        if name not in self._entries:
            raise NotFound(f"There is no model {quote(name)}; {suggest(name, self._entries)}")
        entries = self._entries[name]
        matching = [
            entry for entry in entries if version is None or entry.version == (version.lstrip("0") or "0")
        ]
        if not matching:
            listed = ", ".join(sorted({entry.version for entry in entries}, key=int))
            raise NotFound(f"Model {name!r} has no version {quote(version)} loaded; it has {listed}.")
        return max(matching, key=lambda entry: (_PREFERENCE[entry.phase], not entry.error, entry.number))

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
        return any(entry.phase == "loading" and name in (None, entry.name) for entry in self.entries())

    async def poll(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self.rescan()

    async def rescan(self) -> None:
        """A change counts once two scans agree on it, except at start."""
        async with self._scanning:
            if found := await self._scan():
                self._absorb(found)
            self._has_scanned = True

    async def load(self, name: str) -> None:
        """Load a model afresh, also one that is loaded or was unloaded, and wait for the result."""
        async with self._scanning:
            found = await self._scan()
        if not self._has_scanned:
            raise Unavailable(_NOT_STARTED)
        if name not in found:
            raise NotFound(f"There is no model {quote(name)}; {suggest(name, found)}")
        # The caller vouches for this model's files, and for no other's.
        model = self._found[name] = found[name]
        self._last_scan[name] = model.fingerprints
        self._wanted[name] = Wanted(model.fingerprints, model.versions)
        self._unloaded.discard(name)
        for entry in self._entries.get(name, []):
            entry.fingerprint = object()
        self._reconcile(name)
        await self.until(lambda: not self.is_loading(name))
        if failed := [entry for entry in self._entries.get(name, []) if entry.phase == "failed"]:
            raise LoadError(f"Model {name!r} version {failed[0].version} failed to load. {failed[0].error}")

    async def unload(self, name: str) -> None:
        """It stays unloaded until the next load or start."""
        self.find(name)
        self._unloaded.add(name)
        lives = [entry.life for entry in self._entries[name]]
        self._reconcile(name)
        await asyncio.wait(lives)

    async def close(self) -> None:
        """Polling must have stopped. A later scan starts afresh, also in another event loop."""
        self._has_scanned = False
        self._wanted.clear()
        entries = list(self.entries())
        for entry in entries:
            entry.retire()
        await asyncio.gather(*(entry.life for entry in entries), return_exceptions=True)
        self._forget_everything()

    async def _scan(self) -> dict[str, Found]:
        try:
            found = await asyncio.to_thread(self._scanner.scan)
            complaint = None if found else "The folder holds no models."
        except Exception as error:
            reason = error.strerror if isinstance(error, OSError) else repr(error)
            found, complaint = {}, f"The models cannot be read: {reason}."
        if complaint and complaint != self._complaint:
            log.warning("%s%s", complaint, " What is loaded stays loaded." if self._entries else "")
        self._complaint = complaint
        return found

    def _absorb(self, found: dict[str, Found]) -> None:
        scan = {name: model.fingerprints for name, model in found.items()}
        before, self._last_scan = self._last_scan if self._has_scanned else scan, scan
        for name, model in found.items():
            earlier = before.get(name, {})
            # A version that is missing from one scan only may be in the middle of a swap.
            fingerprints: dict[int, Hashable | None] = dict.fromkeys(earlier)
            for number, now in scan[name].items():
                is_whole = earlier.get(number) == now or (
                    number not in earlier and model.sources[number].renamed_into_place
                )
                fingerprints[number] = now if is_whole else None
            is_confirmed = self._found.get(name, model).versions == model.versions
            versions = model.versions if is_confirmed else self._wanted[name].versions
            self._found[name], self._wanted[name] = model, Wanted(fingerprints, versions)
        for name in self._found.keys() - found.keys() - before.keys():
            del self._found[name], self._wanted[name]
            self._unloaded.discard(name)
        for name in sorted(self._found.keys() | self._entries.keys()):
            self._reconcile(name)

    def _reconcile(self, name: str) -> None:
        entries = self._entries.setdefault(name, [])
        held = [entry for entry in entries if entry.phase in _HELD]
        load: list[int] = []
        drop = held
        if name in self._wanted and name not in self._unloaded:
            step = plan(self._wanted[name], held)
            load, drop = step.load, step.drop
        for entry in drop:
            entry.retire()
        if name not in self._unloaded:
            entries[:] = [entry for entry in entries if entry.phase != "stopped"]
        for number in load:
            stats = self._metrics.stats(name, str(number))
            entries.append(Entry(self._found[name].sources[number], stats, self._opener, self._changed))
        self._publish(name)

    def _changed(self, entry: Entry) -> None:
        if entry.phase == "ready" and not _is_gated(entry) and any(map(_is_gated, self._entries[entry.name])):
            log.warning(
                "%s version %s went live with no golden cases, though another of its versions has some.",
                entry.name,
                entry.version,
            )
        if entry.phase == "ready" and not entry.source.pipeline:
            # A pipeline that has failed, or is about to, may have lacked this model.
            for other in list(self.entries()):
                if other.source.pipeline and other.phase in ("loading", "failed"):
                    other.fingerprint = object()
                    self._reconcile(other.name)
        self._reconcile(entry.name)

    def _publish(self, name: str) -> None:
        entries = self._entries[name]
        ready = [entry for entry in entries if entry.phase == "ready"]
        self._routes[name] = {entry.version: entry for entry in ready}
        if len(ready) == 1:  # Among several, `find` must see which can answer at the time.
            self._routes[name][None] = ready[0]
        self._metrics.forget_old_versions(name, (entry.version for entry in entries))
        if not entries:
            del self._entries[name], self._routes[name]
        for watcher in list(self.watchers):
            watcher()
