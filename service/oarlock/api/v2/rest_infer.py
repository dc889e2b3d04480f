"""POST /v2/models/NAME[/versions/N]/infer: JSON, and raw tensors after it."""

import asyncio
import re
from collections.abc import Awaitable
from functools import partial
from math import prod
from typing import Any

from oarlock.api.http.envelopes import read_envelope
from oarlock.api.http.exchange import Exchange
from oarlock.api.http.gateway import Asked, Reader, Reply
from oarlock.api.v2.rest_familiar import FamiliarBodies
from oarlock.api.v2.rest_reply import binary_outputs, reply
from oarlock.api.v2.rest_schema import INFER_REQUEST, InferRequest, InputTensor
from oarlock.api.v2.terms import SLOW_THREAD_BYTES, check_strings, refuse_unsupported, schedule, sent_twice
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.json_tensors import array_of, shaped
from oarlock.codecs.v2_tensors import DATATYPES, dtype_of, read_raw
from oarlock.errors import InvalidInput, quote
from oarlock.serving.call import Call
from oarlock.serving.core import Core
from oarlock.serving.engine import THREAD_BYTES
from oarlock.spec.casting import cast
from oarlock.spec.signature import Signature, about_input
from oarlock.spec.tensors import DTYPES, Array, Tensor

_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_NO_BYTES = memoryview(b"")

_Terms = tuple[list[str] | None, float | None, Reply]
_PLAIN_TERMS: _Terms = (None, None, reply)


class RestInfer:
    def __init__(self, core: Core) -> None:
        self._engine = core.engine
        self._json = core.json
        self._rules = JsonRules(core.settings.max_json_depth, null_is_nan=True)
        self._familiar = FamiliarBodies(self._rules)

    def route(self, path: str) -> Reader | None:
        if not (found := _PATH.fullmatch(path)):
            return None
        name, version = found.groups()
        return lambda exchange: self._read(name, version, exchange)  # `partial` takes a detour through C.

    def _read(self, name: str, version: str | None, exchange: Exchange) -> Asked | Awaitable[Asked]:
        stated = exchange.headers.get(b"inference-header-content-length")
        json_size = None if stated is None else _read_length(stated)
        body = exchange.small_body(self._engine.body_limit)
        if body is None:
            return self._receive(name, version, exchange, json_size)
        signature = self._engine.route(exchange.call, name, version).signature
        return self._decode(exchange.call, signature, body, json_size)

    async def _receive(
        self, name: str, version: str | None, exchange: Exchange, json_size: int | None
    ) -> Asked:
        engine, call = self._engine, exchange.call
        if json_size == 0:
            # Raw bytes may begin like gzip by chance.
            exchange.headers.setdefault(b"content-encoding", b"identity")
        body = await exchange.read_body(engine.body_limit, lambda _: engine.refuse_early(call, name, version))
        asked = self._decode(call, engine.route(call, name, version).signature, body, json_size)
        return asked if isinstance(asked, tuple) else await asked

    def _decode(
        self, call: Call, signature: Signature, body: bytes, json_size: int | None
    ) -> Asked | Awaitable[Asked]:
        raw = _NO_BYTES
        if json_size is not None:
            if json_size > len(body):
                raise InvalidInput(
                    f"Inference-Header-Content-Length is {json_size}, but the body has {len(body)} bytes."
                )
            body, raw = body[:json_size], memoryview(body)[json_size:]
        request, given, alias = self._familiar.read(body) or (None, {}, None)
        if request is None or (given and raw):
            call.hold(len(body) + len(raw))
            return self._parse(call, signature, None if json_size == 0 else body, raw)
        terms = _terms(call, request, signature)
        if given:
            return given, alias, terms
        call.hold(len(body) + len(raw))
        return self._with_inputs(call, request["inputs"], raw, terms)

    async def _parse(self, call: Call, signature: Signature, text: bytes | None, raw: memoryview) -> Asked:
        if text is None:
            request = _implied_request(signature, len(raw))
        else:
            request = read_envelope(await self._json.read(text, self._rules), INFER_REQUEST)
        return await self._with_inputs(call, request["inputs"], raw, _terms(call, request, signature))

    async def _with_inputs(
        self, call: Call, tensors: list[InputTensor], raw: memoryview, terms: _Terms
    ) -> Asked:
        thread_bytes = THREAD_BYTES
        if raw and (strings := [tensor["shape"] for tensor in tensors if tensor["datatype"] == "BYTES"]):
            check_strings(strings, self._engine.tensor_limit)
            thread_bytes = SLOW_THREAD_BYTES
        if call.held > thread_bytes:
            return await asyncio.to_thread(_read_inputs, tensors, raw), None, terms
        return _read_inputs(tensors, raw), None, terms


def _terms(call: Call, request: InferRequest, signature: Signature) -> _Terms:
    if len(request) == 1:
        return _PLAIN_TERMS
    parameters, asked = request.get("parameters"), request.get("outputs")
    timeout_ms = schedule(call, parameters) if parameters else None
    binary = binary_outputs(parameters or {}, asked, signature)
    wanted = [output["name"] for output in asked] if asked else None
    return wanted, timeout_ms, partial(reply, reply_id=request.get("id"), binary=binary)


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


def _read_inputs(tensors: list[InputTensor], raw: memoryview) -> dict[str, Tensor]:
    given: dict[str, Tensor] = {}
    for tensor in tensors:
        name, size = tensor["name"], None
        if name in given:
            raise sent_twice(name)
        if parameters := tensor.get("parameters"):
            refuse_unsupported(parameters)
            size = parameters.get("binary_data_size")
        try:
            if size is None:
                given[name] = _from_json(tensor)
            else:
                given[name], raw = _from_bytes(tensor, size, raw), raw[size:]
        except InvalidInput as error:
            raise about_input(name, error) from None
    if raw:
        raise InvalidInput(f"The body has {len(raw)} bytes that no input's `binary_data_size` accounts for.")
    return given


def _from_json(tensor: InputTensor) -> Array:
    dtype, data = dtype_of(tensor["datatype"]), tensor.get("data")
    if data is None:
        raise InvalidInput("it needs `data`, or the parameter `binary_data_size`.")
    return shaped(cast(array_of(data, dtype, null_is_nan=True), dtype), tuple(tensor["shape"]))


def _from_bytes(tensor: InputTensor, size: Any, raw: memoryview) -> Array:
    if type(size) is not int or size < 0:
        raise InvalidInput(f"`binary_data_size` must be a number of bytes, not {quote(size)}.")
    if tensor.get("data") is not None:
        raise InvalidInput("it has both `data` and `binary_data_size`; send one.")
    if size > len(raw):
        raise InvalidInput(
            f"`binary_data_size` is {size}, but {len(raw)} bytes are left after the JSON, "
            "whose length Inference-Header-Content-Length must give."
        )
    return read_raw(raw[:size], dtype_of(tensor["datatype"]), tuple(tensor["shape"]))
