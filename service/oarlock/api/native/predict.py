"""POST /predict."""

import asyncio
import re
from functools import lru_cache, partial
from typing import Any

from pydantic import TypeAdapter

from oarlock.api.http.envelopes import read_envelope
from oarlock.api.http.exchange import Exchange
from oarlock.api.http.gateway import Asked, Reader
from oarlock.api.native.predict_files import FileInputs, FileWork, lone_file
from oarlock.api.native.predict_query import Query, merge_query, read_query, split_outputs
from oarlock.api.native.predict_reply import check_file_request, reply_file, reply_json, wanted_file
from oarlock.api.native.predict_schema import FORM, NPY, NPZ, PredictRequest
from oarlock.codecs.input_files import Files
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.json_tensors import read_image_files, read_tensor
from oarlock.errors import InvalidInput, TooLarge
from oarlock.serving.core import Core
from oarlock.serving.engine import THREAD_BYTES
from oarlock.spec.signature import Signature, about_input
from oarlock.spec.tensors import Tensor

# Where the inputs follow the model's name at once, a full queue is known before they are read.
_LEADING_MODEL = re.compile(rb'\s*\{\s*"model"\s*:\s*"([^"\\]*)"\s*,\s*"inputs?"')
_PREDICT_REQUEST = TypeAdapter(PredictRequest)


class Predict:
    def __init__(self, core: Core) -> None:
        self._engine = core.engine
        self._json = core.json
        self._rules = JsonRules(core.settings.max_json_depth)
        self._work = FileWork()
        self._files = FileInputs(core, self._work)

    def route(self, path: str) -> Reader | None:
        return self._read if path == "/predict" else None

    async def _read(self, exchange: Exchange) -> Asked:
        engine, call, headers = self._engine, exchange.call, exchange.headers
        query = read_query(exchange.scope["query_string"]) if exchange.scope["query_string"] else {}
        file = wanted_file(headers[b"accept"]) if b"accept" in headers else None

        def refuse_early(start: bytes) -> None:
            leading = _LEADING_MODEL.match(start)
            name = leading[1].decode(errors="replace") if leading else query.get("model")
            engine.refuse_early(call, name, query.get("version"))

        body = exchange.small_body(engine.body_limit)
        if body is None:
            body = await exchange.read_body(engine.body_limit, refuse_early)
        else:
            call.hold(len(body))
        files: Files | None = None
        if _is_json(headers.get(b"content-type")):
            request = read_envelope(await self._json.read(body, self._rules), _PREDICT_REQUEST)
            if query:
                merge_query(request, query)
            signature = engine.route(call, request.model, request.version).signature
            if "outputs" in query:
                request.outputs = split_outputs(query["outputs"], signature)
            nodes = _input_nodes(request, signature)
        else:
            request, signature, nodes, files = await self._read_file_body(exchange, body, query)
        del body
        if file:
            check_file_request(file, request, signature)

        if call.held > THREAD_BYTES:
            given, images = await asyncio.to_thread(_read_inputs, nodes, signature)
        else:
            given, images = _read_inputs(nodes, signature)
        # Parsed lists can be many times the size of the tensors, and must not wait in the queue with them.
        nodes.clear()
        if files or images:
            await self._files.tensors(call, {**(files or {}), **images}, given, signature, request.timeout_ms)
        if file:
            reply = partial(reply_file, request, file, signature, self._work)
            return given, None, (request.outputs, request.timeout_ms, reply)
        return given, None, (request.outputs, request.timeout_ms, partial(reply_json, request))

    async def _read_file_body(
        self, exchange: Exchange, body: bytes, query: Query
    ) -> tuple[PredictRequest, Signature, dict[str, Any], Files]:
        content_type, call = exchange.headers[b"content-type"], exchange.call
        nodes: dict[str, Any] = {}
        if _media_type(content_type) == FORM:
            keys, parts = await self._files.read_form(call, body, content_type)
            request = PredictRequest(**keys)
            merge_query(request, query)
            signature = self._engine.route(call, request.model, request.version).signature
            nodes, files = await self._files.sort_parts(parts, signature)
        else:
            request = PredictRequest(**query)
            signature = self._engine.route(call, request.model, request.version).signature
            files = lone_file(body, content_type, request.input)
        if request.outputs:
            request.outputs = split_outputs(request.outputs, signature)
        return request, signature, nodes, files


def _media_type(content_type: bytes) -> str:
    return content_type.partition(b";")[0].strip().lower().decode("latin-1")


@lru_cache(maxsize=64)
def _is_json(content_type: bytes | None) -> bool:
    """Whatever names no file type is, so that `curl -d` works."""
    media_type = _media_type(content_type or b"")
    return media_type not in (NPY, NPZ, FORM) and not media_type.startswith("image/")


def _input_nodes(request: PredictRequest, signature: Signature) -> dict[str, Any]:
    """The result is the tensors' only holder."""
    if request.input is None:
        if request.inputs is None:
            raise InvalidInput(f"The body needs `inputs`; the model takes {list(signature.inputs)}.")
        return request.inputs
    if request.inputs is not None:
        raise InvalidInput("The body has both `input` and `inputs`; send one.")
    nodes, request.input = {signature.only_input(): request.input}, None
    return nodes


def _read_inputs(nodes: dict[str, Any], signature: Signature) -> tuple[dict[str, Tensor], Files]:
    """The tensors, and the images that are still to be decoded."""
    given: dict[str, Tensor] = {}
    images: dict[str | None, list[bytes]] = {}
    for name, node in nodes.items():
        dtype = signature.dtype_of(name)
        try:
            if type(node) is dict and "image" in node:
                images[name] = read_image_files(node)
            else:
                given[name] = read_tensor(node, dtype)
        except (InvalidInput, TooLarge) as error:
            raise about_input(name, error) from None
    return given, images
