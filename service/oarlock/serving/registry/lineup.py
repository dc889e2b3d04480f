"""One model in the registry: what is on disk, its entries, and the routing in force."""

import logging
from collections.abc import Hashable, Iterable
from dataclasses import replace

from oarlock.errors import NotFound, quote
from oarlock.repository.scan import Found
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.policy import Wanted
from oarlock.serving.registry.routing import NO_ROUTING, Routing

log = logging.getLogger(__name__)

_PREFERENCE = {"ready": 5, "idle": 4, "loading": 3, "failed": 2, "draining": 1, "stopped": 0}


class Lineup:
    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: list[Entry] = []
        self.found: Found | None = None
        self.is_unloaded = False
        self.is_offered = False
        """`found` comes from `Registry.offer`, not from a scan."""
        self.is_settled = False
        """Two scans agree on it, so a third that finds the same can be skipped."""
        self.has_lost_a_version = False
        self.routing = NO_ROUTING
        self.routing_error: str | None = None
        self.load: str | None = None
        self._asked_routing = NO_ROUTING
        self._wanted = Wanted({})
        self._last_scan: dict[int, Hashable] = {}

    def absorb(self, found: Found, is_trusted: bool) -> None:
        """A change counts once two scans agree on it, unless it `is_trusted`, as at start."""
        scan, self.is_offered = found.fingerprints, False
        earlier, self._last_scan = scan if is_trusted else self._last_scan, scan
        # A version that is missing from one scan only may be in the middle of a swap.
        fingerprints: dict[int, Hashable | None] = dict.fromkeys(earlier)
        for number, now in scan.items():
            is_whole = earlier.get(number) == now or (
                number not in earlier and found.sources[number].renamed_into_place
            )
            fingerprints[number] = now if is_whole else None
        self._wanted = replace(self._wanted, fingerprints=fingerprints)
        is_confirmed = is_trusted or self.found is None or _settings_of(self.found) == _settings_of(found)
        if is_confirmed:
            self._wanted = replace(self._wanted, versions=found.versions)
            if found.manifest is not None:
                self._asked_routing, self.load = Routing.of(found.manifest), found.manifest.load
        self.found, self.is_settled = found, is_confirmed and earlier == scan
        self.has_lost_a_version = bool(earlier.keys() - scan.keys())

    def forget_lost_versions(self, found: Found) -> None:
        """Those that the last scan missed, and this one too."""
        fingerprints = self._wanted.fingerprints
        kept = {n: each for n, each in fingerprints.items() if n in self._last_scan or n in found.sources}
        self._wanted, self.has_lost_a_version = replace(self._wanted, fingerprints=kept), False

    def miss(self) -> None:
        """A scan has not found it. The second such scan in a row is believed."""
        if not self._last_scan:
            self.found, self.is_unloaded = None, False
        self._last_scan, self.is_settled = {}, False

    def wanted(self, steps: Iterable[str]) -> Wanted:
        """`steps` are the versions of it that pipelines name."""
        routings = [self.routing]
        if not self._asked_routing.problem(self._wanted.fingerprints):
            routings.append(self._asked_routing)
        pinned = {number for routing in routings for number in routing.versions}
        pinned |= {number for step in steps if (number := self._number_of(step)) is not None}
        # A version that is promoted is the latest from then on, before the new routing is in force.
        shadow = routings[-1].shadow
        is_alone = self._wanted.fingerprints.keys() == {shadow}
        return replace(self._wanted, pinned=pinned, shadow=None if is_alone else shadow)

    def update_routing(self) -> None:
        """New routing comes into force once its versions can answer, so that no request is lost to it."""
        asked, serving = self._asked_routing, {e.number for e in self.entries if e.phase in ("ready", "idle")}
        problem = asked.problem(self._wanted.fingerprints)
        failed = {entry.number for entry in self.entries if entry.phase == "failed"} - serving
        for key, number in asked.named():
            if number in failed and not problem:
                problem = f"model.yaml: {key}: version {number} has failed to load."
        # Where nothing answers yet, there is no good routing to keep, and this one is the best there is.
        answering = serving - {asked.shadow}
        if not serving or (not problem and answering and asked.versions - {asked.shadow} <= answering):
            self.routing = asked
        if problem and problem != self.routing_error:
            log.error("The routing of %s is not changed. %s", self.name, problem)
        self.routing_error = problem

    def find(self, version: str | None) -> Entry:
        """The entry that a request reaches, or else the one that best explains why none can answer."""
        entries, routing = self.entries, self.routing
        if version is not None:
            number = self._number_of(version)
            entries = [entry for entry in entries if entry.number == number]
            if not entries:
                listed = ", ".join([*map(str, sorted({e.number for e in self.entries})), *routing.aliases])
                raise NotFound(
                    f"Model {self.name!r} has no version {quote(version)} loaded; it has {listed}."
                )
        elif routing.traffic:
            entries = [entry for entry in entries if routing.traffic.get(entry.number)] or entries
        elif routing.shadow is not None:
            entries = [entry for entry in entries if entry.number != routing.shadow] or entries
        return entries[0] if len(entries) == 1 else max(entries, key=self._rank)

    def choose(self, version: str | None, routing_key: bytes | None) -> Entry:
        """Like `find`, but requests that name no version are spread as `traffic` says."""
        if version is None and self.routing.traffic:
            able = {entry.number for entry in self.entries if entry.can_answer}
            if (number := self.routing.share_for(self.name, routing_key, able)) is not None:
                version = str(number)
        return self.find(version)

    def _rank(self, entry: Entry) -> tuple[float, ...]:
        if not entry.can_answer:
            return 0, _PREFERENCE[entry.phase], entry.number
        asked, listed = self._asked_routing, self._wanted.versions
        # Until a new split is in force, the version that has been answering goes on.
        awaits_a_split = bool(asked.traffic) and asked != self.routing and not self.routing_error
        return (
            1,
            entry.number != asked.shadow,
            self.routing.traffic.get(entry.number, 0),
            not isinstance(listed, tuple) or entry.number in listed,
            -self.entries.index(entry) if awaits_a_split else entry.number,
            _PREFERENCE[entry.phase],
        )

    def _number_of(self, version: str) -> int | None:
        if version.isascii() and version.isdigit() and len(version) < 100:
            return int(version)
        return self.routing.aliases.get(version)


def _settings_of(found: Found) -> object:
    return found.versions, found.manifest and (Routing.of(found.manifest), found.manifest.load)
