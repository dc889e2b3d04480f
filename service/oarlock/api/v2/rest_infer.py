"""POST /v2/models/NAME[/versions/N]/infer: JSON, and raw tensors after it."""

import asyncio
import re
from functools import partial
from math import prod
from typing import Any

from oarlock.api.envelopes import read_envelope
from oarlock.api.exchange import Exchange
from oarlock.api.gateway import Handler
from oarlock.api.v2.rest_reply import binary_outputs, reply
from oarlock.api.v2.rest_schema import INFER_REQUEST, InferRequest, InputTensor
from oarlock.api.v2.terms import SLOW_THREAD_BYTES, check_strings, refuse_unsupported, schedule, sent_twice
from oarlock.codecs.json_lists import FLOAT32, plain_float32
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.json_tensors import array_of, shaped
from oarlock.codecs.v2_tensors import DATATYPES, dtype_of, read_raw
from oarlock.core import Core
from oarlock.engine import THREAD_BYTES
from oarlock.errors import InvalidInput, quote
from oarlock.inputs.binding import Signature, about_input
from oarlock.inputs.casting import cast
from oarlock.tensors import DTYPES, Array, Tensor

_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
_NO_BYTES = memoryview(b"")


class RestInfer:
    def __init__(self, core: Core) -> None:
        self._engine = core.engine
        self._json = core.json
        self._rules = JsonRules(core.settings.max_json_depth, null_is_nan=True)

    def route(self, path: str) -> Handler | None:
        found = _PATH.fullmatch(path)
        return partial(self._handle, found[1], found[2]) if found else None

    async def _handle(self, name: str, version: str | None, exchange: Exchange) -> None:
        engine, call = self._engine, exchange.call
        stated = exchange.headers.get(b"inference-header-content-length")
        json_size = None if stated is None else _read_length(stated)
        if json_size == 0:
            # Raw bytes may begin like gzip by chance.
            exchange.headers.setdefault(b"content-encoding", b"identity")
        body = await exchange.read_body(engine.body_limit, lambda _: engine.refuse_early(call, name, version))
        signature = engine.route(call, name, version).signature

        raw = _NO_BYTES
        if json_size is not None:
            if json_size > len(body):
                raise InvalidInput(
                    f"Inference-Header-Content-Length is {json_size}, but the body has {len(body)} bytes."
                )
            body, raw = body[:json_size], memoryview(body)[json_size:]
        if json_size == 0:
            request = _implied_request(signature, len(raw))
        else:
            request = read_envelope(await self._json.read(body, self._rules), INFER_REQUEST)
        parameters, asked = request.get("parameters"), request.get("outputs")
        timeout_ms = schedule(call, parameters) if parameters else None
        binary = binary_outputs(parameters or {}, asked, signature) if parameters or asked else ()

        tensors, thread_bytes = request["inputs"], THREAD_BYTES
        if raw and (strings := [tensor["shape"] for tensor in tensors if tensor["datatype"] == "BYTES"]):
            check_strings(strings, engine.tensor_limit)
            thread_bytes = SLOW_THREAD_BYTES
        if call.held > thread_bytes:
            given = await asyncio.to_thread(_read_inputs, tensors, raw)
        else:
            given = _read_inputs(tensors, raw)
        # Neither the body nor its parsed lists may wait in the queue beside the tensors.
        tensors.clear()
        del body, raw

        wanted = [output["name"] for output in asked] if asked else None
        await reply(exchange, request.get("id"), await engine.infer(call, given, wanted, timeout_ms), binary)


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
    if dtype is FLOAT32 and (array := plain_float32(data, tensor["shape"])) is not None:
        return array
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
