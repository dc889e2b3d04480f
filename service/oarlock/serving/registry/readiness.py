"""Whether this server should get traffic."""

from collections.abc import Iterator

from oarlock.serving.registry.manager import Registry


class Readiness:
    """At start every model must be ready, so that a bad rollout never replaces good replicas.

    Afterwards one ready model is enough.
    """

    def __init__(self, registry: Registry, mode: str) -> None:
        self.stopping = False
        self._registry = registry
        self._mode = mode
        self._found_at_start: set[str] = set()
        self._has_started = False

    def begin(self) -> None:
        """Call it after the first scan."""
        self._has_started = False
        self._found_at_start = {entry.name for entry in self._registry.entries()}
        self._registry.watchers.add(self._watch_start)
        self._watch_start()

    def why_not(self) -> str | None:
        if self.stopping:
            return "The server is shutting down."
        if not self._has_started and (awaited := self._awaited()):
            return awaited
        return None if any(self._answering()) else "No model can answer."

    def _answering(self) -> Iterator[str]:
        """The models that answer. One whose only ready version is its shadow does not."""
        for lineup in self._registry.lineups():
            if (entry := lineup.default_entry()) and entry.can_answer:
                yield lineup.name

    def _watch_start(self) -> None:
        if self._awaited() is None:
            self._has_started = True
            self._registry.watchers.discard(self._watch_start)

    def _awaited(self) -> str | None:
        entries = list(self._registry.entries())
        ready = set(self._answering())
        # Wait for all versions, or the first to load would get the others' traffic.
        ready -= {
            e.name for e in entries if e.phase == "loading" and self._registry.routing_of(e.name).versions
        }
        blocking = ("loading", "failed") if self._mode == "all" else ("loading",)
        waiting = {entry.name for entry in entries if entry.state in blocking} & (
            self._found_at_start - ready
        )
        if waiting:
            # This route needs no key, so it names no model.
            return f"Not every model found at start is ready ({len(waiting)} left); /models says why."
        return None if ready else "No model is ready."
