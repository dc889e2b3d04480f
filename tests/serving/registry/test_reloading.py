"""Reloading and the golden gate, under traffic that must never fail."""

import os
import shutil
import signal

import numpy as np
import onnx
import psutil
import pytest

from support.faults.sitecustomize import GATE
from support.onnx_models import save, scale
from support.rig import (
    QUICK_POLL,
    ROW,
    FaultyServer,
    Traffic,
    assert_at_rest,
    copies,
    error_of,
    point,
    publishing,
    states,
    wait_for_metric,
    wait_for_states,
    worker_pid,
    y_of,
)
from support.server import wait_for


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(repository):
    with FaultyServer(repository, *QUICK_POLL) as server:
        yield server
        assert_at_rest(server)
        # Whatever was unloaded or refused has left no process and no copy behind.
        ready = sum(entry["state"] == "ready" for entry in server.models())
        front = psutil.Process(server.process.pid)
        wait_for(lambda: {child.pid for child in front.children()} == pids(server), "workers to end", 20)
        wait_for(lambda: len(copies(server.cache)) == ready, "copies to go", 20)


def pids(server):
    return {worker["pid"] for entry in server.models() for worker in entry["workers"]}


def add(server, repository, name):
    with publishing(repository / name) as staging:
        scale(staging / "1", 1)
    wait_for_states(server, name, ("1", "ready"))
    return repository / name


def error_when_failed(server, name, words):
    return wait_for(
        lambda: next(
            (entry["error"] for entry in server.models(name) if words in (entry["error"] or "")), None
        ),
        f"{name} to fail with {words!r}",
        60,
    )


def test_upgrade_change_in_place_and_rollback(server, repository):
    model = add(server, repository, "life")
    with Traffic(server, "life") as traffic:
        scale(model / "2", 2)
        traffic.reaches("2", 2)
        scale(model / "2", 3)
        traffic.reaches("2", 3)
        wait_for_states(server, "life", ("2", "ready"))
        assert error_of(server.post("life", {"x": ROW}, version=1)) == (404, "not_found")
        shutil.rmtree(model / "2")
        traffic.reaches("1", 1)
    assert traffic.seen == {("1", 1), ("2", 2), ("2", 3)}
    assert server.metric("oarlock_requests_total", model="life", outcome="ok") == len(traffic.sent)
    assert server.metric("oarlock_batch_size_sum", model="life") == len(traffic.sent)
    assert server.metric("oarlock_worker_restarts_total", model="life") == 0
    wait_for_metric(server, 1, "oarlock_model_ready", model="life")


def test_a_changed_model_yaml_takes_effect_and_the_old_settings_drain(server, repository):
    model = add(server, repository, "drain")
    with server.busy("drain") as running:
        [waiting] = server.enqueue("drain", [{"x": ROW}])
        (model / "model.yaml").write_text("outputs: {y: {rename: z}}")
        wait_for_states(server, "drain", ("1", "draining"), ("1", "ready"))
        assert list(server.predict("drain", {"x": ROW})) == ["z"]
    assert (y_of(running.result()), y_of(waiting.result())) == ([[GATE, 0, 0]], ROW)
    wait_for_states(server, "drain", ("1", "ready"))

    (repository / "unfinished").mkdir()  # Or the repository might be empty, which unloads nothing.
    shutil.rmtree(model)
    wait_for_states(server, "drain")
    assert error_of(server.post("drain", {"x": ROW})) == (404, "not_found")


def test_a_version_that_is_deleted_while_it_loads_is_given_up(server, repository):
    model = add(server, repository, "withdrawn")
    with server.switched_on("load-slow"):
        scale(model / "2/slow.onnx", 2)
        server.wait_at("load-slow")
        assert error_of(server.post("withdrawn", {"x": ROW}, version=2)) == (503, "unavailable")
        shutil.rmtree(model / "2")
        wait_for_states(server, "withdrawn", ("1", "ready"))
    assert y_of(server.post("withdrawn", {"x": ROW})) == ROW


def test_a_kubernetes_volume_is_followed(server, repository):
    with publishing(repository / "volume") as staging:
        first = scale(staging / "..first", 1)
        point(staging / "..data", "..first")
        (staging / "model.onnx").symlink_to("..data/model.onnx")
        mtime = first.stat().st_mtime_ns
    volume = repository / "volume"
    wait_for_states(server, "volume", ("1", "ready"))
    with Traffic(server, "volume") as traffic:
        os.utime(scale(volume / "..second", 5), ns=(mtime, mtime))  # The same size and time as before.
        point(volume / "..data", "..second")
        shutil.rmtree(volume / "..first")
        traffic.reaches("1", 5)
    assert traffic.seen == {("1", 1), ("1", 5)}


def save_with_external_data(folder, factor):
    """A `scale` whose factor is the last of a megabyte of weights, read at each run."""
    file = save(
        folder,
        """scale (float[N, 3] x) => (float[N, 3] y) {
            zero = Sub(x, x)
            first = Cast<to = 7>(zero)
            one = Constant<value = int64 {1}>()
            last = Sub(first, one)
            k = Gather(weights, last)
            y = Mul(x, k)
        }""",
    )
    model = onnx.load(file)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(1 << 18, factor, "f4"), "weights"))
    onnx.save(model, file, save_as_external_data=True, location="weights.bin")
    return folder / "weights.bin"


def test_external_data_cut_short_or_overwritten_under_a_live_model(server, repository):
    with publishing(repository / "external") as staging:
        save_with_external_data(staging, 1)
    weights = repository / "external/weights.bin"
    wait_for_states(server, "external", ("1", "ready"))
    with Traffic(server, "external") as traffic:
        weights.write_bytes(np.full((1 << 18) - 1, 9, "f4").tobytes())
        assert str(server.cache) not in error_when_failed(server, "external", "cannot load")
        traffic.reaches("1", 1)
        weights.write_bytes(np.full(1 << 18, 2, "f4").tobytes())
        traffic.reaches("1", 2)
    assert traffic.seen == {("1", 1), ("1", 2)}
    assert server.metric("oarlock_worker_restarts_total", model="external") == 0


def test_a_copy_that_stalls_half_way_goes_live_only_when_whole(server, repository, tmp_path):
    model, whole = add(server, repository, "half"), scale(tmp_path, 2).read_bytes()
    with Traffic(server, "half") as traffic:
        (model / "2").mkdir()
        (model / "2/model.onnx").write_bytes(whole[: len(whole) // 2])
        error_when_failed(server, "half", "model.onnx is not an ONNX file")
        assert server.metric("oarlock_model_ready", model="half", version="2") == 0
        refusal = server.post("half", {"x": ROW}, version=2)
        assert (*error_of(refusal), refusal.headers["retry-after"]) == (503, "unavailable", "1")
        traffic.reaches("1", 1)
        (model / "2/model.onnx").write_bytes(whole)
        traffic.reaches("2", 2)


@pytest.mark.parametrize("form", ["npz", "bin"])
def test_files_that_fail_the_golden_gate_never_answer_even_after_a_crash(server, repository, form):
    name, x = f"golden-{form}", np.float32(ROW)
    with publishing(repository / name) as staging:
        scale(staging, 2)
        (staging / "golden").mkdir()
        if form == "npz":
            np.savez(staging / "golden/known.npz", x=x, y=2 * x)
        else:
            x.tofile(staging / "golden/known.bin")
            (staging / "golden/known.out").write_text("other-name 2 1 3\n2 4 6\n")
    wait_for_states(server, name, ("1", "ready"))
    with Traffic(server, name) as traffic:
        scale(repository / name, 2.5)
        assert "'known' fails: output 'y' differs by up to 1.5 " in error_when_failed(server, name, "Golden")
        assert states(server, name) == [("1", "ready"), ("1", "failed")]
        os.kill(worker_pid(server, name), signal.SIGKILL)
        wait_for_metric(server, 1, "oarlock_worker_restarts_total", model=name)
        traffic.reaches("1", 2)
    assert traffic.seen == {("1", 2)}
