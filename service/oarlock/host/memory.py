"""How much memory a process has, as Linux tells it. Elsewhere, and for one that has ended, it is 0."""

import os
from contextlib import suppress
from pathlib import Path

from oarlock.host.cgroups import cgroup_folders

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def resident_bytes(pid: int) -> int:
    return _pages(pid)[0] * _PAGE_BYTES


def own_bytes(pid: int | None = None) -> int:
    """A process's memory, without the libraries and other files that it shares with others."""
    resident, shared = _pages(pid or os.getpid())
    return (resident - shared) * _PAGE_BYTES


def available_bytes(root: Path = Path("/")) -> int:
    """What more processes could take, on the machine and within the cgroup's limit."""
    room = [_PAGE_BYTES * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError, ValueError):
        room.append(_figure(root / "proc/meminfo", "MemAvailable:") << 10)
    for folder, is_v1 in cgroup_folders("memory", root):
        limit, used = ("memory.limit_in_bytes", "total_rss") if is_v1 else ("memory.max", "anon")
        with suppress(OSError, ValueError):  # No such file, or "max".
            room.append(int((folder / limit).read_text()) - _figure(folder / "memory.stat", used))
    return max(min(room), 0)


def _figure(file: Path, name: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(name) + 1])


def _pages(pid: int) -> tuple[int, int]:
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except (OSError, ValueError):
        return 0, 0
    return int(resident), int(shared)
