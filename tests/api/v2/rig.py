"""Requests built by hand, for what the real clients would never send."""

import json

import grpc
import numpy as np
import pytest

from oarlock.api.v2.grpc_messages import INFERENCE, messages_of
from support import onnx_models

API_KEY, ADMIN_KEY = "for-callers", "for-operators"
LENGTH = "Inference-Header-Content-Length"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def tensor(data=((1, 2, 3),), name="x", datatype="FP32", **changes):
    """An input with JSON data."""
    return {"name": name, "datatype": datatype, "shape": np.shape(data), "data": data} | changes


def described(shape, size, name="x", datatype="FP32"):
    """An input whose bytes follow the JSON."""
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


def infer(server, model, *inputs, raw=None, headers=None, **envelope):
    text = json.dumps({"inputs": inputs, **envelope}).encode()
    headers = ({} if raw is None else {LENGTH: str(len(text))}) | (headers or {})
    return server.http.post(f"/v2/models/{model}/infer", content=text + (raw or b""), headers=headers)


def assert_refused(response, status, words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert words in response.json()["error"]


def grpc_address(server):
    return server.wait_for_log(r"Serving gRPC on (\S+:\d+)")[1]


def fields_for(model, values=((1, 2, 3),), **changes):
    """A ModelInferRequest for a model whose one input is the float32 `x`."""
    array = np.asarray(values, np.float32)
    inputs = [{"name": "x", "datatype": "FP32", "shape": array.shape}]
    return {"model_name": model, "inputs": inputs, "raw_input_contents": [array.tobytes()]} | changes


def floats(reply):
    return np.frombuffer(reply.raw_output_contents[0], np.float32).tolist()


class Rpc:
    def __init__(self, server, credentials=None, options=()):
        address = grpc_address(server)
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1), *options]
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def start(self, method, fields=None, metadata=None, timeout=60, service=INFERENCE):
        request, reply = messages_of(service, method)
        send = self.channel.unary_unary(f"/{service}/{method}", response_deserializer=reply.FromString)
        data = fields if isinstance(fields, bytes) else request(**fields or {}).SerializeToString()
        return send.future(data, timeout, list((metadata or {}).items()))

    def call(self, *arguments, **options):
        return self.start(*arguments, **options).result()

    def assert_refused(self, status, words, *arguments, **options):
        with pytest.raises(grpc.RpcError) as raised:
            self.call(*arguments, **options)
        assert raised.value.code().name == status, raised.value.details()
        assert words in raised.value.details()
        return raised.value


def held_model(folder, wait_ms):
    """y = x * 2. A request waits in the queue for this long, or until there are two rows."""
    onnx_models.scale(folder)
    (folder / "model.yaml").write_text(f"batching: {{max_size: 2, max_wait_ms: {wait_ms}}}")
    return folder
