"""One model in the registry: its entries, the routing in force, and which version a request reaches.

Routing goes through three stages. model.yaml *asks* for it. It is *in force* once its versions can answer,
and until then the earlier routing stays, or with none, the version that was answering. `traffic` is that,
without the versions that have since been removed or have failed.
"""

import logging
from collections.abc import Iterable, Mapping
from math import inf
from time import monotonic

from oarlock.errors import NotFound, quote
from oarlock.repository.scan import ModelFolder
from oarlock.repository.source import Source
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.late_files import Wait, wait_for_late_files
from oarlock.serving.registry.on_disk import OnDisk
from oarlock.serving.registry.policy import Wanted, serves
from oarlock.serving.registry.routing import NO_ROUTING, Routing, share_for

log = logging.getLogger(__name__)

_PREFERENCE = {"ready": 5, "idle": 4, "loading": 3, "failed": 2, "draining": 1, "stopped": 0}


class ModelVersions:
    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.disk = OnDisk()
        self.is_unloaded = False
        self.is_offered = False
        """It comes from `Registry.offer`, not from a scan."""
        self.routing = NO_ROUTING
        self.traffic: Mapping[int, float] = {}
        """The shares in force, which leave out a version that is gone or has failed."""
        self.routing_error: str | None = None
        self._incumbent: int | None = None
        """The version that goes on answering while new routing waits for its versions."""

    @property
    def found(self) -> ModelFolder | None:
        return self.disk.found

    @property
    def _asked_routing(self) -> Routing:
        return Routing.of(self.found.manifest) if self.found else NO_ROUTING

    def absorb(self, found: ModelFolder, is_trusted: bool) -> None:
        is_running = any(entry.phase in ("idle", "loading", "ready") for entry in self.entries)
        self.disk.absorb(found, is_trusted, is_running)
        self.is_offered = False

    def wait_for(self, source: Source) -> Wait | None:
        """Why to put off a version's load. One that is older than the live versions never waits."""
        live = [e for e in self.entries if e.phase in ("ready", "idle") and e.number <= source.version]
        if not live:
            return None
        nearest = max(live, key=lambda entry: entry.number)
        wait = wait_for_late_files(source, nearest.source, self.disk.changed_at.get(source.version, -inf))
        return wait if wait and wait.until > monotonic() else None

    def wanted(self, steps: Iterable[str]) -> Wanted:
        """`steps` are this model's versions that pipelines name."""
        assert self.found is not None
        pinned = self.routing.versions | self._asked_routing.versions | self._split().keys()
        pinned |= {number for step in steps if (number := self._number_of(step)) is not None}
        if fallbacks := self.traffic.keys() - self._split().keys():
            # Failed versions stay listed, or every scan would try them again.
            pinned |= {n for n in self.disk.fingerprints if min(fallbacks) <= n < min(self._with_a_share())}
        return Wanted(
            self.disk.fingerprints,
            self.found.manifest.versions,
            pinned,
            # A promoted shadow must count as the latest version before its routing comes into force.
            self._asked_routing.shadow,
            [number for number, share in self.traffic.items() if share],
            self._disproved(),
        )

    def update_routing(self) -> None:
        """New routing comes into force once its versions can answer, so that no request is lost to it."""
        asked, disproved = self._asked_routing, self._disproved()
        serving = [entry for entry in self.entries if serves(entry) and entry not in disproved]
        failed = {entry.number for entry in self.entries if entry.phase == "failed"}
        # An edit counts as a whole, so its routing also waits for the versions to load with its other keys.
        up_to_date = {entry.number for entry in serving if self.disk.has_the_settings_of(entry.source)}
        live = self.default_entry() if asked != self.routing else None
        # Where no version answers yet, there is no working routing to protect.
        if live and serves(live) and not (asked.versions <= up_to_date and up_to_date - {asked.shadow}):
            self._incumbent = live.number if self._incumbent is None else self._incumbent
        else:
            if asked != self.routing:
                log.info("The routing of %s is now: %s.", self.name, asked.describe())
            self.routing, self._incumbent = asked, None
        lost = failed - {entry.number for entry in serving}
        self.traffic = self._shares_among(self.disk.fingerprints.keys() - lost)
        self._report(self.disk.settings_error or asked.problem(self.disk.fingerprints, failed - up_to_date))

    def _report(self, problem: str | None) -> None:
        if problem and (self.disk.settings_error or self._asked_routing != self.routing):
            problem += " The routing is as it was before this edit."
        elif problem:
            problem += f" The rest is in force: {self.routing.describe(self.traffic)}."
        if problem and problem != self.routing_error:
            log.error("Model %s: %s", self.name, problem)
        self.routing_error = problem

    def _split(self) -> Mapping[int, float]:
        """The shares that would be in force if every version could answer."""
        split = {
            number: share for number, share in self.routing.traffic.items() if number != self.routing.shadow
        }
        return split or ({} if self._incumbent is None else {self._incumbent: 100})

    def _with_a_share(self) -> list[int]:
        return [number for number, share in self._split().items() if share]

    def _shares_among(self, usable: set[int]) -> Mapping[int, float]:
        """A failed version's share goes to the others, or if none is left, to the version before them."""
        split, named = self._split(), self._with_a_share()
        if usable.issuperset(named):
            return split
        if total := sum(split[number] for number in usable.intersection(named)):
            return {
                number: round(100 * share / total, 6) for number, share in split.items() if number in usable
            }
        before = [number for number in usable if number < min(named) and number != self.routing.shadow]
        return {max(before): 100} if before else split

    def _disproved(self) -> list[Entry]:
        """The running entries whose files have failed a golden case that was added later."""
        failures = [entry for entry in self.entries if entry.has_failed_a_check and entry.phase == "failed"]
        return [
            entry
            for entry in self.entries
            if entry.phase == "ready" and any(each.source.rechecks(entry.source) for each in failures)
        ]

    def default_entry(self) -> Entry | None:
        """For a request that names no version: the one that it reaches, or that explains why none answers."""
        entries = [entry for entry in self.entries if entry.number != self.routing.shadow]
        if self.traffic:
            # A version that has lost its share still answers while its successor loads.
            numbers = self._with_a_share()
            entries = [e for e in entries if self.traffic.get(e.number) or e.number in numbers] or entries
        return entries[0] if len(entries) == 1 else max(entries, key=self._rank, default=None)

    def shadow_entry(self) -> Entry | None:
        return max((e for e in self.entries if e.number == self.routing.shadow), key=self._rank, default=None)

    def find(self, version: str | None) -> Entry:
        if version is None:
            if entry := self.default_entry():
                return entry
            raise NotFound(f"Model {self.name!r} has only a shadow, which answers no caller; see model.yaml.")
        number = self._number_of(version)
        if entries := [entry for entry in self.entries if entry.number == number]:
            return entries[0] if len(entries) == 1 else max(entries, key=self._rank)
        listed = ", ".join([*map(str, sorted({e.number for e in self.entries})), *self.routing.aliases])
        raise NotFound(f"Model {self.name!r} has no version {quote(version)} loaded; it has {listed}.")

    def choose(self, version: str | None, routing_key: bytes | None) -> Entry:
        """Like `find`, but requests that name no version are spread as `traffic` says."""
        if version is None and self.traffic:
            able = {entry.number for entry in self.entries if entry.can_answer}
            if (number := share_for(self.name, routing_key, self.traffic, able)) is not None:
                version = str(number)
        return self.find(version)

    def _rank(self, entry: Entry) -> tuple[float, ...]:
        if not entry.can_answer:
            return 0, _PREFERENCE[entry.phase], entry.number
        listed = self.found and self.found.manifest.versions
        return (
            1,
            self.traffic.get(entry.number, 0),
            not isinstance(listed, tuple) or entry.number in listed,
            entry.number,
            _PREFERENCE[entry.phase],
        )

    def _number_of(self, version: str) -> int | None:
        if version.isascii() and version.isdigit() and len(version) < 100:
            return int(version)
        return self.routing.aliases.get(version)
