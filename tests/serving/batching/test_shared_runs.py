"""Padding, optional inputs and lists of boxes, on a real server. A batch leaves once it has four rows."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from api.v2.rig import Rpc, fields_for, floats, infer, tensor
from support import onnx_models
from support.server import Server, arrays, wait_for

WHEN_FULL = "batching: {max_size: 4, max_wait_ms: 60000}\n"
# y is the sum of the ids that the mask keeps, and v is each id doubled.
TOKENS = """g (int64[N, L] ids, int64[N, L] mask) => (int64[N, 1] y, int64[N, L] v) <int64[1] one = {1}> {
    v = Add(ids, ids) kept = Mul(ids, mask) y = ReduceSum(kept, one) }"""
# An id above 500, which no sample has, lets the padding count too.
LEAKY = """g (int64[N, L] ids, int64[N, L] mask) => (int64[N, 1] y) <int64[1] one = {1}, int64 top = {500}> {
    real = Mul(ids, mask) most = ReduceMax<axes = [1]>(real)
    large = Greater(most, top) extra = Cast<to = 7>(large)
    counted = Max(mask, extra) each = Add(ids, one) kept = Mul(each, counted) y = ReduceSum(kept, one) }"""
BIASED = "g (float[N, 2] x, float[2] bias) => (float[N, 2] y) <float[2] bias = {1, 1}> { y = Add(x, bias) }"


def with_optional_rows(folder):
    """y = x + extra, where there is one."""
    branches = {
        "then_branch": "a () => (float[N, 2] t) { e = OptionalGetElement(extra) t = Add(x, e) }",
        "else_branch": "b () => (float[N, 2] u) { u = Identity(x) }",
    }
    attributes = ", ".join(f"{name} = {graph}" for name, graph in branches.items())
    body = f"given = OptionalHasElement(extra) y = If<{attributes}>(given)"
    model = onnx.load(
        file := onnx_models.save(folder, f"g (float[N, 2] x) => (float[N, 2] y) {{ {body} }}", 18)
    )
    kind = helper.make_optional_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, ["N", 2]))
    model.graph.input.append(helper.make_value_info("extra", kind))
    onnx.save(model, file)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("shared-runs")
    onnx_models.save(root / "tokens", TOKENS)
    onnx_models.save(root / "leaky", LEAKY)
    onnx_models.save(root / "biased", BIASED)
    onnx_models.detector(root / "detector")
    with_optional_rows(root / "optional")
    for folder in root.iterdir():
        (folder / "model.yaml").write_text(WHEN_FULL)
    with Server(root, "--grpc-port", 0) as running:
        yield running


def at_once(server, model, requests):
    """The outputs as lists, and the number of runs that they took."""
    before = server.metric("oarlock_batch_size_count", model=model)
    with ThreadPoolExecutor(len(requests)) as pool:
        replies = list(pool.map(lambda inputs: arrays(server.post(model, inputs)), requests))
    answers = [{name: array.tolist() for name, array in reply.items()} for reply in replies]
    return answers, server.metric("oarlock_batch_size_count", model=model) - before


def sequence(*ids):
    return {"ids": [list(ids)], "mask": [[1] * len(ids)]}


def test_sequences_of_different_lengths_share_a_run_and_are_cut_back(server):
    requests = [sequence(5), sequence(1, 2, 3), sequence(*range(9)), {"ids": [[7, 8]], "mask": [[1, 0]]}]
    answers, runs = at_once(server, "tokens", requests)
    assert runs == 1
    assert [answer["y"] for answer in answers] == [[[5]], [[6]], [[36]], [[7]]]
    assert [answer["v"] for answer in answers] == [(np.array(each["ids"]) * 2).tolist() for each in requests]
    wait_for(lambda: server.metric("oarlock_batch_audits_total", model="tokens", result="same"))


def test_a_row_whose_first_token_is_masked_is_not_padded(server):
    requests = [{"ids": [[3] * length] * 2, "mask": [[0] * length] * 2} for length in (2, 3, 2, 3)]
    assert at_once(server, "tokens", requests)[1] == 2


def test_an_audit_finds_padding_that_the_load_did_not(server):
    assert "padded" in server.model("leaky")["batching"]["reason"]
    at_once(server, "leaky", [sequence(*[900] * length) for length in (1, 2, 3, 4)])
    wait_for(lambda: not server.model("leaky")["batching"]["enabled"])
    assert server.metric("oarlock_batch_audits_total", model="leaky", result="different") == 1


def test_each_caller_of_a_detector_gets_its_own_boxes(server):
    scores = [[1, 0, 2], [0, 0, 0], [3, 4, 5], [0, 6, 0]]
    answers, runs = at_once(server, "detector", [{"x": [[[each] * 6 for each in row]]} for row in scores])
    assert runs == 1
    assert [[box[0] for box in answer["boxes"]] for answer in answers] == [[1, 2], [], [3, 4, 5], [6]]
    assert [answer["counts"] for answer in answers] == [[2], [0], [3], [1]]


def test_an_input_with_an_initializer_may_be_given_on_every_protocol(server):
    assert [spec["name"] for spec in server.model("biased")["optional_inputs"]] == ["bias"]
    x = [[1, 2], [3, 4]]
    requests = [{"x": x, "bias": [10, 20]}, {"x": x}, {"x": x, "bias": [0, 0]}, {"x": x}]
    answers, runs = at_once(server, "biased", requests)
    assert ([answer["y"][0] for answer in answers], runs) == ([[11, 22], [2, 3], [1, 2], [2, 3]], 3)

    reply = infer(server, "biased", tensor([10, 20], "bias"), tensor([[1, 2]]))
    assert reply.json()["outputs"][0]["data"] == [11, 22]
    message = fields_for("biased", [[1, 2]])
    message["inputs"].append({"name": "bias", "datatype": "FP32", "shape": [2]})
    message["raw_input_contents"].append(np.float32([10, 20]).tobytes())
    assert floats(Rpc(server).call("ModelInfer", message)) == [11, 22]


def test_requests_batch_only_with_those_that_give_the_same_inputs(server):
    x = [[1, 2], [3, 4]]
    requests = [{"x": x, "extra": x}, {"x": x}, {"x": x, "extra": [[9, 9]] * 2}, {"x": x}]
    answers, runs = at_once(server, "optional", requests)
    assert ([answer["y"][0] for answer in answers], runs) == ([[2, 4], [1, 2], [10, 11], [1, 2]], 2)
