"""Noticing a change among many models cheaply: reading a model costs as much as a hundred stat calls."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oarlock.repository.model_reader import ModelReader
from oarlock.repository.source import ModelFolder, Stamp, stamp_of

_STAMPS_PER_SCAN = 2500
# Some network file systems do not stamp a folder when its entries change, so these are read regardless.
_READS_PER_SCAN = 4
# A file's clock ticks coarsely, so a second change within a tick may leave its stamp as it was.
_TICK_NS = 50_000_000
_SETTINGS_FILES = ("model.yaml", "model.yml", "config.pbtxt")


class WatchedModel:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.found = ModelFolder({})
        self.stamps: dict[str, Stamp | None] = {}
        """Of the files and folders that `found` was read from."""
        self.is_settled = False
        """Otherwise the next scan must read it, since the registry takes two equal answers as proof."""
        self._path, self._reader = path, ModelReader(name, path)

    def read(self) -> None:
        began = time.time_ns()
        found = self._reader.read_file() if self._path.is_file() else self._reader.read_folder()
        has_changed = found != self.found and bool(self.found.sources)
        if found != self.found:
            self.found = found
        self.stamps = {path: _stamp(path) for path in map(str, self._depends_on())}
        last_change = max((stamp[2] for stamp in self.stamps.values() if stamp), default=began)
        self.is_settled = not has_changed and last_change < began - _TICK_NS

    def seems_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self.stamps.items())

    def _depends_on(self) -> Iterator[Path | str]:
        sources = self.found.sources.values()
        folders = {self._path, *(source.folder for source in sources)}
        folders |= {source.folder.parent for source in sources if source.folder.parent.parent == self._path}
        for member in (member for source in sources for member in source.members):
            yield from (member.path, member.path.parent)
        # A broken model may be mended by a change to any of its files.
        is_broken = any(source.error for source in sources)
        for folder in folders:
            yield folder
            with suppress(OSError), os.scandir(folder) as entries:
                yield from (entry.path for entry in entries if is_broken or entry.name in _SETTINGS_FILES)


class RoundRobin:
    """Keeps the cost of a scan level, however many models there are."""

    def __init__(self) -> None:
        self._next_to_stamp = self._next_to_read = 0

    def due(self, models: list[WatchedModel]) -> list[WatchedModel]:
        """Those to read in this scan."""
        if not models:
            return []
        due = [model for model in models if not model.is_settled]
        start = self._next_to_read % len(models)
        due += (models[start:] + models[:start])[:_READS_PER_SCAN]
        self._next_to_read = start + _READS_PER_SCAN

        start, budget = self._next_to_stamp % len(models), _STAMPS_PER_SCAN
        for model in models[start:] + models[:start]:
            if budget <= 0:
                break
            budget -= len(model.stamps)
            self._next_to_stamp += 1
            if model.is_settled and model.seems_changed():
                due.append(model)
        return list(dict.fromkeys(due))


def _stamp(path: str) -> Stamp | None:
    try:
        return stamp_of(path)
    except OSError:
        return None
