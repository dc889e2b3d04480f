"""The results of contests, in the cache. They hold for the same content, versions and CPUs."""

import json
import os
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from oarlock.host.cpus import cpu_model, usable_cpus
from oarlock.host.software import package_versions
from oarlock.repository.source import Source
from oarlock.serving.plans import ContestResults
from oarlock.serving.tuning.rules import is_free_to_lay_out, weight_bytes
from oarlock.version import VERSION


class Store:
    """Its methods block, since they may read all of a model's files."""

    def __init__(self, cache_dir: Path) -> None:
        self._root = cache_dir / "tuned"
        self._kept: dict[Path, ContestResults] = {}
        """An evicted version keeps its results, even if the cache is cleared or cannot be written."""

    def may_have(self, source: Source) -> bool:
        """Does not block, so that a model that was never measured is ready no later for it."""
        folder = self._folder(source)
        return any(path.parent == folder for path in list(self._kept)) or folder.is_dir()

    def get(self, source: Source) -> ContestResults | None:
        path = self._path(source)
        if path not in self._kept:
            with suppress(OSError, ValueError):
                results = ContestResults.model_validate_json(path.read_bytes())
                if results.candidates[0].timings:
                    self._kept[path] = results
        return self._kept.get(path)

    def put(self, source: Source, results: ContestResults) -> None:
        """Raises `OSError`."""
        self._kept[path := self._path(source)] = results
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        draft.write_text(results.model_dump_json(indent=2))
        draft.replace(path)

    def _folder(self, source: Source) -> Path:
        return self._root / str(weight_bytes(source))

    def _path(self, source: Source) -> Path:
        facts = source.content_key(), is_free_to_lay_out(source.manifest), _machine()
        return self._folder(source) / f"{sha256(json.dumps(facts).encode()).hexdigest()[:32]}.json"


@cache
def _machine() -> list[object]:
    return [VERSION, cpu_model(), usable_cpus(), package_versions()]
