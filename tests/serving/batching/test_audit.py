"""The audit of live traffic finds what no sample showed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.onnx_models import save, scale
from support.server import Server, wait_for

# Rows mix only once a value is past a million, and model.yaml overrules the graph's guard.
SLY = """g (float[N, 3] x) => (float[N, 3] y) {
    most = ReduceMax(x) limit = Constant<value = float {1e6}>() past = Sub(most, limit)
    excess = Relu(past) y = Add(x, excess) }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    scale(folder / "honest")
    save(folder / "sly", SLY)
    for name in ("honest", "sly"):
        (folder / name / "model.yaml").write_text("batching: {enabled: true, max_size: 2, max_wait_ms: 200}")
    with Server(folder) as running:
        yield running


def together(server, model):
    with ThreadPoolExecutor() as pool:
        return [y["y"][0][0] for y in pool.map(lambda x: server.predict(model, {"x": [[x] * 3]}), (1, 2e6))]


def audits(server, model, result):
    return server.metric("oarlock_batch_audits_total", model=model, result=result)


def test_an_honest_model_is_audited_now_and_then_and_goes_on_batching(server):
    assert [together(server, "honest") for _ in range(40)] == [[2, 4e6]] * 40
    assert 1 <= audits(server, "honest", "same") < 20 and audits(server, "honest", "different") == 0
    assert server.metric("oarlock_batch_size_sum", model="honest") == 80
    assert server.model("honest")["batching"]["enabled"]


def test_a_difference_stops_batching_and_is_told(server):
    wait_for(lambda: together(server, "sly") and audits(server, "sly", "different"))
    assert together(server, "sly") == [1, 3e6]
    model = server.model("sly")
    assert not model["batching"]["enabled"] and any("audit" in note for note in model["notes"])
    server.wait_for_log("ERROR.*sly version 1: An audit")


def test_what_an_audit_found_holds_after_a_restart(tmp_path):
    save(tmp_path / "sly", SLY)
    (tmp_path / "sly/model.yaml").write_text("batching: {enabled: true, max_size: 2, max_wait_ms: 200}")
    with Server(tmp_path / "sly", "--cache-dir", tmp_path / "cache") as server:
        wait_for(lambda: together(server, "sly") and audits(server, "sly", "different"))
    with Server(tmp_path / "sly", "--cache-dir", tmp_path / "cache") as server:
        assert together(server, "sly") == [1, 3e6] and not server.model("sly")["batching"]["enabled"]
