"""Throughput, latency and start-up with the dense models."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.failure import blaming
from benchmarks.models import build_model, check_answer
from benchmarks.rounds import take_turns
from benchmarks.servers import serving
from benchmarks.wire import ENCODINGS
from benchmarks.workloads import STARTUP, STARTUP_WORKLOAD, WORKLOADS

LOOP_ROWS = (1, 16, 32, 64)
WARM_UP_SECONDS = 1
DISTINCT_SAMPLES = 8


def _case(server, model, workload, seed):
    sample = model.sample(seed)
    request = ENCODINGS[server if server in ("predict", "echo") else workload.encoding](model.name, sample)
    return request, sample if server == "echo" else model.run(sample)


def _check(client, request, expected):
    check_answer(request.read_answer(client.call(request)), expected)


def _load(running, case, connections, seconds):
    before = running.cpu_seconds()
    figures = running.client.load(*case, connections, seconds)
    front, worker = (1e6 * (now - then) for now, then in zip(running.cpu_seconds(), before, strict=True))
    replies = figures.pop("replies")
    return {**figures, "front_us": front / replies, "worker_us": worker / replies}


def _warm_load(stack, server, model, workload):
    running = stack.enter_context(serving(server, model.folder, workload, model.sample_shape))
    cases = [_case(server, model, workload, seed) for seed in range(DISTINCT_SAMPLES)]
    # The timed load repeats one body, so only this can catch a server that swaps callers' rows.
    with ThreadPoolExecutor(DISTINCT_SAMPLES) as pool:
        list(pool.map(lambda case: _check(running.client, *case), cases))
    load = partial(_load, running, cases[0], workload.connections)
    load(WARM_UP_SECONDS * workload.stretch)
    return load


def _loop(model, rows, seconds):
    batch = model.sample(0, rows)
    model.run(batch)  # The first run after a change of shape prepares kernels.
    runs, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        model.run(batch)
        runs += 1
    return {"rate": runs * rows / elapsed}


def measure_load(name, wanted_servers, scratch, seconds, rounds):
    workload = WORKLOADS[name]
    if not (servers := [server for server in workload.servers if server in wanted_servers]):
        return
    model = build_model(workload.model, scratch)
    contenders = []
    with contextlib.ExitStack() as stack:
        for server in servers:
            label = {"workload": name, "server": server}
            if server == "paddle":
                # oneDNN's speed per row rises or falls with the batch, so the bar is the best of several.
                for rows in LOOP_ROWS:
                    contenders.append(({**label, "rows": rows}, partial(_loop, model, rows, seconds)))
            else:
                with blaming(server):
                    load = _warm_load(stack, server, model, workload)
                contenders.append((label, partial(load, seconds * workload.stretch)))
        yield from take_turns(contenders, rounds * workload.repeat)


def _start_once(server, model):
    case = _case(server, model, STARTUP_WORKLOAD, 0)
    with serving(server, model.folder, STARTUP_WORKLOAD, model.sample_shape) as running:
        _check(running.client, *case)
        ready = time.perf_counter() - running.started
        time.sleep(0.5)  # Idle, after what the server leaves for its first moments.
        resident = sum(process.memory_info().rss for process in running.processes())
    return {"ready_s": ready, "idle_mb": resident / 1e6}


def measure_startup(wanted_servers, scratch, rounds):
    model = build_model(STARTUP_WORKLOAD.model, scratch)
    contenders = [
        ({"workload": STARTUP, "server": server}, partial(_start_once, server, model))
        for server in STARTUP_WORKLOAD.servers
        if server in wanted_servers
    ]
    yield from take_turns(contenders, rounds)
