"""The models that pipelines run, which stay loaded for as long as those pipelines are listed."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from oarlock.errors import NotFound
from oarlock.repository.source import Source
from oarlock.serving.registry.entry import Entry
from oarlock.serving.registry.lineup import ModelVersions

Need = tuple[str, str | None]
"""A model that a pipeline runs, and the version if it names one."""
_Key = tuple[str, int, Hashable]


class Needs:
    def __init__(self) -> None:
        # Keyed by files, not by version, so that a broken edit does not unload what the running pipeline
        # needs.
        self._by_pipeline: dict[_Key, Sequence[Need]] = {}

    def declare(self, pipeline: Source, needs: Sequence[Need]) -> None:
        self._by_pipeline[_key(pipeline)] = needs

    def release(self, pipeline: str, listed: Iterable[Source]) -> set[str]:
        """Forget the pipeline's versions that are not `listed`. Returns the models that they needed."""
        gone = {key for key in self._by_pipeline if key[0] == pipeline}.difference(map(_key, listed))
        return {model for key in gone for model, _ in self._by_pipeline.pop(key)}

    def versions_of(self, model: str) -> list[str]:
        return [
            each for needs in self._by_pipeline.values() for name, each in needs if name == model and each
        ]

    def entries(self, lineups: Mapping[str, ModelVersions]) -> Iterator[Entry]:
        """The entries that a loaded or loading pipeline runs."""
        for key, needs in self._by_pipeline.items():
            if any(
                _key(e.source) == key and e.phase in ("loading", "ready") for e in lineups[key[0]].entries
            ):
                for name, version in needs:
                    if name in lineups and lineups[name].entries:
                        with suppress(NotFound):
                            yield lineups[name].find(version)


def _key(pipeline: Source) -> _Key:
    return pipeline.name, pipeline.version, pipeline.fingerprint
