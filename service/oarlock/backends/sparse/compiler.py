"""Compiling the kernels with Numba, which is imported only once a kernel is asked for."""

import fcntl
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

Kernel = Callable[..., Any]

_cache_dir: Path | None = None


def keep_compiled_in(cache_dir: Path) -> None:
    """Where this process keeps machine code for the next one, unless the user has set NUMBA_CACHE_DIR."""
    global _cache_dir
    _cache_dir = cache_dir


def read_only(dtype: object, rank: int = 1) -> str:
    """An argument that is only read. Writable arrays fit it too, so one compiled form serves both."""
    return f"Array({dtype}, {rank}, 'C', readonly=True)"


@cache
def compiled(function: Kernel, *argument_types: str) -> Kernel:
    """The function as machine code that releases the GIL. Other argument types raise, and never compile."""
    import numba

    def build(cached: bool) -> Kernel:
        signature = f"({', '.join(argument_types)},)"
        kernel: Kernel = numba.njit(signature, nogil=True, error_model="numpy", cache=cached)(function)
        return kernel

    if root := os.environ.get("NUMBA_CACHE_DIR") or _cache_dir:
        folder = Path(root) / "sparse-kernels"
        with suppress(OSError):  # A cache that cannot be written costs only time.
            folder.parent.mkdir(parents=True, exist_ok=True)
            # Without a lock, two processes may give Numba's files for different signatures the same name.
            with folder.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                folder.mkdir(exist_ok=True)
                # Reload Numba's settings now, or the compiler would do it later and undo the next line.
                numba.config.reload_config()
                numba.config.CACHE_DIR = str(folder)
                try:
                    return build(cached=True)
                except Exception:  # Numba unpickles its files unchecked, so damage raises anything.
                    shutil.rmtree(folder)
    return build(cached=False)
