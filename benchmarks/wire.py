"""Requests as real clients send them, in each encoding, and how to read a reply's id and first output."""

from dataclasses import dataclass

import numpy as np
import orjson

ID_MARK = "#" * 36  # The load generator writes an id of its own, as long as a UUID, in this place.
JSON_HEADERS = {
    "User-Agent": "python-requests/2.34.2",
    "Accept-Encoding": "gzip, deflate",
    "Accept": "*/*",
    "Connection": "keep-alive",
    "Content-Type": "application/json",
}
"""Those of `requests`."""
_DATATYPES = {"float32": "FP32", "int64": "INT64"}


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    body: bytes


def _dumps(document):
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _described(name, tensor, **rest):
    return {"name": name, "shape": tensor.shape, "datatype": _DATATYPES[tensor.dtype.name], **rest}


def predict_request(model, inputs):
    lists = {name: tensor.tolist() for name, tensor in inputs.items()}
    return Request("/predict", JSON_HEADERS, _dumps({"id": ID_MARK, "model": model, "inputs": lists}))


def json_request(model, inputs):
    tensors = [_described(name, tensor, data=tensor.ravel().tolist()) for name, tensor in inputs.items()]
    return Request(f"/v2/models/{model}/infer", JSON_HEADERS, _dumps({"id": ID_MARK, "inputs": tensors}))


def binary_request(model, inputs):
    """As `tritonclient.http` sends by default: binary both ways, and no offer of compression."""
    tensors = [_described(*each, parameters={"binary_data_size": each[1].nbytes}) for each in inputs.items()]
    head = _dumps({"id": ID_MARK, "inputs": tensors, "parameters": {"binary_data_output": True}})
    headers = {"User-Agent": "python/gevent-http-client", "Inference-Header-Content-Length": str(len(head))}
    body = b"".join([head, *(tensor.tobytes() for tensor in inputs.values())])
    return Request(f"/v2/models/{model}/infer", headers, body)


def read_reply(body, json_bytes=0):
    """The id and the first output, flat. `json_bytes` is the length of a binary reply's JSON part."""
    document = orjson.loads(body[:json_bytes] if json_bytes else body)
    outputs = document["outputs"]
    first = next(iter(outputs.values())) if isinstance(outputs, dict) else outputs[0]
    if json_bytes:
        return document["id"], np.frombuffer(body, np.float32, np.prod(first["shape"]), json_bytes)
    return document["id"], np.array(first["data"], np.float32).ravel()
