"""Readiness at start, shutdown, and what is left after `kill -9`."""

import gc
import signal
import socket
import weakref

import psutil
import pytest
import uvloop
from fastapi.testclient import TestClient

from oarlock import Settings, create_app
from oarlock.workers.process import Child
from support.faults.sitecustomize import GATE
from support.onnx_models import scale
from support.rig import (
    QUICK_POLL,
    ROW,
    FaultyServer,
    copies,
    error_of,
    has_ended,
    wait_for_states,
    worker_pid,
    y_of,
)
from support.server import Server, wait_for

DOUBLED = [[2, 4, 6]]


def ready(server):
    return server.http.get("/readyz").status_code


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def break_model(folder):
    scale(folder)
    (folder / "model.yaml").write_text("no_such_key: 1")


def test_ready_all_waits_for_every_model_and_then_any_will_do(tmp_path):
    scale(tmp_path / "good")
    break_model(tmp_path / "bad")
    with Server(tmp_path, *QUICK_POLL) as server:
        assert ready(server) == 503
        assert y_of(server.post("good", {"x": ROW})) == DOUBLED
        (tmp_path / "bad/model.yaml").unlink()
        wait_for(lambda: ready(server) == 200)
        break_model(tmp_path / "later")
        wait_for_states(server, "later", ("1", "failed"))
        assert ready(server) == 200


def test_ready_any_waits_until_each_model_has_loaded_or_failed(tmp_path):
    scale(tmp_path / "good")
    scale(tmp_path / "slow/slow.onnx")
    break_model(tmp_path / "bad")
    with FaultyServer(tmp_path, "--ready", "any", on=["load-slow"], wait=False) as server:
        server.wait_at("load-slow")
        wait_for_states(server, "good", ("1", "ready"))
        assert (server.http.get("/healthz").status_code, ready(server)) == (200, 503)
        assert error_of(server.post("slow", {"x": ROW})) == (503, "unavailable")
        server.switch_off("load-slow")
        wait_for(lambda: ready(server) == 200)


def test_sigterm_turns_unready_serves_on_then_finishes_what_it_admitted(tmp_path):
    scale(tmp_path / "m")
    with FaultyServer(tmp_path, "--shutdown-delay-seconds", 3) as server:
        pid = worker_pid(server, "m")
        with server.busy("m") as running:
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: ready(server) == 503)
            [late] = server.enqueue("m", [{"x": ROW}])
            wait_for(lambda: not is_listening(server))
            psutil.Process(pid).kill()  # Even now, a worker is replaced for those who wait.
            wait_for(lambda: has_ended(pid))
        assert y_of(running.result())[0][0] == 2 * GATE
        assert (y_of(late.result()), late.result().headers["connection"]) == (DOUBLED, "close")
        assert server.process.wait(30) == 0
        assert not list(server.cache.glob("running/*/"))


def test_sigterm_while_loading_exits_at_once(tmp_path):
    scale(tmp_path / "m")
    with FaultyServer(tmp_path, on=["load-model"], wait=False) as server:
        server.wait_at("load-model")
        [worker] = psutil.Process(server.process.pid).children()
        assert server.stop() == 0
        assert has_ended(worker.pid) and not copies(server.cache)
        assert "Traceback" not in server.log


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    scale(tmp_path / "m")
    with FaultyServer(tmp_path) as server, server.busy("m"):
        pid = worker_pid(server, "m")
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("Stopping")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 130
        wait_for(lambda: has_ended(pid))
        assert "Traceback" not in server.log


def test_kill_9_ends_the_workers_and_the_next_server_clears_only_its_leftovers(tmp_path):
    models, cache = tmp_path / "models", tmp_path / "cache"
    scale(models / "m")

    def start_another():
        create_app(Settings(path=models, cache_dir=cache))

    with FaultyServer(models, "--cache-dir", cache) as server, server.busy("m"):
        pid = worker_pid(server, "m")
        start_another()
        assert len(copies(cache)) == 1
        server.process.kill()
        server.process.wait()
        wait_for(lambda: has_ended(pid), "a worker in mid-run to end", 20)
    assert len(copies(cache)) == 1
    start_another()
    assert not copies(cache)


def test_the_app_runs_in_another_host_and_can_be_started_again(tmp_path):
    scale(tmp_path / "m")
    app = create_app(Settings(path=tmp_path / "m", cache_dir=tmp_path / "cache"))
    refusal = TestClient(app).post("/predict", json={"input": ROW})
    assert error_of(refusal) == (503, "unavailable") and "lifespan" in refusal.json()["error"]
    for rows in (1, 40_000):  # The second body is read in a process of its own.
        with TestClient(app) as client:
            wait_for(lambda: client.get("/readyz").status_code == 200)
            assert y_of(client.post("/predict", json={"input": ROW * rows})) == DOUBLED * rows
            [worker] = client.get("/models/m").json()["workers"]
        assert not psutil.pid_exists(worker["pid"]) and not copies(tmp_path / "cache")


def test_an_ended_child_is_freed_without_a_collection():
    async def start_and_end():
        child = await Child.start("oarlock.workers.json_child", "a child")
        child.kill()
        await child.ended()
        return weakref.ref(child)

    gc.disable()
    try:
        assert uvloop.run(start_and_end())() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("taken", ["port", "cache"])
def test_what_cannot_be_had_is_named_and_nothing_starts(tmp_path, taken):
    model = scale(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as other:
        flag = ("--port", other.getsockname()[1]) if taken == "port" else ("--cache-dir", model)
        with pytest.raises(AssertionError, match=f"the server exited:\n.*{flag[0]}"), Server(model, *flag):
            pass
