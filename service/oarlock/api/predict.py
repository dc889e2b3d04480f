"""POST /predict."""

import asyncio
import re
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from oarlock.api.envelopes import read_envelope
from oarlock.api.exchange import Exchange
from oarlock.api.gateway import Handler
from oarlock.api.predict_schema import PredictRequest
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.json_tensors import read_tensor, write_tensor
from oarlock.core import Core
from oarlock.engine import THREAD_BYTES
from oarlock.errors import InvalidInput, TooLarge, quote, suggest
from oarlock.inputs.binding import Signature, about_input
from oarlock.tensors import Outputs, Tensor

_QUERY_KEYS = ("model", "version")
# Where the inputs follow the model's name at once, a full queue is known before they are read.
_LEADING_MODEL = re.compile(rb'\s*\{\s*"model"\s*:\s*"([^"\\]*)"\s*,\s*"inputs?"')


class Predict:
    def __init__(self, core: Core) -> None:
        self._engine = core.engine
        self._json = core.json
        self._rules = JsonRules(core.settings.max_json_depth)

    def route(self, path: str) -> Handler | None:
        return self._handle if path == "/predict" else None

    async def _handle(self, exchange: Exchange) -> None:
        engine, call = self._engine, exchange.call
        query = _read_query(exchange.scope["query_string"]) if exchange.scope["query_string"] else {}

        def refuse_early(start: bytes) -> None:
            leading = _LEADING_MODEL.match(start)
            name = leading[1].decode(errors="replace") if leading else query.get("model")
            engine.refuse_early(call, name, query.get("version"))

        document = await self._json.read(
            await exchange.read_body(engine.body_limit, refuse_early), self._rules
        )
        request = read_envelope(document, PredictRequest)
        if query:
            _merge_query(request, query)
        signature = engine.route(call, request.model, request.version).signature
        nodes = _input_nodes(request, signature)
        # Parsed lists can be many times the size of the tensors, and must not wait in the queue with them.
        document = request.inputs = request.input = None
        if call.held > THREAD_BYTES:
            given = await asyncio.to_thread(_read_inputs, nodes, signature)
        else:
            given = _read_inputs(nodes, signature)
        del nodes

        outputs = await engine.infer(call, given, request.outputs, request.timeout_ms)
        await _reply(exchange, request, outputs)


def _read_query(query_string: bytes) -> dict[str, str]:
    query = dict(parse_qsl(query_string.decode(errors="replace")))
    for key in query:
        if key not in _QUERY_KEYS:
            raise InvalidInput(f"The query has an unknown key {quote(key)}; {suggest(key, _QUERY_KEYS)}")
    return query


def _merge_query(request: PredictRequest, query: dict[str, str]) -> None:
    for key, value in query.items():
        if getattr(request, key) not in (None, value):
            raise InvalidInput(
                f"`{key}` is {quote(value)} in the query and {quote(getattr(request, key))} in the body."
            )
        setattr(request, key, value)


def _input_nodes(request: PredictRequest, signature: Signature) -> dict[str, Any]:
    if request.input is None:
        if request.inputs is None:
            raise InvalidInput(f"The body needs `inputs`; the model takes {list(signature.inputs)}.")
        return request.inputs
    if request.inputs is not None:
        raise InvalidInput("The body has both `input` and `inputs`; send one.")
    return {signature.only_input(): request.input}


def _read_inputs(nodes: dict[str, Any], signature: Signature) -> dict[str, Tensor]:
    given = {}
    for name, node in nodes.items():
        dtype = signature.dtype_of(name)
        try:
            given[name] = read_tensor(node, dtype)
        except (InvalidInput, TooLarge) as error:
            raise about_input(name, error) from None
    return given


async def _reply(exchange: Exchange, request: PredictRequest, outputs: Outputs) -> None:
    call, form = exchange.call, request.output_format
    assert call.entry is not None
    if form == "coo":
        indices = sum(int(np.count_nonzero(array)) * array.ndim for array in outputs.values())
        call.hold(call.held + indices * 8, "The reply")
    if form == "coo" and call.held > THREAD_BYTES:
        written = await asyncio.to_thread(_write_outputs, outputs, form)
    else:
        written = _write_outputs(outputs, form)
    request_id = exchange.request_id.decode() if request.id is None else request.id
    reply = {"model": call.entry.name, "version": call.entry.version, "id": request_id, "outputs": written}
    await exchange.reply_json(reply, call.held)


def _write_outputs(outputs: Outputs, form: str) -> dict[str, Any]:
    return {name: write_tensor(array, form) for name, array in outputs.items()}
