"""Models that load at their first request, within --max-models-mb."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from support.onnx_models import save, scale
from support.rig import QUICK_POLL, ROW, FaultyServer, assert_at_rest, error_of, publishing, states, y_of
from support.server import wait_for


def heavy(folder, value, mib=60):
    """y = x + value, with a table of that size."""
    file = save(
        folder,
        """g (float[N, 3] x) => (float[N, 3] y) {
            z = Sub(x, x) i = Cast<to = 7>(z) t = Gather(w, i) y = Add(x, t) }""",
    )
    model = onnx.load(file)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(mib << 18, value, np.float32), "w"))
    onnx.save(model, file)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for value, name in enumerate("abc"):
        heavy(folder / name, value)
    with (scale(folder / "giant")).open("ab") as file:
        file.truncate(400 << 20)
    for name in ("eager", "gated", "step"):
        scale(folder / name / f"{name}.onnx")
    (folder / "eager/model.yaml").write_text("load: eager")
    (folder / "chain").mkdir()
    (folder / "chain/pipeline.yaml").write_text("steps: [{model: step}, {model: step}]")
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with FaultyServer(repository, "--load", "on-demand", "--max-models-mb", 280, *QUICK_POLL) as running:
        yield running
        assert_at_rest(running)


def loaded(server):
    return [name for name in "abc" if ("1", "ready") in states(server, name)]


def loads(server, name):
    return server.metric("oarlock_model_loads_total", model=name, result="ok")


def test_idle_models_count_as_ready_and_have_no_worker(server):
    assert {model["name"] for model in server.models() if model["state"] != "idle"} == {"eager"}
    assert server.model("a")["workers"] == []
    assert [server.http.get(path).status_code for path in ("/readyz", "/v2/models/a/ready")] == [200, 200]


def test_first_requests_wait_for_one_load_within_their_deadlines(server):
    with server.switched_on("load-gated"):
        waiting = [server.submit("gated", {"x": ROW}) for _ in range(4)]
        server.wait_at("load-gated")
        assert error_of(server.post("gated", {"x": ROW}, timeout_ms=50)) == (504, "timeout")
    assert [y_of(future.result()) for future in waiting] == [[[2, 4, 6]]] * 4
    assert loads(server, "gated") == 1


def test_a_pipeline_wakes_its_models(server):
    assert y_of(server.post("chain", {"x": ROW})) == [[4, 8, 12]]


def test_the_model_unused_for_longest_makes_room_and_is_not_checked_again(server):
    for name in "aba":
        server.predict(name, {"x": ROW})
    assert y_of(server.post("c", {"x": ROW})) == [[3, 4, 5]]
    assert loaded(server) == ["a", "c"]
    assert server.metric("oarlock_models_bytes") <= 280 << 20
    wait_for(lambda: states(server, "b") == [("1", "idle")])
    assert server.model("b")["inputs"][0]["name"] == "x"
    (server.switches / "runs").write_text("")
    assert y_of(server.post("b", {"x": ROW})) == [[2, 3, 4]]
    assert len((server.switches / "runs").read_text()) == 2  # The warm-up, and the request.


def test_a_model_with_a_request_in_flight_stays_and_every_caller_is_answered(server):
    server.predict("a", {"x": ROW})
    before = loads(server, "a")
    with server.switched_on("spares"), server.busy("a") as running, ThreadPoolExecutor() as pool:
        answers = pool.map(lambda name: y_of(server.post(name, {"x": ROW}))[0][0], "bcb")
        assert list(answers) == [2, 3, 2]
    assert running.result().status_code == 200 and loads(server, "a") == before


def test_a_model_that_cannot_fit_says_so(server):
    refusal = server.post("giant", {"x": ROW})
    assert error_of(refusal) == (503, "unavailable") and "--max-models-mb" in refusal.json()["error"]


def test_a_new_version_that_fails_at_its_first_request_falls_back(server, repository):
    with publishing(repository / "late") as staging:
        scale(staging / "1")
        (staging / "2").mkdir()
        (staging / "2/model.onnx").write_text("no model")
    wait_for(lambda: states(server, "late") == [("2", "idle")])
    assert server.post("late", {"x": ROW}).json()["version"] == "1"
