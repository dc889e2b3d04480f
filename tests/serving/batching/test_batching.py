"""A long `max_wait_ms` makes a batch leave exactly when it is full, so the run counts are certain."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import onnx_models
from support.server import Server, arrays

WHEN_FULL = "batching: {max_size: 4, max_wait_ms: 60000}\n"
CENTRED = "g (float[N, 2] x) => (float[N, 2] y) { m = ReduceMean<axes = [0]>(x) y = Sub(x, m) }"
DEPENDENT = {
    "centred": (CENTRED, "depends on a request's batch mates"),
    "summed": ("g (float[N, 2] x) => (float[1, 1] y) { y = ReduceMean(x) }", "ReduceMean takes a statistic"),
    "turned": ("g (float[N, 2] x) => (float[2, N] y) { y = Transpose(x) }", "one row for each input row"),
    "fixed": ("g (float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }", "fixed at 1"),
    "by-max": ("g (int64[N, 2] x) => (int64[N, 2] y) { m = ReduceMax(x) y = Add(x, m) }", "batch mates"),
    # Exact on paper, but a batch mate with a large value makes every other row 0 / 0.
    "softmax-by-hand": (
        """g (float[N, 2] x) => (float[N, 2] y) {
            m = ReduceMax(x) d = Sub(x, m) e = Exp(d) s = ReduceMean<axes = [1]>(e) y = Div(e, s) }""",
        "batch mates",
    ),
    "blind": ("g (float[N, 2] x) => (float[N, 2] y) { y = Sub(x, x) }", "could not be checked"),
}
# Rows whose first value is 100 or more are dropped, which no made-up sample shows.
FILTER = """g (float[N, 1] x) => (float[M, 1] y) {
    most = Constant<value = float {100}>() small = Less(x, most) flat = Constant<value = int64[1] {-1}>()
    keep = Reshape(small, flat) y = Compress<axis = 0>(x, keep) }"""


# Rows this long all hold both a 0 and a 1, where they are made up at random.
EXTREMES = {
    "by-min": "g (int64[N, 32] x) => (int64[N, 32] y) { m = ReduceMin(x) y = Sub(x, m) }",
    "by-max-of-one": """g (int64[N, 32] x, float[N, 32] w) => (float[N, 32] y) {
        m = ReduceMax(x) k = Cast<to = 1>(m) y = Mul(w, k) }""",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("batching")
    onnx_models.scale(root / "eager")
    onnx_models.scale(root / "double", shape="N, M")
    onnx_models.lookup(root / "lookup")
    onnx_models.save(root / "add", "g (float[N, 1] a, float[M, 1] b) => (float[K, 1] y) { y = Add(a, b) }")
    onnx_models.save(root / "filter", FILTER)
    for name in ("double", "lookup", "add", "filter"):
        (root / name / "model.yaml").write_text(WHEN_FULL)
    for name, (graph, _) in DEPENDENT.items():
        onnx_models.save(root / name, graph)
    for name, graph in EXTREMES.items():
        onnx_models.save(root / name, graph)
    onnx_models.save(root / "forced", CENTRED)
    onnx_models.save(root / "impossible", DEPENDENT["fixed"][0])
    for name in ("forced", "impossible"):
        (root / name / "model.yaml").write_text("batching: {enabled: true}")
    with Server(root) as running:
        yield running


def at_once(server, model, requests):
    """The replies, and the number of runs that they took."""
    before = server.metric("oarlock_batch_size_count", model=model)
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda inputs: server.post(model, inputs), requests))
    return replies, server.metric("oarlock_batch_size_count", model=model) - before


def answers(replies):
    return [arrays(reply)["y"].tolist() for reply in replies]


def test_by_default_a_lone_request_does_not_wait_for_others(server):
    assert server.model("eager")["batching"]["enabled"]
    assert at_once(server, "eager", [{"x": [[1, 2, 3]]}])[1] == 1
    assert server.metric("oarlock_batch_size_sum", model="eager") == 1  # The load checks are not counted.


def test_requests_of_each_shape_share_a_run_and_get_their_own_rows(server):
    tensors = [np.full(shape, at) for at, shape in enumerate([(1, 2), (2, 3), (2, 2), (2, 3), (1, 2)])]
    replies, runs = at_once(server, "double", [{"x": x} for x in tensors])
    assert (answers(replies), runs) == ([(x * 2).tolist() for x in tensors], 2)


def test_coo_requests_to_a_dense_model_batch(server):
    requests = [{"x": {"points": [[1, at]], "values": [at + 1], "shape": [2, 2]}} for at in range(2)]
    replies, runs = at_once(server, "double", requests)
    assert (answers(replies), runs) == ([[[0, 0], [2, 0]], [[0, 0], [0, 4]]], 1)


def test_a_request_past_max_size_runs_alone_and_whole(server):
    replies, runs = at_once(server, "double", [{"x": np.ones((9, 1))}])
    assert (answers(replies), runs) == ([[[2]] * 9], 1)


def test_inputs_with_unequal_first_dimensions_run_alone(server):
    replies, runs = at_once(server, "add", [{"a": [[1], [2]], "b": [[10]]}, {"a": [[3]], "b": [[20], [30]]}])
    assert (answers(replies), runs) == ([[[11], [12]], [[23], [33]]], 2)


def test_a_failed_batch_is_bisected(server):
    replies, runs = at_once(server, "lookup", [{"ids": [at]} for at in (0, 1, 99, 3)])
    assert replies.pop(2).status_code == 422
    assert (answers(replies), runs) == ([[10], [20], [40]], 5)


def test_a_batch_that_loses_rows_is_run_again_singly(server):
    replies, runs = at_once(server, "filter", [{"x": [[1], [500]]}, {"x": [[2], [3]]}])
    assert (answers(replies), runs) == ([[[1]], [[2], [3]]], 3)


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_model_that_fails_the_check_is_served_unbatched_with_the_reason(server, name):
    batching = server.model(name)["batching"]
    assert (batching["enabled"], batching["max_size"]) == (False, 1)
    assert DEPENDENT[name][1] in batching["reason"]
    replies, runs = at_once(server, name, [{"x": [[at, 1]]} for at in range(8)])
    assert ([reply.status_code for reply in replies], runs) == ([200] * 8, 8)


@pytest.mark.parametrize("name", EXTREMES)
def test_the_check_sees_a_dependence_on_the_extremes_of_integers(server, name):
    batching = server.model(name)["batching"]
    assert not batching["enabled"]
    assert "depends on a request's batch mates" in batching["reason"]


def test_forced_batching_warns_and_impossible_batching_fails(server):
    assert server.model("forced")["batching"]["enabled"]
    assert "Batching is forced" in server.model("forced")["notes"][0]
    assert "batching.enabled: true cannot be honoured" in server.model("impossible")["error"]
