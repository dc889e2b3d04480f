"""Oarlock takes turns with Triton and the loops on each model."""

import contextlib
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.failure import each_or_its_error
from benchmarks.history import baseline
from benchmarks.load import Load
from benchmarks.real.limits import flops_of, peak_flops
from benchmarks.real.loops import Loops
from benchmarks.real.runtimes import onnx_runtime
from benchmarks.real.workloads import WORKLOADS, lay_out
from benchmarks.rivals import CORES, TritonSetting, best_triton
from benchmarks.rounds import ROUND_SECONDS, ROUNDS, race
from benchmarks.servers import oarlock, tune
from benchmarks.wire import binary_request
from oarlock.backends.base import ModelFiles
from oarlock.backends.onnx.simplified import simplified
from oarlock.errors import LoadError

WARM_SECONDS, TRIAL_SECONDS = 3, 1
TOLERANCE = 1e-3  # Of the largest output. Runtimes differ from each other by more than batches do.
TRITON_SETTINGS = tuple(
    dict.fromkeys([TritonSetting(CORES, 1), TritonSetting(CORES, 1, 0), TritonSetting(1, CORES, 0)])
)
PAIR = ("rec", "minilm")


def measure():
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch, contextlib.ExitStack() as stack:
        as_onnx, as_paddle = lay_out(Path(scratch))
        peak, started = peak_flops(), time.perf_counter()
        tuned = tune(as_onnx)
        tune_seconds = time.perf_counter() - started
        launches = {
            "oarlock": oarlock(as_onnx),
            "tuned": oarlock(as_onnx, cache=tuned),
            "paddle_files": oarlock(as_paddle),
            "baseline": baseline(as_onnx),
        }
        servers, ours = {name: stack.enter_context(launch) for name, launch in launches.items()}, {}
        loops = stack.enter_context(Loops())
        races = {name: partial(_race, name, as_onnx, as_paddle, servers, loops, ours) for name in WORKLOADS}
        figures = each_or_its_error(races | {"pair": partial(_pair, ours)})
    return {"tune_seconds": tune_seconds, "peak_flops": peak, **figures}


def _race(name, as_onnx, as_paddle, servers, loops, ours):
    """Every answer is held to that of ONNX Runtime on the file's own graph, for the request alone."""
    workload, file = WORKLOADS[name], next((as_onnx / name).rglob("*.onnx"))
    samples = workload.samples(2 * workload.connections)  # So that no two under way are the same.
    answers = list(map(onnx_runtime(file, CORES), samples))

    def load_for(server, model, connections=workload.connections):
        requests = (binary_request(model, sample) for sample in samples)
        return Load(server.client, requests, answers, connections, TOLERANCE)

    contenders, settings = {}, {}
    files = {
        "onnxruntime": _as_served(file),
        "openvino": file,
        "paddle": as_paddle / name / "inference.pdmodel",
    }
    for key in ("oarlock", "tuned", "paddle_files")[: 2 + workload.has_paddle_files]:
        contenders[key] = load_for(servers[key], name)
        contenders[key](WARM_SECONDS)
        runtime = settings[key] = json.loads(servers[key].get(f"/models/{name}"))["runtime"]
        if runtime not in contenders:
            rows = max(workload.connections // CORES, 1)
            settings[runtime], contenders[runtime] = loops.best(
                runtime, files[runtime], samples, answers, rows, TOLERANCE, TRIAL_SECONDS
            )
    ours[name] = contenders["oarlock"]
    with best_triton(file, TRITON_SETTINGS, load_for, TRIAL_SECONDS) as best:
        settings["triton"], contenders["triton"] = best
        results = race(contenders)
    alone = race({key: load_for(servers[key], name, 1) for key in ("oarlock", "baseline")})
    facts = {"title": workload.title, "connections": workload.connections, "settings": settings}
    return facts | results | {"alone": alone, "flops": flops_of(file, samples)}


def _as_served(file):
    """The simplified graph where there is one, or the loop would be easy to beat."""
    with contextlib.suppress(LoadError):
        return simplified(ModelFiles("onnx", file), Path(tempfile.gettempdir(), "oarlock-simplified"))[
            0
        ].graph
    return file


def _pair(ours):
    """The time that the work done together would take one model after the other, over the time it took."""
    loads, ratios = [ours[name] for name in PAIR], []
    for _ in range(ROUNDS):
        alone = [load(ROUND_SECONDS)["rate"] for load in loads]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda load: load.send(ROUND_SECONDS), loads))
        together = [load.figures() for load in loads]
        took = max(each["replies"] / each["rate"] for each in together)
        in_turn = sum(each["replies"] / rate for each, rate in zip(together, alone, strict=True))
        ratios.append(in_turn / took)
    return {"models": PAIR, "ratio": median(ratios), "ratios": ratios}
