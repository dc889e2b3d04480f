"""Times one library in a process of its own: `runner ENGINE MODEL_FOLDER ANSWER_FILE`.

Each line of input is a number of voxels and of seconds. Each line of output is the figures as JSON,
and the last run's result is then in ANSWER_FILE.
"""

import json
import os
import statistics
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.sparse.engines import ENGINES
from benchmarks.sparse.net import cloud, scan

FEWEST_CALLS = 3  # The first after a change of size is slower, and must not be the median.


def time_calls(call, seconds):
    """The median milliseconds of a call, and the last result. With no `seconds` there is a single call."""
    times = []
    while len(times) < (FEWEST_CALLS if seconds else 1) or sum(times) < seconds:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times), result


def _peak_mb(call):
    """Only NumPy's arrays are traced. Oarlock's kernels allocate nothing else, unlike Paddle and PyTorch."""
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main(engine, folder, answer_file):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries print too.
    run = ENGINES[engine](Path(folder))
    inputs = (lambda voxels: [scan(voxels)]) if engine == "voxelise" else cloud
    run(*inputs(100))
    for line in sys.stdin:
        voxels, seconds = json.loads(line)
        call = partial(run, *inputs(voxels))
        figures = {"peak_mb": _peak_mb(call)} if engine == "kernels" else {}
        figures["ms"], (indices, values) = time_calls(call, seconds)
        np.savez(answer_file, indices=indices, values=values)
        print(json.dumps(figures), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
