"""The sparse net at each size: through HTTP, and in process with each library."""

import base64
import contextlib
import json
import multiprocessing
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import orjson

from benchmarks.failure import BenchmarkError, blaming
from benchmarks.history import ROOT, unpack
from benchmarks.models import OARLOCK_MANIFEST, check_answer
from benchmarks.peer_environments import peer_environment
from benchmarks.processes import child
from benchmarks.rounds import take_turns
from benchmarks.servers import oarlock
from benchmarks.sparse.engines import export
from benchmarks.sparse.net import SHAPE, cloud
from benchmarks.sparse.runner import time_calls
from benchmarks.wire import JSON_HEADERS, Request

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# What a worker sets for itself. Every library gets it, so that none pays for faulting its arrays in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(96 << 20)}
SERVERS = ("predict", "kernels", "kernels-2", "released", "voxelise", "spconv", "paddle")
VOXELS, PADDLE_VOXELS = (10_000, 16_000, 40_000, 100_000), 16_000  # Paddle's cost is quadratic.
SECONDS, ROUNDS = 0.08, 3  # There are many sizes, and one call is already a long sample.
RELEASED = "d480a06"
FEWEST_VOXELS = {"kernels-2": 16_000, "released": 16_000, "voxelise": 10_000}


class Judge:
    """Holds every answer at a size to the first one, so that all the libraries have to agree."""

    def __init__(self):
        self.first = {}

    def check(self, voxels, indices, values):
        order = np.lexsort(indices[::-1])  # spconv's sites come in no order.
        indices, values = indices[:, order], values[order]
        first_indices, first_values = self.first.setdefault(voxels, (indices, values))
        if not np.array_equal(indices, first_indices):
            raise BenchmarkError(f"at {voxels} voxels its active sites differ from those of the first answer")
        check_answer(values, first_values)


def _read_outputs(reply):
    outputs = orjson.loads(reply)["outputs"].values()
    return [
        np.frombuffer(base64.b64decode(one["b64"]), one["dtype"]).reshape(one["shape"]) for one in outputs
    ]


def _through_http(stack, folder):
    running = stack.enter_context(oarlock(folder))

    def run(voxels, seconds):
        indices, values = cloud(voxels)
        fields = {"input": {"indices": indices, "values": values, "shape": SHAPE}, "output_format": "b64"}
        body = orjson.dumps({"model": folder.name, **fields}, option=orjson.OPT_SERIALIZE_NUMPY)
        ms, reply = time_calls(partial(running.client.call, Request("/predict", JSON_HEADERS, body)), seconds)
        return {"ms": ms}, _read_outputs(reply)

    return run


def _in_process(stack, folder, engine):
    python = peer_environment(engine) / "bin" / "python" if engine == "spconv" else sys.executable
    answer, log = (folder.with_name(engine + suffix) for suffix in (".npz", ".log"))
    command = [python, "-m", "benchmarks.sparse.runner", engine, folder, answer]
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": stack.enter_context(log.open("w")),
    }
    variables = ONE_THREAD | KEEP_FREED_MEMORY
    if engine == "released":
        variables["PYTHONPATH"] = str(folder.with_name("service"))
    process = stack.enter_context(child(command, variables, cwd=ROOT, bufsize=0, **pipes))

    def run(voxels, seconds):
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"[{voxels}, {seconds}]\n".encode())
        if not (line := process.stdout.readline()):
            raise BenchmarkError(f"its process ended:\n{log.read_text(errors='replace')[-3000:]}")
        with np.load(answer) as arrays:
            return json.loads(line), (arrays["indices"], arrays["values"])

    return run


def _check_voxels(voxels, indices, means):
    if not (np.array_equal(indices, cloud(voxels)[0]) and np.array_equal(np.floor(means.T[::-1]), indices)):
        raise BenchmarkError(f"its {voxels} voxels are not those that the scan was made from")


def _judged(check, run, voxels, seconds):
    figures, answer = run(voxels, seconds)
    check(voxels, *answer)
    return figures


def measure():
    """Medians, as `figures[metric][server][voxels]`."""
    values, figures = defaultdict(list), defaultdict(lambda: defaultdict(dict))
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        for run in _runs(Path(scratch)):
            for metric in run.keys() & {"ms", "peak_mb"}:
                values[metric, run["server"], run["voxels"]].append(run[metric])
    for (metric, server, voxels), own in values.items():
        figures[metric][server][str(voxels)] = median(own)
    return figures


def _runs(scratch):
    servers = list(SERVERS)
    if not unpack(RELEASED, scratch):
        servers.remove("released")
    folder = scratch / "four-convs"
    # Importing Paddle would take over SIGTERM, and the servers would then outlive this process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as exporter:
        exporter.submit(export, folder).result()
    (folder / "model.yaml").write_text(OARLOCK_MANIFEST + "paddle: {sparse_engine: oarlock}\n")
    judge, runs = Judge(), {}

    def contender(server, voxels, length):
        label = {"voxels": voxels, "server": server}
        check = _check_voxels if server == "voxelise" else judge.check
        return label, partial(_judged, check, runs[server], voxels, length)

    with contextlib.ExitStack() as stack:
        for server in servers:
            with blaming(server):
                start = _through_http if server == "predict" else partial(_in_process, engine=server)
                runs[server] = start(stack, folder)
                runs[server](100 if server == "paddle" else max(VOXELS), 0)  # Waits for it, and warms it.
            print(f"  {server} is ready", flush=True)
        yield from take_turns([contender("paddle", PADDLE_VOXELS, 0)], 1)
        quick = [server for server in servers if server != "paddle"]
        turns = [
            (server, size) for size in VOXELS for server in quick if size >= FEWEST_VOXELS.get(server, 0)
        ]
        yield from take_turns([contender(*turn, SECONDS) for turn in turns], ROUNDS)
