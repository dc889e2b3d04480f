"""--record-dir: a share of real requests with their answers, as golden cases in a folder for each model."""

import asyncio
import logging
import os
import random
import re
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import orjson

from oarlock.checks.golden_files import as_case_arrays
from oarlock.codecs.npz import write_npz
from oarlock.errors import OarlockError, SetupError, for_the_log
from oarlock.serving.golden_items import changed_options
from oarlock.serving.registry.entry import Entry
from oarlock.settings import Settings
from oarlock.spec.limits import MIB
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Coo, Outputs, Tensors, dense_bytes
from oarlock.tasks.forms import write_items
from oarlock.tasks.items import Anything, Item, Options, Table

log = logging.getLogger(__name__)

Files = dict[str, bytes]
"""A case's files, by suffix."""

_MOST_WAITING = 16
_OWN_FILE = re.compile(r"\d{8}-\d{6}-\d{6}-v\d+-[0-9a-f]{4}\.\w+")


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.record_dir
        self._share = settings.record_share if self._folder else 0
        self._limit = settings.record_mb * MIB
        self._writer = ThreadPoolExecutor(1, "oarlock-recorder")
        self._waiting: set[asyncio.Future[None]] = set()
        self._kept: deque[tuple[list[Path], int]] = deque()
        """Each case's files and size, the oldest first. Only the writer's thread touches it."""
        self._kept_bytes = 0
        self._has_complained = False
        if self._folder:
            try:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._count_earlier_cases(self._folder)
            except OSError as error:
                raise SetupError(f"--record-dir {self._folder} cannot be used: {error.strerror}.") from None

    def wants_one(self) -> bool:
        return self._share > 0 and random.random() < self._share

    def keep_tensors(self, entry: Entry, signature: Signature, tensors: Tensors, outputs: Outputs) -> None:
        def files() -> Files:
            dense = [
                t
                for name, t in tensors.items()
                if isinstance(t, Coo) and not signature.input(name).stays_sparse
            ]
            if sum(dense_bytes(tensor.shape, tensor.dtype) for tensor in dense) > self._limit:
                return {}
            inputs = as_case_arrays(tensors, signature)
            return {".npz": write_npz(outputs | inputs)}

        self._keep(entry, files)

    def keep_items(self, entry: Entry, items: Sequence[Item], options: Options, pieces: list[bytes]) -> None:
        self._keep(entry, partial(item_case, items, options, pieces))

    async def close(self) -> None:
        await asyncio.gather(*self._waiting)

    def _keep(self, entry: Entry, make: Callable[[], Files]) -> None:
        assert self._folder is not None
        if len(self._waiting) >= _MOST_WAITING:
            return
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-v{entry.version}-{os.urandom(2).hex()}"
        stem = self._folder / entry.name / name
        self._waiting.add(future := asyncio.wrap_future(self._writer.submit(self._write, stem, make)))
        future.add_done_callback(self._waiting.discard)

    def _write(self, stem: Path, make: Callable[[], Files]) -> None:
        try:
            files = make()
            size = sum(map(len, files.values()))
            if not files or size > self._limit:
                return
            self._make_room(size)
            stem.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._kept.append(([stem.with_suffix(suffix) for suffix in files], size))
            self._kept_bytes += size
            draft = stem.with_name(f".{stem.name}")
            for suffix, data in files.items():
                try:
                    draft.write_bytes(data)
                    draft.replace(stem.with_suffix(suffix))
                finally:
                    draft.unlink(missing_ok=True)
            self._has_complained = False
        except (OSError, OarlockError) as error:
            if not self._has_complained:
                reason = error if isinstance(error, OSError) else for_the_log(error)
                log.warning("A request was not recorded: %s", reason)
            self._has_complained = True

    def _make_room(self, size: int) -> None:
        while self._kept and self._kept_bytes + size > self._limit:
            paths, freed = self._kept.popleft()
            self._kept_bytes -= freed
            for path in paths:
                path.unlink(missing_ok=True)

    def _count_earlier_cases(self, folder: Path) -> None:
        """Only files named as the recorder names them count, so that it never deletes any other."""
        cases: dict[str, list[Path]] = {}
        for path in folder.glob("*/*"):
            if _OWN_FILE.fullmatch(path.name):
                cases.setdefault(path.stem, []).append(path)
        self._kept.extend((paths, sum(p.stat().st_size for p in paths)) for _, paths in sorted(cases.items()))
        self._kept_bytes = sum(size for _, size in self._kept)


def item_case(items: Sequence[Item], options: Options, pieces: Sequence[bytes]) -> Files:
    """The case's JSON is written last, so that it never exists without its input file."""
    case = changed_options(options)
    files: Files = {}
    if (given := write_items(items)) is not None:
        case["input"] = given
    elif len(items) == 1 and isinstance(first := items[0], Table | Anything):
        files[".csv" if isinstance(first, Table) else ".dat"] = first.data
    else:
        return {}
    case["results"] = orjson.Fragment(b"[%b]" % b",".join(filter(None, pieces)))
    return files | {".json": orjson.dumps(case)}
