"""KServe's clients, unmodified. test_real_clients.py runs this against its server."""

import asyncio
import os
from pathlib import Path

import httpx
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype

URL = f"http://{os.environ['HTTP_ADDRESS']}"
SPARSE_CASE = Path(__file__).parents[4] / "models/sparse-conv/golden/few-points.npz"
ROW = np.array([[1, 2, 3]], np.float32)

both_forms = pytest.mark.parametrize("binary", [False, True])


@pytest.fixture(scope="module")
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="module")
def client(run):
    made = InferenceRESTClient(RESTConfig(protocol="v2"))
    yield made
    run(made.close())


def request_for(model, arrays, binary, binary_reply=False):
    inputs = [InferInput(name, list(a.shape), from_np_dtype(a.dtype)) for name, a in arrays.items()]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array, binary_data=binary)
    parameters = {"binary_data_output": True} if binary_reply else None
    return InferRequest(model, inputs, request_id="abc", parameters=parameters)


@pytest.fixture
def infer(run, client):
    def send(model, arrays, binary, binary_reply=None):
        request = request_for(model, arrays, binary, binary if binary_reply is None else binary_reply)
        reply = run(client.infer(URL, request, model))
        assert (reply.model_name, reply.id) == (model, "abc")
        return reply.outputs[0].as_numpy()

    return send


def test_health(run, client):
    assert run(client.is_server_live(URL)) is True
    assert run(client.is_server_ready(URL)) is True
    ready = [run(client.is_model_ready(URL, model)) for model in ("scale", "broken", "nothing")]
    assert ready == [True, False, False]


@both_forms
def test_dense_empty_and_strings(infer, binary):
    assert infer("scale", {"x": ROW}, binary).tolist() == [[3, 6, 9]]
    assert infer("scale", {"x": ROW[:0]}, binary).shape == (0, 3)
    words = infer("text", {"x": np.array([b"", "文字".encode()], object)}, binary).tolist()
    assert words == ["", "文字"]


def test_the_null_that_it_writes_for_nan(infer):
    array = np.array([[1, np.nan]], np.float32)
    np.testing.assert_array_equal(infer("echo", {"x": array}, binary=False, binary_reply=True), array)


@both_forms
def test_a_sparse_pair(infer, binary):
    with np.load(SPARSE_CASE) as case:
        got = infer("sparse-conv", {name: case[name] for name in ("indices", "values")}, binary)
        np.testing.assert_allclose(got, case["output"], atol=1e-4)


def test_errors_carry_the_servers_message(infer):
    with pytest.raises(httpx.HTTPStatusError, match=r"did you mean 'scale'.*404"):
        infer("scal", {"x": ROW}, False)
    with pytest.raises(httpx.HTTPStatusError, match=r"expected shape \[-1, 3\].*400"):
        infer("scale", {"x": ROW[:, :2]}, True)


@both_forms
def test_grpc_with_typed_and_raw_contents(run, binary):
    async def send():
        async with InferenceGRPCClient(os.environ["GRPC_ADDRESS"]) as client:
            assert await client.is_model_ready("scale")
            return await client.infer(request_for("scale", {"x": ROW}, binary))

    assert run(send()).outputs[0].as_numpy().tolist() == [[3, 6, 9]]
