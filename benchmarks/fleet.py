"""What a server costs when idle, with many models, and under three times the load that it can take."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from tests.support.onnx_models import scale

from benchmarks.clients import accepted
from benchmarks.failure import BenchmarkError, each_or_its_error
from benchmarks.models import INPUT, OARLOCK_MANIFEST, build_model, check_answer, mlp
from benchmarks.servers import oarlock
from benchmarks.wire import predict_request, read_reply

MIB = 1 << 20
SMALL_MODELS, ON_DEMAND_MODELS = 60, 1000
SETTLE_SECONDS, IDLE_SECONDS = 4, 10
OVERLOAD, OVERLOAD_SECONDS = 3, 8
DEADLINE_IN_RUNS = 6


def measure():
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        cases = {"idle": _idle, "small": _small_models, "on_demand": _on_demand, "overload": _overload}
        return each_or_its_error({name: partial(case, Path(scratch)) for name, case in cases.items()})


def _ask(server, name, sample, expected):
    check_answer(read_reply(server.client.call(predict_request(name, {INPUT: sample})))[1], expected)


def _seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def _idle(scratch):
    model, starts = build_model("tiny", scratch), []
    (model.folder / "model.yaml").unlink()
    sample = model.sample(0)
    for _ in range(3):
        with oarlock(model.folder) as server:
            _ask(server, model.name, sample, model.run(sample))
            ready = time.perf_counter() - server.started
            time.sleep(0.5)  # Past what the server leaves for its first moments.
            starts.append((ready, sum(process.memory_info().rss for process in server.processes()) / 1e6))
    ready, memory = map(median, zip(*starts, strict=True))
    return {"ready_s": ready, "rss_mb": memory}


def _small_models(scratch):
    models = [mlp(scratch / "small" / f"model-{at}", 32, 64, 10, seed=at) for at in range(SMALL_MODELS)]
    with oarlock(scratch / "small") as server:
        ready = time.perf_counter() - server.started
        for model in models:
            _ask(server, model.name, model.sample(0), model.run(model.sample(0)))
        memories = [process.memory_full_info().pss for process in server.processes()]
    return {"ready_s": ready, "pss_mib": sum(memories) / MIB, "processes": len(memories)}


def _on_demand(scratch):
    for at in range(ON_DEMAND_MODELS):
        scale(scratch / "many" / f"model-{at}", at)
    with oarlock(scratch / "many", "--load", "on-demand") as server:
        ready = time.perf_counter() - server.started

        def cpu_seconds():
            return sum(sum(process.cpu_times()[:2]) for process in server.processes())

        time.sleep(SETTLE_SECONDS)
        before = cpu_seconds()
        time.sleep(IDLE_SECONDS)
        idle = 100 * (cpu_seconds() - before) / IDLE_SECONDS
        if (listed := len(json.loads(server.get("/models"))["models"])) != ON_DEMAND_MODELS:
            raise BenchmarkError(f"it lists {listed} of {ON_DEMAND_MODELS} models")
        times = {
            f"{route}_ms": 1e3 * median(_seconds(server.get, f"/{route}") for _ in range(7))
            for route in ("models", "metrics")
        }
        sample = np.ones((1, 3), np.float32)
        first = _seconds(_ask, server, "model-7", sample, 7 * sample)
    return {"ready_s": ready, "idle_cpu_percent": idle, **times, "first_request_s": first}


def _overload(scratch):
    """Requests come at a fixed rate, whatever becomes of them, to a slow model that does not batch."""
    model = mlp(scratch / "slow", 4, 2048, 2048, 2048, 10)
    (model.folder / "model.yaml").write_text(OARLOCK_MANIFEST + "batching: {enabled: false}\n")
    sample = np.concatenate([model.sample(seed) for seed in range(256)])
    expected, request = model.run(sample), predict_request(model.name, {INPUT: sample})
    with oarlock(model.folder) as server:
        for _ in range(3):
            server.client.call(request)
        # Two callers keep the worker busy, so this is what it can do, without the front's share.
        with ThreadPoolExecutor(2) as pool:
            run_seconds = _seconds(lambda: list(pool.map(server.client.call, [request] * 30))) / 30
        body = json.loads(request.body) | {"timeout_ms": 1e3 * DEADLINE_IN_RUNS * run_seconds}
        request = replace(request, body=json.dumps(body).encode())
        capacity, started = OVERLOAD_SECONDS / run_seconds, time.perf_counter()

        def send():
            return *server.client.exchange(request), time.perf_counter() - started

        with ThreadPoolExecutor(256) as pool:
            sent = []
            for at in range(round(OVERLOAD * capacity)):
                time.sleep(max(0, started + at * run_seconds / OVERLOAD - time.perf_counter()))
                sent.append(pool.submit(send))
    succeeded = 0
    for status, reply, moment in (each.result() for each in sent):
        if status not in (503, 504):
            check_answer(read_reply(accepted(status, reply))[1], expected)
            succeeded += moment <= OVERLOAD_SECONDS
    return {"run_ms": 1e3 * run_seconds, "sent": len(sent), "percent": 100 * succeeded / capacity}
