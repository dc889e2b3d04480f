"""One request, ready to send, in each encoding; and how to read the one output from its reply."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import orjson
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from benchmarks.models import INPUT

JSON_HEADERS = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    body: bytes
    read_answer: Callable[[bytes], Any] | None = None


def _predict(model, sample):
    def read(reply):
        (output,) = orjson.loads(reply)["outputs"].values()
        return np.array(output["data"], np.float32)

    body = orjson.dumps({"model": model, "inputs": {INPUT: sample.tolist()}})
    return Request("/predict", JSON_HEADERS, body, read)


def _described(sample, **rest):
    return {"inputs": [{"name": INPUT, "shape": sample.shape, "datatype": "FP32", **rest}]}


def _read_infer_reply(reply):
    return np.array(orjson.loads(reply)["outputs"][0]["data"], np.float32)


def _json(model, sample):
    body = orjson.dumps(_described(sample, data=sample.ravel().tolist()))
    return Request(f"/v2/models/{model}/infer", JSON_HEADERS, body, _read_infer_reply)


def _echo(model, sample):
    def read(reply):
        return np.array(orjson.loads(reply)["inputs"][0]["data"], np.float32)

    return replace(_json(model, sample), read_answer=read)


def _binary(model, sample):
    # The reply is asked for as JSON: it has ten numbers at most, and needs no header to be read.
    header = orjson.dumps(_described(sample, parameters={"binary_data_size": sample.nbytes}))
    headers = {
        "Content-Type": "application/octet-stream",
        "Inference-Header-Content-Length": str(len(header)),
    }
    return Request(f"/v2/models/{model}/infer", headers, header + sample.tobytes(), _read_infer_reply)


def _varint(number):
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _varint(rest) if rest else bytes([low])


def _field(number, payload):
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def _grpc(model, sample):
    """A ModelInferRequest by its field numbers, so that the benchmark trusts no server's generated code."""

    def read(reply):
        (raw,) = (field.data for field in UnknownFieldSet(Empty.FromString(reply)) if field.field_number == 6)
        return np.frombuffer(raw, np.float32)

    tensor = _field(1, INPUT.encode()) + _field(2, b"FP32") + _field(3, b"".join(map(_varint, sample.shape)))
    body = _field(1, model.encode()) + _field(5, tensor) + _field(7, sample.tobytes())
    headers = {"content-type": "application/grpc", "te": "trailers"}
    return Request("/inference.GRPCInferenceService/ModelInfer", headers, body, read)


ENCODINGS = {"predict": _predict, "json": _json, "binary": _binary, "grpc": _grpc, "echo": _echo}
