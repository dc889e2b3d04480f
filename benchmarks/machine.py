"""What the figures were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.peer_environments import PACKAGES


def describe_machine():
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    ours = [f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "paddlepaddle", "numba")]
    peers = [re.sub(r"(\[.*\])?==", " ", packages[0]) for packages in PACKAGES.values()]
    return {
        "cpu": named[1] if named else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "software": [f"Python {platform.python_version()}", *ours, *peers],
    }
