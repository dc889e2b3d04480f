"""The copies that versions are loaded from.

Without them a restarted worker would serve files that the checks refused, and overwriting mapped
weights would change a live model.
"""

import asyncio
import fcntl
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from oarlock.errors import LoadError
from oarlock.repository.source import Member, Source, stamp_of

log = logging.getLogger(__name__)

_FICLONE = 0x40049409
_STEP_BYTES = 8 << 20


class PrivateCopies:
    """One server's folder in the cache. A lock on it tells other servers that its owner is alive."""

    def __init__(self, cache_dir: Path) -> None:
        self._parent = cache_dir / "running"
        self._sources: dict[Path, Source] = {}
        self._parent.mkdir(parents=True, exist_ok=True)
        with _locked(self._parent, fcntl.LOCK_EX):
            for leftover in self._parent.iterdir():
                with suppress(OSError), _locked(leftover, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(leftover)
            self._root = Path(tempfile.mkdtemp(dir=self._parent))
            self._lock = _lock(self._root, fcntl.LOCK_EX)

    async def restore_if_deleted(self) -> None:
        """People clear caches, and a worker that restarts needs its files."""
        if not (self._root / ".lock").exists():
            with suppress(OSError):
                await asyncio.to_thread(self._restore, dict(self._sources))

    def _restore(self, sources: dict[Path, Source]) -> None:
        log.warning("The cache was deleted, so the loaded versions are copied into it again.")
        self._parent.mkdir(parents=True, exist_ok=True)
        with _locked(self._parent, fcntl.LOCK_EX):
            self._root.mkdir(mode=0o700, exist_ok=True)
            lost, self._lock = self._lock, _lock(self._root, fcntl.LOCK_EX)
            os.close(lost)
        for folder, source in sources.items():
            missing = tuple(member for member in source.members if not (folder / member.name).exists())
            try:
                _copy_all(replace(source, members=missing), folder, threading.Event())
            except LoadError as error:
                shutil.rmtree(
                    folder, ignore_errors=True
                )  # Other files than those checked must not be served.
                log.error("%s version %d cannot be restored: %s", source.name, source.version, error)

    def close(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
        os.close(self._lock)

    @asynccontextmanager
    async def of(self, source: Source) -> AsyncIterator[Path]:
        folder = self._root / os.urandom(8).hex()
        given_up = threading.Event()
        copying = asyncio.create_task(asyncio.to_thread(_copy_all, source, folder, given_up))
        try:
            await asyncio.shield(copying)
            self._sources[folder] = source
            yield folder
        finally:
            self._sources.pop(folder, None)
            given_up.set()
            await asyncio.shield(_remove(folder, copying))


async def _remove(folder: Path, copying: asyncio.Task[None]) -> None:
    await asyncio.gather(copying, return_exceptions=True)
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _lock(folder: Path, how: int) -> int:
    """A flock on a file within the folder: NFS cannot lock a folder itself."""
    descriptor = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = _lock(folder, how)
    try:
        yield
    finally:
        os.close(descriptor)


def _copy_all(source: Source, folder: Path, given_up: threading.Event) -> None:
    try:
        for member in source.members:
            _copy(member, folder / member.name, given_up)
        for member in source.members:
            if stamp_of(member.path) != member.stamp:
                raise LoadError(f"{member.name} changed while it was being read.")
    except OSError as error:
        raise LoadError(f"{member.name} could not be copied into the cache: {error.strerror}.") from None


def _copy(member: Member, target: Path, given_up: threading.Event) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with member.path.open("rb") as original, target.open("wb") as copy:
        try:
            # The copy costs nothing where the file system has reflinks.
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:
            while not given_up.is_set() and (block := original.read(_STEP_BYTES)):
                copy.write(block)
