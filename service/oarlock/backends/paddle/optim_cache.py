"""Optimised programs, kept between starts.

Paddle never checks that its cache is current or whole. So it only ever sees a private folder: an entry is
linked in and verified before a load, and what a load wrote is published by rename.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import paddle
from paddle import inference

from oarlock.backends.base import LoadSpec
from oarlock.backends.paddle.config import Options, build_config
from oarlock.errors import LoadError

MAX_BYTES = 4 << 30
_DIGESTS = "digests.json"
_SAVED_LEGACY_FILES = ("_optimized.pdmodel", "_optimized.pdiparams")
_PRIVATE = ".private-"
_ABANDONED_SECONDS = 3600


class OptimCache:
    def __init__(self, spec: LoadSpec) -> None:
        chosen = spec.manifest.paddle.optim_cache_dir
        # A folder of our own, since old entries are deleted from it.
        root = spec.cache_dir / (chosen.expanduser() if chosen else "") / "paddle-optim"
        self._root: Path | None = root
        try:
            root.mkdir(parents=True, exist_ok=True)
            TemporaryDirectory(prefix=_PRIVATE, dir=root).cleanup()
        except OSError as error:
            if chosen:
                raise LoadError(f"paddle.optim_cache_dir cannot be written: {error.strerror}.") from None
            self._root = None

    @contextmanager
    def private_folder(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix=_PRIVATE, dir=self._root, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def create_predictor(self, options: Options, graph: Path, params: Path | None) -> tuple[Any, str]:
        """The predictor, and what the cache did: `hit`, `built`, or `skipped: REASON`."""

        def create(folder: Path | None) -> Any:
            config = build_config(options, str(graph), str(params or ""))
            if folder:
                config.set_optim_cache_dir(str(folder))
                config.use_optimized_model(True)  # Without this, nothing is written or read.
            return inference.create_predictor(config)

        def create_from_saved(folder: Path) -> Any:
            if not options.shares_buffers:
                return create(folder)
            # Where Paddle reads its cache itself, it gives every intermediate tensor a buffer of its own.
            config = build_config(options, *(str(folder / name) for name in _SAVED_LEGACY_FILES))
            config.switch_ir_optim(False)
            return inference.create_predictor(config)

        if not self._root:
            return create(None), "skipped: the cache folder cannot be written"
        if not params:
            return create(None), "skipped: the program has no weights"
        if why := _why_useless(options):
            return create(None), f"skipped: {why}"
        entry = self._root / _key(options, graph, params)
        if predictor := self._load(entry, create_from_saved):
            return predictor, "hit"
        with self.private_folder() as folder:
            try:
                predictor = create(folder)
            except Exception:  # Saving may be what failed: a full disk, or an op that cannot be saved.
                return create(None), "skipped: Paddle could not save the optimised program"
            with suppress(OSError):  # Another worker published it first.
                (folder / _DIGESTS).write_text(json.dumps(_digests(folder)))
                folder.rename(entry)
        _evict(self._root)
        return predictor, "built"

    def _load(self, entry: Path, create: Callable[[Path], Any]) -> Any:
        if not entry.exists():
            return None
        with self.private_folder() as folder, suppress(Exception):
            for path in entry.iterdir():
                try:
                    os.link(path, folder / path.name)
                except OSError:
                    shutil.copyfile(path, folder / path.name)
            if json.loads((folder / _DIGESTS).read_text()) == _digests(folder):
                os.utime(entry)
                return create(folder)
        shutil.rmtree(entry, ignore_errors=True)
        return None


def _why_useless(options: Options) -> str | None:
    if not options.cached:
        return "the predictor was made for a comparison with oneDNN"
    if options.onednn and not options.legacy:
        return "Paddle cannot read back a .json program that it optimised for oneDNN"
    if options.tensorrt:
        return "TensorRT builds its engines from the shapes that it meets"
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digests(folder: Path) -> dict[str, str]:
    return {path.name: _digest(path) for path in folder.iterdir() if path.name != _DIGESTS}


def _key(options: Options, graph: Path, params: Path) -> str:
    """Everything that Paddle's passes look at. Servers on different hardware may share a cache."""
    core = paddle.base.core
    hardware = [core.supports_bfloat16(), core.supports_bfloat16_fast_performance(), core.supports_int8()]
    if options.gpu is not None:
        hardware.append(paddle.device.cuda.get_device_name(options.gpu))
    runtime = paddle.__version__, paddle.version.commit, paddle.version.cuda()
    facts = _digest(graph), _digest(params), runtime, hardware, replace(options, threads=1)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _evict(root: Path) -> None:
    """Delete the entries used longest ago, and the private folders of workers that were killed."""
    entries = []
    for folder in root.iterdir():
        with suppress(OSError):  # Other workers are deleting too.
            used = folder.stat().st_mtime
            if not folder.name.startswith(_PRIVATE):
                entries.append((used, sum(path.stat().st_size for path in folder.iterdir()), folder))
            elif time.time() - used > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
    total = 0
    for _, size, folder in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            shutil.rmtree(folder, ignore_errors=True)
