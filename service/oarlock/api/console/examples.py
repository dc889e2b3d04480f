"""Examples for the OpenAPI document, made from the models that are loaded."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import orjson

from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import write_json
from oarlock.codecs.v2_tensors import DATATYPES
from oarlock.serving.listing import Entry
from oarlock.serving.servable import Servable
from oarlock.spec.tensors import Coo, Tensor
from oarlock.tasks.forms import write_items
from oarlock.tasks.items import Picture, Text

_MOST_MODELS = 8
_MOST_VALUES = 4000  # Swagger UI gives each a line, and stalls on many more.
_MOST_ITEM_BYTES = 200_000
_INFER_PATHS = ("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer")
_RANKING = {
    "query": "When does the boat leave?",
    "documents": ["Bread needs a hot oven.", "The ferry leaves at noon."],
}

Json = dict[str, Any]


def with_examples(document: Json, entries: Iterable[Entry]) -> Json:
    """A copy whose examples are for these versions, the smallest first. Nothing is loaded for it."""
    document = deepcopy(document)
    loaded = [(entry, entry.servable) for entry in entries if entry.servable and entry.phase == "ready"]
    # One without tensors, which is OCR, goes among the large.
    loaded.sort(key=lambda pair: _values_in(pair[1]) or _MOST_VALUES)
    for path, methods in document["paths"].items():
        for operation in methods.values():
            content = operation.get("requestBody", {}).get("content", {}).get("application/json")
            suited = [entry for entry, _ in loaded[:1]]
            if content is not None and not path.startswith("/v2/repository/"):
                # Where the path names the model, every example must be for that one.
                found = list(islice(_bodies(path, loaded), 1 if "{name}" in path else _MOST_MODELS))
                suited = [entry for entry, _ in found]
                if found:
                    content["examples"] = {entry.name: {"value": body} for entry, body in found}
            for parameter in operation.get("parameters", ()):
                if suited and parameter["in"] == "path":
                    parameter["example"] = getattr(suited[0], parameter["name"])
    return document


def _bodies(path: str, loaded: list[tuple[Entry, Servable]]) -> Iterator[tuple[Entry, Json]]:
    for entry, servable in loaded:
        if body := _body(path, servable):
            yield entry, body if "{name}" in path else {"model": entry.name, **body}


def _body(path: str, servable: Servable) -> Json | None:
    route, item = (servable.task.route, servable.task.example) if servable.task else (None, None)
    is_small = _values_in(servable) <= _MOST_VALUES
    if path == "/predict" and servable.example:
        if is_small or not (items := _items(servable)):
            return _plain({"inputs": {name: _short(tensor) for name, tensor in servable.example.items()}})
        return items
    if path in _INFER_PATHS and servable.example and is_small:
        return _v2_body(servable)
    if path == f"/{route}":
        return _items(servable)
    is_sparse = servable.task and servable.task.is_sparse
    if path == "/v1/embeddings" and route == "embed" and isinstance(item, Text) and not is_sparse:
        return {"input": item.text}
    if path.startswith("/tei/"):
        action = "embed_sparse" if is_sparse else "predict" if route == "classify" else route
        if not (isinstance(item, Text) and path.endswith(f"/{action}")):
            return None
        return {"query": item.text, "texts": [item.pair]} if item.pair else {"inputs": item.text}
    if path.endswith("/rerank") and route == "rerank":
        return _RANKING
    if path.startswith("/paddlex/") and route == "ocr" and isinstance(item, Picture):
        return {"file": b64encode(item.data).decode(), "fileType": 1}
    return None


def _items(servable: Servable) -> Json | None:
    item = servable.task and servable.task.example
    if not item or (given := write_items([item])) is None:
        return None
    text = orjson.dumps({"input": given})
    return orjson.loads(text) if len(text) <= _MOST_ITEM_BYTES else None


def _v2_body(servable: Servable) -> Json | None:
    inputs = []
    for name, tensor in servable.example.items():
        if isinstance(tensor, Coo):
            return None
        head = {"name": name, "datatype": DATATYPES[tensor.dtype], "shape": tensor.shape}
        inputs.append(head | {"data": tensor.reshape(-1)})
    return _plain({"inputs": inputs})


def _short(tensor: Tensor) -> Json:
    """A large tensor is cut down to its first entry, and written as COO."""
    if _values(tensor) <= _MOST_VALUES:
        return write_tensor(tensor)
    if isinstance(tensor, Coo):
        return write_tensor(Coo(tensor.indices[:, :1], tensor.values[:1], tensor.shape))
    return write_tensor(Coo(np.zeros((tensor.ndim, 1), np.int64), tensor.flat[:1], tensor.shape))


def _values(tensor: Tensor) -> int:
    return tensor.indices.size + tensor.values.size if isinstance(tensor, Coo) else tensor.size


def _values_in(servable: Servable) -> int:
    return sum(map(_values, servable.example.values()))


def _plain(body: Json) -> Json:
    """With lists in place of arrays."""
    plain: Json = orjson.loads(write_json(body))
    return plain
