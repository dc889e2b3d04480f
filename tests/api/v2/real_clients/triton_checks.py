"""tritonclient, unmodified. test_real_clients.py runs this against its server."""

import asyncio
import inspect
import os
import queue
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ADMIN = {"authorization": f"Bearer {os.environ['ADMIN_KEY']}"}
ROW = np.array([[1, 2, 3]], np.float32)
SPARSE_CASE = Path(__file__).parents[4] / "models/sparse-conv/golden/many-points.npz"
EVERY = {
    **{
        name: np.array([[np.iinfo(name).min, 1, np.iinfo(name).max]], name)
        for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
    "bool": np.array([[True, False, True]]),
    "float16": np.array([[0.1, -65504, np.inf]], np.float16),
    "float": np.array([[0.1, np.nan, -np.inf]], np.float32),
    "double": np.array([[0.1, 5e-324, 1.7e308]]),
    "string": np.array([[b"", "naïve 文字".encode(), b'null "NaN"']], object),
}


class Client:
    """The four clients behind one synchronous face."""

    def __init__(self, kind):
        self.is_grpc, self.is_json = kind.startswith("grpc"), kind == "http-json"
        self.module = tritonclient.grpc if self.is_grpc else tritonclient.http
        maker = self.module.aio if kind.endswith("aio") else self.module
        self._runner = asyncio.Runner()

        async def connect():
            return maker.InferenceServerClient(os.environ["GRPC_ADDRESS" if self.is_grpc else "HTTP_ADDRESS"])

        self._client = self._runner.run(connect())

    def __getattr__(self, name):
        def call(*arguments, **options):
            method = getattr(self._client, name)
            if "as_json" in inspect.signature(method).parameters:
                options["as_json"] = True
            result = method(*arguments, **options)
            return self._runner.run(result) if inspect.iscoroutine(result) else result

        return call

    def inputs(self, arrays):
        inputs = []
        for name, array in arrays.items():
            inputs.append(self.module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array, **({"binary_data": False} if self.is_json else {}))
        return inputs

    def run(self, model, arrays, wanted, **options):
        form = {"binary_data": False} if self.is_json else {}
        outputs = [self.module.InferRequestedOutput(name, **form) for name in wanted]
        return self.infer(model, self.inputs(arrays), outputs=outputs, **options)


@pytest.fixture(scope="module", params=["http", "http-json", "http-aio", "grpc", "grpc-aio"])
def client(request):
    made = Client(request.param)
    yield made
    made.close()


def only(*kinds):
    return pytest.mark.parametrize("client", kinds, indirect=True)


def test_health(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("scale") and client.is_model_ready("scale", "1")
    assert not any(client.is_model_ready(*model) for model in [("broken",), ("nothing",), ("scale", "7")])


def test_metadata_and_config(client):
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("scale")
    (spec,) = metadata["inputs"]
    assert metadata["versions"] == ["1", "2"]
    assert (spec["name"], spec["datatype"], list(map(int, spec["shape"]))) == ("x", "FP32", [-1, 3])
    config = client.get_model_config("scale", "1")
    config = config.get("config", config)
    (spec,) = config["output"]
    assert (config["max_batch_size"], spec["data_type"], list(map(int, spec["dims"]))) == (
        64,
        "TYPE_FP32",
        [3],
    )


def test_dense_by_version_with_an_id(client):
    result = client.run("scale", {"x": ROW}, ["y"], model_version="1", request_id="abc", priority=1)
    reply = result.get_response(as_json=True) if client.is_grpc else result.get_response()
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("scale", "1", "abc")
    assert result.as_numpy("y").tolist() == [[2, 4, 6]]
    assert client.infer("scale", client.inputs({"x": ROW})).as_numpy("y").tolist() == [[3, 6, 9]]


@pytest.mark.parametrize("rows", [1, 0])
def test_every_datatype_comes_back_as_it_went(client, rows):
    arrays = {f"in_{name}": array[:rows] for name, array in EVERY.items()}
    result = client.run("every", arrays, [f"out_{name}" for name in EVERY])
    for name, array in EVERY.items():
        expected, got = array[:rows], result.as_numpy(f"out_{name}")
        if name == "string" and client.is_json:
            expected = np.vectorize(bytes.decode, [object])(expected)
        assert got.shape == expected.shape
        assert got.dtype == expected.dtype or not rows
        np.testing.assert_array_equal(got, expected)


def test_a_sparse_pair(client):
    with np.load(SPARSE_CASE) as case:
        pair = {
            spec["name"]: case[spec["name"]] for spec in client.get_model_metadata("sparse-conv")["inputs"]
        }
        expected = case["output"]
    assert set(pair) == {"indices", "values"}
    got = client.run("sparse-conv", pair, ["output"]).as_numpy("output")
    np.testing.assert_allclose(got, expected, atol=1e-4)

    empty = {"indices": pair["indices"][:, :0], "values": pair["values"][:0]}
    got = client.run("sparse-conv", empty, ["output"]).as_numpy("output")
    assert got.shape == (1, 16, 16, 3) and not got.any()

    pair["indices"][1, 0] = 32
    with pytest.raises(InferenceServerException, match=r"'values'.*32"):
        client.run("sparse-conv", pair, ["output"])


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("columns", [3, 50_000])
def test_compression_and_large_tensors(client, compression, columns):
    array = np.random.default_rng(0).random((2, columns), np.float32)
    keys = ["compression_algorithm"]
    keys = keys if client.is_grpc else [f"{side}_{keys[0]}" for side in ("request", "response")]
    result = client.run("echo", {"x": array}, ["y"], **dict.fromkeys(keys, compression))
    np.testing.assert_array_equal(result.as_numpy("y"), array)


@only("http")
def test_json_and_binary_mixed(client):
    inputs = client.inputs({f"in_{name}": array for name, array in EVERY.items()})
    inputs[3].set_data_from_numpy(EVERY["int64"], binary_data=False)
    binary = {"uint8": True, "int64": False, "string": True, "double": True}
    outputs = [client.module.InferRequestedOutput(f"out_{name}", form) for name, form in binary.items()]
    result = client.infer("every", inputs, outputs=outputs)
    assert ["data" not in output for output in result.get_response()["outputs"]] == list(binary.values())
    for name in binary:
        np.testing.assert_array_equal(result.as_numpy(f"out_{name}"), EVERY[name])


@pytest.mark.parametrize(
    ("model", "arrays", "options", "statuses", "words"),
    [
        ("scal", {"x": ROW}, {}, ("404", "NOT_FOUND"), "did you mean 'scale'"),
        ("broken", {"x": ROW}, {}, ("503", "UNAVAILABLE"), "no_such_key"),
        ("scale", {"x": ROW[:, :2]}, {}, ("400", "INVALID_ARGUMENT"), "expected shape [-1, 3]"),
        ("lookup", {"ids": np.array([1.5])}, {}, ("400", "INVALID_ARGUMENT"), "1.5 is not a whole number"),
        ("lookup", {"ids": np.array([9])}, {}, ("422", "INVALID_ARGUMENT"), "out of data bounds"),
        ("scale", {"x": ROW}, {"timeout": 1}, ("504", "DEADLINE_EXCEEDED"), "0.001 ms"),
        ("scale", {"x": ROW}, {"sequence_id": 4}, ("400", "UNIMPLEMENTED"), "sequences"),
    ],
)
def test_errors(client, model, arrays, options, statuses, words):
    with pytest.raises(InferenceServerException) as raised:
        client.run(model, arrays, ["y"], **options)
    assert raised.value.status().endswith(statuses[client.is_grpc])
    assert words in raised.value.message()


def test_unsupported_features_say_so(client):
    top_two = client.module.InferRequestedOutput("y", class_count=2)
    with pytest.raises(InferenceServerException, match="not support classification"):
        client.infer("scale", client.inputs({"x": ROW}), outputs=[top_two])
    shared = client.module.InferInput("x", [1, 3], "FP32")
    shared.set_shared_memory("region", 12)
    for attempt, feature in [
        (lambda: client.infer("scale", [shared]), "shared memory"),
        (lambda: client.register_system_shared_memory("region", "/key", 12), "shared memory"),
        (client.get_cuda_shared_memory_status, "shared memory"),
        (client.get_trace_settings, "trace settings"),
        (lambda: client.unload_model("chain", headers=ADMIN, unload_dependents=True), "unloading"),
        (client.get_log_settings, "log settings"),
        (lambda: client.load_model("scale", headers=ADMIN, config="{}"), "uploaded"),
        (lambda: client.load_model("scale", headers=ADMIN, files={"file:1/m.onnx": b"m"}), "uploaded"),
    ]:
        with pytest.raises(InferenceServerException, match=f"not support {feature}"):
            attempt()


@only("grpc")
def test_a_stream_is_refused(client):
    errors = queue.SimpleQueue()
    client.start_stream(lambda result, error: errors.put(error))
    assert "not support streaming" in errors.get(timeout=60).message()
    client.stop_stream()


def test_statistics_count_rows_and_runs(client):
    def counts():
        (stats,) = client.get_inference_statistics("scale", "1")["model_stats"]
        durations = [stats["inference_stats"][key].get("count", 0) for key in ("success", "queue", "fail")]
        return np.array([stats.get("inference_count", 0), stats.get("execution_count", 0), *durations], int)

    before = counts()
    client.run("scale", {"x": np.ones((5, 3), np.float32)}, ["y"], model_version="1")
    with pytest.raises(InferenceServerException):
        client.run("scale", {"x": ROW}, ["z"], model_version="1")
    assert (counts() - before).tolist() == [5, 1, 1, 1, 1]
    assert {"scale", "echo"} < {stats["name"] for stats in client.get_inference_statistics()["model_stats"]}


@only("http", "grpc")
def test_unload_and_load(client):
    def state():
        index = client.get_model_repository_index()
        return next(m["state"] for m in (index["models"] if client.is_grpc else index) if m["name"] == "text")

    with pytest.raises(InferenceServerException, match="admin key is missing"):
        client.unload_model("text")
    client.unload_model("text", headers=ADMIN)
    assert (state(), client.is_model_ready("text")) == ("UNAVAILABLE", False)
    client.load_model("text", headers=ADMIN)
    assert state() == "READY"
    assert client.run("text", {"x": np.array([b"a"], object)}, ["y"]).as_numpy("y").tolist() == [b"a"]
    with pytest.raises(InferenceServerException, match="no_such_key"):
        client.load_model("broken", headers=ADMIN)
