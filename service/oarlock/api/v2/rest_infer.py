"""POST /v2/models/NAME[/versions/N]/infer: JSON, and raw tensors after it."""

import re
from functools import partial
from math import prod
from typing import Any

from oarlock.api.http.envelopes import read_envelope
from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.v2.checks import (
    check_new,
    check_strings,
    holds_pictures,
    picture_files,
    refuse_unsupported,
    schedule,
)
from oarlock.api.v2.rest_reply import binary_outputs, send_reply
from oarlock.api.v2.rest_schema import INFER_REQUEST, OPERATIONS, InferRequest, InputTensor
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.json_tensors import array_of, shaped
from oarlock.codecs.raw import file_from_base64
from oarlock.codecs.v2_tensors import DATATYPES, dtype_of, read_elements, read_raw
from oarlock.errors import InvalidInput, about_input, quote
from oarlock.host.threads import COPYING, PARSING, offload
from oarlock.serving.request import Request
from oarlock.spec.casting import cast
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Array

_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")


class RestInfer(Routes):
    operations = OPERATIONS

    def handler(self, path: str) -> Handler | None:
        found = _PATH.fullmatch(path)
        return partial(self._infer, found[1], found[2]) if found else None

    async def _infer(self, name: str, version: str | None, exchange: Exchange) -> None:
        engine, call = self.engine, exchange.call
        engine.expect(call, name, version)
        request, raw = await self._read(name, version, exchange)
        timeout_ms, priority = schedule((request and request.get("parameters")) or {})
        signature = (await engine.route(call, name, version, timeout_ms, priority=priority)).signature
        request = request or _implied_request(signature, len(raw))
        asked, tensors = request.get("outputs"), request["inputs"]
        binary = binary_outputs(request.get("parameters") or {}, asked, signature)

        kind = COPYING
        if raw and (strings := [tensor["shape"] for tensor in tensors if tensor["datatype"] == "BYTES"]):
            check_strings(strings, engine.tensor_limit)
            kind = PARSING
        decoded = await offload(exchange.body_size, kind, _read_inputs, tensors, raw, signature)
        tensors.clear()
        del raw
        decoded.outputs = [output["name"] for output in asked or ()]
        await send_reply(exchange, await engine.answer(call, decoded), request.get("id"), binary)

    async def _read(
        self, name: str, version: str | None, exchange: Exchange
    ) -> tuple[InferRequest | None, memoryview]:
        """The JSON, where the body has any, and the bytes after it."""
        engine, call = self.engine, exchange.call
        stated = exchange.headers.get(b"inference-header-content-length")
        json_size = None if stated is None else _read_length(stated)
        body = await exchange.read_body(engine.body_limit, lambda _: engine.refuse_early(call, name, version))
        if json_size is None:
            json_size = len(body)
        elif json_size > len(body):
            raise InvalidInput(
                f"Inference-Header-Content-Length is {json_size}, but the body has {len(body)} bytes."
            )
        elif json_size == 0:
            return None, memoryview(body)
        rules = JsonRules(self.core.settings.max_json_depth, null_is_nan=True)
        document = await engine.offload.read_json(call, body[:json_size], rules)
        raw = memoryview(body)[json_size:] if json_size < len(body) else memoryview(b"")
        return read_envelope(document, INFER_REQUEST), raw


def _read_length(stated: bytes) -> int:
    if not stated.strip().isdigit() or len(stated) > 20:
        shown = quote(stated.decode(errors="replace"))
        raise InvalidInput(f"Inference-Header-Content-Length must be a number of bytes, not {shown}.")
    return int(stated)


def _implied_request(signature: Signature, size: int) -> InferRequest:
    """A body with no JSON is the bytes of the model's only input. Every output goes back as bytes."""
    spec, *others = signature.raw_inputs.values()
    shape = list(spec.shape or ())
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1
    if others or spec.shape is None or spec.dtype == "string" or shape.count(-1) > 1:
        raise InvalidInput(
            "A body with Inference-Header-Content-Length 0 needs a model with one numeric input "
            "whose shape follows from its size; describe this model's inputs in JSON."
        )
    dtype = DTYPES[spec.dtype]
    if -1 in shape:
        shape[shape.index(-1)] = size // (abs(prod(shape)) * dtype.itemsize or 1)
    tensor = InputTensor(
        name=spec.name, datatype=DATATYPES[dtype], shape=shape, parameters={"binary_data_size": size}
    )
    return InferRequest(inputs=[tensor], parameters={"binary_data_output": True})


def _read_inputs(tensors: list[InputTensor], raw: memoryview, signature: Signature) -> Request[None]:
    decoded: Request[None] = Request()
    for tensor in tensors:
        name, size = tensor["name"], None
        check_new(decoded, name)
        if parameters := tensor.get("parameters"):
            refuse_unsupported(parameters)
            size = parameters.get("binary_data_size")
        try:
            own, raw = (None, raw) if size is None else (_own_bytes(tensor, size, raw), raw[size:])
            shape = tuple(tensor["shape"])
            if holds_pictures(name, tensor["datatype"], signature):
                texts = _from_json(tensor).flat if own is None else ()
                files = map(file_from_base64, texts) if own is None else read_elements(own, prod(shape))
                decoded.files[name] = picture_files(files)
            elif own is None:
                decoded.tensors[name] = _from_json(tensor)
            else:
                decoded.tensors[name] = read_raw(own, dtype_of(tensor["datatype"]), shape)
        except InvalidInput as error:
            raise about_input(name, error) from None
    if raw:
        raise InvalidInput(f"The body has {len(raw)} bytes that no input's `binary_data_size` accounts for.")
    return decoded


def _from_json(tensor: InputTensor) -> Array:
    dtype, data = dtype_of(tensor["datatype"]), tensor.get("data")
    if data is None:
        raise InvalidInput("it needs `data`, or the parameter `binary_data_size`.")
    return shaped(cast(array_of(data, dtype, null_is_nan=True), dtype), tuple(tensor["shape"]))


def _own_bytes(tensor: InputTensor, size: Any, raw: memoryview) -> memoryview:
    if type(size) is not int or size < 0:
        raise InvalidInput(f"`binary_data_size` must be a number of bytes, not {quote(size)}.")
    if tensor.get("data") is not None:
        raise InvalidInput("it has both `data` and `binary_data_size`; send one.")
    if size > len(raw):
        raise InvalidInput(
            f"`binary_data_size` is {size}, but {len(raw)} bytes are left after the JSON, "
            "whose length Inference-Header-Content-Length must give."
        )
    return raw[:size]
