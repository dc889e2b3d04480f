"""How much memory a process has, as Linux tells it. Elsewhere, and for one that has ended, it is 0."""

import os
from pathlib import Path

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def resident_bytes(pid: int) -> int:
    return _pages(pid)[0] * _PAGE_BYTES


def own_bytes(pid: int | None = None) -> int:
    """Without the libraries and other files that it shares with other processes."""
    resident, shared = _pages(pid or os.getpid())
    return (resident - shared) * _PAGE_BYTES


def _pages(pid: int) -> tuple[int, int]:
    try:
        _, resident, shared, *_ = Path(f"/proc/{pid}/statm").read_text().split()
    except (OSError, ValueError):
        return 0, 0
    return int(resident), int(shared)
