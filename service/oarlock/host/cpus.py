"""How many CPUs this process may really use. The runtimes would count those of the host."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oarlock.host.cgroups import cgroup_folders

# What /proc/cpuinfo calls a processor's make and instructions, on x86 and on Arm.
_MODEL_KEYS = {"model name", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"}


def usable_cpus(root: Path = Path("/")) -> int:
    return max(1, int(min([allowed_cpus(), *_quotas(root)])))


def allowed_cpus() -> int:
    """The CPUs that this process may run on, though a quota may let it use only some at a time."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_model() -> list[str]:
    lines: list[str] = []
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    return sorted(
        {platform.machine(), *(each for each in lines if each.split(":")[0].strip() in _MODEL_KEYS)}
    )


def _quotas(root: Path) -> Iterator[float]:
    for folder, is_v1 in cgroup_folders("cpu", root):
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_v1 else ["cpu.max"]
        with suppress(OSError, ValueError):  # No such file, or "max".
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
            if quota > 0:
                yield quota / period
