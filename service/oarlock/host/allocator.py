"""glibc's malloc, set up for a process that handles arrays of some megabytes again and again."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_BYTES, _LARGEST_KEPT_BLOCK = 96 << 20, 32 << 20
_TUNABLES = (
    "hugetlb=1",  # A model goes through all its weights in each run, which on small pages is a tenth slower.
    # Each aligned array leaves scraps beside it. Cached, they would keep its place from being used again.
    "tcache_count=0",
    "mxfast=0",
)
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


def child_tunables(inherited: str | None) -> str:
    """`GLIBC_TUNABLES` for a child, which glibc reads only at the start. The user's come last, and so win."""
    return ":".join(filter(None, (*(f"glibc.malloc.{each}" for each in _TUNABLES), inherited)))


def reuse_freed_memory() -> None:
    """By default each request's large arrays go back to the kernel, and the next one faults them in again."""
    if _IS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        # One arena, or each thread would keep the memory of its own largest run.
        libc.mallopt(_M_ARENA_MAX, 1)


def give_back_freed_memory() -> None:
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
