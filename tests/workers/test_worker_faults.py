"""Only a request that itself kills or hangs a worker fails."""

import os
import signal

import numpy as np
import psutil
import pytest

from support.faults.sitecustomize import BREAK, GATE, SEGFAULT
from support.onnx_models import lookup, save, scale, spin
from support.rig import (
    QUICK_POLL,
    ROW,
    FaultyServer,
    assert_at_rest,
    counts,
    error_of,
    has_ended,
    publishing,
    wait_for_metric,
    wait_for_states,
    worker_pid,
    y_of,
)
from support.server import wait_for

DOUBLED = [[2, 4, 6]]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    scale(folder / "m", shape="N, M")
    spin(folder / "spin")
    (folder / "spin/model.yaml").write_text("max_run_ms: 1500\nbatching: {enabled: true}")
    return folder


@pytest.fixture(scope="module")
def shared(repository):
    with FaultyServer(repository, *QUICK_POLL) as server:
        yield server


@pytest.fixture
def server(shared):
    yield shared
    worker_pid(shared, "m")
    assert_at_rest(shared)


def rows(*firsts):
    return [{"x": [[first, 0, 0]]} for first in firsts]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=lambda fault: fault.name)
def test_callers_outlive_a_worker_that_is_killed_or_frozen(server, fault):
    grown, pid = counts(server, "m"), worker_pid(server, "m")
    with server.busy("m") as running:
        waiting = server.enqueue("m", rows(1, 2, 3))
        os.kill(pid, fault)
        wait_for(lambda: has_ended(pid))
    assert [y_of(future.result())[0][0] for future in (running, *waiting)] == [2 * GATE, 2, 4, 6]
    assert grown() == {"ok": 4, "restarts": 1, "runs": 2}


def test_a_segfault_fails_its_own_request_and_not_its_batch_mates(server):
    grown = counts(server, "m")
    with server.busy("m"):
        before, poison, after = server.enqueue("m", rows(1, SEGFAULT, 3))
    assert error_of(poison.result()) == (500, "worker_crashed")
    assert "SIGSEGV" in poison.result().json()["error"]
    assert (y_of(before.result()), y_of(after.result())) == ([[2, 0, 0]], [[6, 0, 0]])
    assert grown() == {"ok": 3, "worker_crashed": 1, "restarts": 2, "runs": 3}


def test_a_permanent_fault_restarts_the_worker_and_spares_the_caller(server):
    grown = counts(server, "m")
    with server.switched_on("break-once"):
        assert y_of(server.post("m", {"x": ROW})) == DOUBLED
    assert grown() == {"ok": 1, "restarts": 1, "runs": 1}


def test_the_request_that_causes_a_permanent_fault_fails_alone(server):
    with server.busy("m"):
        before, poison, after = server.enqueue("m", rows(1, BREAK, 3))
    assert error_of(poison.result()) == (500, "worker_crashed")
    assert (y_of(before.result()), y_of(after.result())) == ([[2, 0, 0]], [[6, 0, 0]])


def test_a_request_that_loops_is_killed_and_its_batch_mate_answered(server):
    grown = counts(server, "spin")
    with server.busy("spin", (GATE, 0)):
        looping, mate = server.submit("spin", {"x": [[1, 1e15]]}), server.submit("spin", {"x": [[4, 0]]})
        wait_for_metric(server, 2, "oarlock_queue_depth", model="spin")
    assert y_of(server.post("m", {"x": ROW})) == DOUBLED
    assert error_of(looping.result()) == (500, "worker_crashed")
    assert "max_run_ms" in looping.result().json()["error"]
    assert y_of(mate.result()) == [[8]]
    worker_pid(server, "spin")
    assert grown()["worker_crashed"] == 1 and grown()["restarts"] >= 2


def test_a_worker_that_runs_out_of_memory_is_replaced(server):
    grown, worker = counts(server, "m"), psutil.Process(worker_pid(server, "m"))
    worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms,) * 2)
    x = {"dtype": "float32", "shape": [1, 6 << 20], "b64": "AAAA" * (8 << 20)}
    reply = server.post("m", {"x": x}, output_format="coo")
    assert reply.json()["outputs"]["y"]["shape"] == x["shape"]
    assert grown() == {"ok": 1, "restarts": 1, "runs": 1}


def test_restarts_never_give_up(server):
    grown = counts(server, "m")
    with server.busy("m") as running, server.switched_on("die-at-start"):
        os.kill(worker_pid(server, "m"), signal.SIGKILL)
        wait_for_states(server, "m", ("1", "failed"))
        refusal = server.post("m", {"x": ROW})
        assert error_of(refusal) == (503, "unavailable") and "SIGABRT" in refusal.json()["error"]
        assert server.metric("oarlock_model_ready", model="m") == 0
        assert server.http.get("/readyz").status_code == 200
    assert y_of(running.result())[0][0] == 2 * GATE
    assert server.model("m")["state"] == "ready"
    assert grown()["restarts"] >= 3
    assert psutil.Process(worker_pid(server, "m")).rlimit(psutil.RLIMIT_CORE) == (0, 0)


def test_a_worker_that_is_frozen_while_it_loads_is_replaced(server):
    with server.switched_on("load-model"):
        os.kill(worker_pid(server, "m"), signal.SIGKILL)
        server.wait_at("load-model")
        os.kill(server.model("m")["workers"][0]["pid"], signal.SIGSTOP)
    assert y_of(server.post("m", {"x": ROW})) == DOUBLED


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=lambda fault: fault.name)
def test_large_bodies_outlive_their_reader(server, fault):
    x = np.arange(40_000).reshape(-1, 1)
    server.predict("m", {"x": x})
    children = psutil.Process(server.process.pid).children()
    [reader] = [child for child in children if "oarlock.workers.task_child" in child.cmdline()]
    reader.send_signal(fault)
    assert (server.predict("m", {"x": x})["y"] == 2 * x).all()
    assert has_ended(reader.pid)


def test_an_error_in_the_runtime_is_its_own_requests_and_costs_no_worker(server, repository):
    lookup(repository / "lookup")
    (repository / "lookup/model.yaml").write_text("batching: {max_size: 4, max_wait_ms: 60000}")
    wait_for(lambda: [entry["batching"]["max_size"] for entry in server.models("lookup")] == [4])
    grown = counts(server, "lookup")
    futures = [server.submit("lookup", {"ids": [index]}) for index in (0, 1, 99, 3)]
    assert error_of(futures.pop(2).result()) == (422, "model_error")
    assert [y_of(future.result()) for future in futures] == [[10], [20], [40]]
    assert grown() == {"ok": 3, "model_error": 1, "runs": 5}


def test_another_instance_takes_over_from_one_that_cannot_restart(server, repository):
    with publishing(repository / "pair") as staging:
        scale(staging)
        (staging / "model.yaml").write_text("instances: 2")
    wait_for_states(server, "pair", ("1", "ready"))
    with server.switched_on("die-at-start"):
        with server.busy("pair") as running:
            os.kill(server.model("pair")["workers"][0]["pid"], signal.SIGKILL)
            wait_for(lambda: server.metric("oarlock_worker_restarts_total", model="pair") >= 3)
        assert y_of(running.result())[0][0] == 2 * GATE
        assert y_of(server.post("pair", {"x": ROW})) == DOUBLED
        assert server.metric("oarlock_model_ready", model="pair") == 1


def test_with_no_version_named_a_request_reaches_the_highest_that_can_answer(server, repository):
    with publishing(repository / "both") as staging:
        scale(staging / "1", factor=2)
        scale(staging / "2", factor=3)
        # In a shared worker, the kill could end both versions.
        (staging / "model.yaml").write_text("versions: all\nisolation: process")
    wait_for_states(server, "both", ("1", "ready"), ("2", "ready"))
    with server.switched_on("die-at-start"):
        os.kill(worker_pid(server, "both"), signal.SIGKILL)
        wait_for_states(server, "both", ("1", "ready"), ("2", "failed"))
        assert y_of(server.post("both", {"x": ROW})) == DOUBLED
    wait_for_states(server, "both", ("1", "ready"), ("2", "ready"))
    assert y_of(server.post("both", {"x": ROW})) == [[3, 6, 9]]


def test_a_new_model_that_dies_at_start_fails_with_the_reason(server, repository):
    with server.switched_on("die-at-start"):
        save(repository / "dying", "dying (float[N] x) => (float[N] y) { y = Neg(x) }")
        wait_for(lambda: "SIGABRT while loading, 3 times" in (server.model("dying").get("error") or ""))
    assert y_of(server.post("m", {"x": ROW})) == DOUBLED
