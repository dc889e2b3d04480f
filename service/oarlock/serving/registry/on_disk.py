"""What the scans have shown of one model, as far as it can be believed."""

from collections.abc import Collection, Hashable
from math import inf
from time import monotonic

from oarlock.repository.scan import ModelFolder
from oarlock.repository.source import Source
from oarlock.serving.registry.routing import Routing

# A file that is being written or uploaded is empty or gone at first, and that would promote a shadow.
_EMPTY_FILE_SECONDS = 10


class OnDisk:
    def __init__(self) -> None:
        self.found: ModelFolder | None = None
        """The latest scan whose settings were accepted."""
        self.settings_error: str | None = None
        """Why those of later scans are not."""
        self.fingerprints: dict[int, Hashable | None] = {}
        """By version. None stands for files that are still changing."""
        self.changed_at: dict[int, float] = {}
        """When each version's files last changed, unless they are known to be whole."""
        self.has_lost_a_version = False
        self._last_scan: ModelFolder | None = None
        self._is_settled = False
        self._settings_changed_at = -inf

    def has_settled_on(self, found: ModelFolder) -> bool:
        """Whether two scans have agreed on `found`, so that a third need not be compared."""
        return self._is_settled and self._last_scan is found

    def absorb(self, found: ModelFolder, is_trusted: bool, is_running: bool) -> None:
        """A change counts once two scans agree on it, unless it `is_trusted`, as at start."""
        running = self.found if is_running and self.found and not self.found.error else None
        routing = Routing.of(found.manifest)
        if not running and routing.leaves_a_guess(found.sources):
            found = found.refused(
                f"{routing.problem(found.sources)} Without it, no version is sure to be meant."
            )
        earlier = found if is_trusted else self._last_scan
        before, now = earlier.fingerprints if earlier else {}, found.fingerprints
        previous = earlier or self.found or found
        is_confirmed = (previous.error, previous.manifest) == (found.error, found.manifest)
        if not is_confirmed:
            self._settings_changed_at = monotonic()
        elif running and not is_trusted and _has_lost_its_routing(found, running):
            is_confirmed = monotonic() - self._settings_changed_at >= _EMPTY_FILE_SECONDS
        if is_confirmed:
            self.settings_error = _objection(found, running) if running else None
        self._note_changes(found, is_trusted)
        if is_confirmed and not self.settings_error:
            self.found = found
            # A version that is missing from one scan only may be in the middle of a swap.
            self.fingerprints = dict.fromkeys(before)
            for number, source in found.sources.items():
                is_whole = before[number] == now[number] if number in before else source.renamed_into_place
                self.fingerprints[number] = now[number] if is_whole else None
        else:
            # The settings may be meant to keep a new version from callers, so only removals count.
            self._keep_only({*before, *now})
        self._last_scan, self._is_settled = found, is_confirmed and before == now
        self.has_lost_a_version = bool(before.keys() - now.keys())

    def forget_lost_versions(self, found: ModelFolder) -> None:
        """Forget the versions that both this scan and the last one missed."""
        self._keep_only({*found.sources, *(self._last_scan.sources if self._last_scan else ())})
        self.has_lost_a_version = False

    def withdraw(self) -> None:
        self.found = None

    def miss(self) -> None:
        """A scan has not found the model. The second such scan in a row is believed."""
        if self._last_scan is None:
            self.found = None
        self._last_scan = None

    def still_has(self, source: Source) -> bool:
        """Whether these very files are in their place, so that they could be loaded again."""
        scan = self.found if self._last_scan is None or self._last_scan.error else self._last_scan
        now = scan.sources.get(source.version) if scan else None
        return now is not None and now.members == source.members

    def has_the_settings_of(self, source: Source) -> bool:
        """Whether a version's settings are current.

        If its files on disk are broken, its old ones count as current.
        """
        now = self.found.sources.get(source.version) if self.found else None
        return now is None or now.error is not None or now.settings == source.settings

    def _note_changes(self, found: ModelFolder, is_trusted: bool) -> None:
        earlier = self._last_scan.sources if self._last_scan else {}
        for number, source in () if found.error else found.sources.items():
            old = earlier.get(number)
            if is_trusted or source.renamed_into_place:
                self.changed_at[number] = -inf
            elif old is None or (old.members, old.has_own_manifest) != (
                source.members,
                source.has_own_manifest,
            ):
                self.changed_at[number] = monotonic()

    def _keep_only(self, numbers: Collection[int]) -> None:
        self.fingerprints = {n: each for n, each in self.fingerprints.items() if n in numbers}


def _has_lost_its_routing(new: ModelFolder, running: ModelFolder) -> bool:
    return not new.manifest.model_fields_set and bool(Routing.of(running.manifest).versions)


def _objection(new: ModelFolder, running: ModelFolder) -> str | None:
    """Why the new settings must not replace those that are running."""
    if new.error or new.manifest == running.manifest:
        return new.error
    newly_missing = new.missing if new.missing != running.missing else None
    return newly_missing or Routing.of(new.manifest).problem(new.sources)
