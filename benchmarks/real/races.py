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
from benchmarks.load import Load
from benchmarks.real.loops import Loops
from benchmarks.real.runtimes import onnx_runtime
from benchmarks.real.workloads import WORKLOADS, lay_out
from benchmarks.rivals import CORES, TritonSetting, best_triton
from benchmarks.rounds import race
from benchmarks.servers import oarlock, tune
from benchmarks.wire import binary_request

SECONDS, ROUNDS, WARM_SECONDS, TRIAL_SECONDS = 1, 3, 2.5, 0.5
TOLERANCE = 1e-3  # Of the largest output. Runtimes differ from each other by more than batches do.
TRITON_SETTINGS = tuple(
    dict.fromkeys([TritonSetting(CORES, 1), TritonSetting(CORES, 1, 0), TritonSetting(1, CORES, 0)])
)
PAIR = ("rec", "minilm")


def measure():
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch, Loops() as loops:
        as_onnx, as_paddle = lay_out(Path(scratch))
        started = time.perf_counter()
        launches = [oarlock(repository, cache=tune(repository)) for repository in (as_onnx, as_paddle)]
        tune_seconds = time.perf_counter() - started
        with launches[0] as onnx_server, launches[1] as paddle_server:
            servers, ours = {"oarlock": onnx_server, "paddle_files": paddle_server}, {}
            races = {
                name: partial(_race, name, as_onnx, as_paddle, servers, loops, ours) for name in WORKLOADS
            }
            figures = each_or_its_error(races | {"pair": partial(_pair, ours)})
    return {"tune_seconds": tune_seconds, **figures}


def _race(name, as_onnx, as_paddle, servers, loops, ours):
    """Every answer is held to that of ONNX Runtime for the request alone, from the warm-up on."""
    workload, file = WORKLOADS[name], next((as_onnx / name).rglob("*.onnx"))
    samples = workload.samples(2 * workload.connections)  # So that no two under way are the same.
    answers = list(map(onnx_runtime(file, CORES), samples))

    def load_for(server, model):
        requests = (binary_request(model, sample) for sample in samples)
        return Load(server.client, requests, answers, workload.connections, TOLERANCE)

    def loop(runtime, file):
        rows = max(workload.connections // CORES, 1)
        return loops.best(runtime, file, samples, answers, rows, TOLERANCE, TRIAL_SECONDS)

    contenders, settings = {}, {}
    for key in servers if workload.has_paddle_files else ["oarlock"]:
        contenders[key] = load_for(servers[key], name)
        contenders[key](WARM_SECONDS)
        settings[key] = json.loads(servers[key].get(f"/models/{name}"))["runtime"]
    ours[name] = contenders["oarlock"]
    setting, contenders["bare"] = loop(settings["oarlock"], file)
    settings["bare"] = f"{settings['oarlock']}, {setting}"
    if workload.has_paddle_files:
        settings["paddle"], contenders["paddle"] = loop("paddle", as_paddle / name / "inference.pdmodel")
    with contextlib.ExitStack() as stack:
        triton = best_triton(file, TRITON_SETTINGS, load_for, TRIAL_SECONDS)
        settings["triton"], contenders["triton"] = stack.enter_context(triton)
        results = race(contenders, SECONDS, ROUNDS)
    return {"title": workload.title, "connections": workload.connections, "settings": settings, **results}


def _pair(ours):
    """The time that the work done together would take one model after the other, over the time it took."""
    loads, ratios = [ours[name] for name in PAIR], []
    for _ in range(ROUNDS):
        alone = [load(SECONDS)["rate"] for load in loads]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda load: load.send(2 * SECONDS), loads))
        together = [load.figures() for load in loads]
        took = max(each["replies"] / each["rate"] for each in together)
        in_turn = sum(each["replies"] / rate for each, rate in zip(together, alone, strict=True))
        ratios.append(in_turn / took)
    return {"models": PAIR, "ratio": median(ratios), "ratios": ratios}
