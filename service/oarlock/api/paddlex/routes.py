"""POST /paddlex/NAME/ocr and GET /paddlex/NAME/health, so that a client only needs a new base URL."""

import asyncio
import re
from functools import partial
from typing import Any
from uuid import uuid4

import orjson
from fastapi import APIRouter, Response
from pydantic import TypeAdapter

from oarlock.api.http.envelopes import read_envelope
from oarlock.api.http.errors import error_response, status_of
from oarlock.api.http.exchange import Exchange, json_list
from oarlock.api.http.routes import Handler, Listed, Routes
from oarlock.api.paddlex.replies import data_info, write_page
from oarlock.api.paddlex.schema import ERRORS, OPERATION, PaddlexRequest, PaddlexStatus
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.raw import file_from_base64
from oarlock.errors import InvalidInput, OarlockError
from oarlock.serving.call import Call
from oarlock.serving.pipelines.ocr import OcrPipeline
from oarlock.serving.request import Request
from oarlock.tasks.items import Options, Picture

_PATH = re.compile(r"/paddlex/([^/]+)/ocr")
_REQUEST = TypeAdapter(PaddlexRequest)


class PaddleX(Routes):
    operations = (OPERATION,)
    prefixes = ("/paddlex/",)

    def handler(self, path: str) -> Handler | None:
        found = _PATH.fullmatch(path)
        return partial(self._answer, found[1]) if found else None

    def refusal(self, error: OarlockError) -> Response:
        status = 422 if status_of(error) == 400 else status_of(error)
        return error_response(error, _status(vars(error).get("log_id"), status, error.message), status)

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["PaddleX"], responses={status: ERRORS[status] for status in (401, 404, 503)})

        @routes.get(
            "/paddlex/{name}/health", summary="Whether a pipeline can answer", response_model=PaddlexStatus
        )
        async def paddlex_health(listing: Listed, name: str) -> Any:
            try:
                listing.find_ready(name)
            except OarlockError as error:
                return self.refusal(error)
            return _status(None, 0, "Healthy")

        return routes

    async def _answer(self, name: str, exchange: Exchange) -> None:
        engine, call = self.engine, exchange.call
        engine.attribute(call, name)
        body = await exchange.read_body(engine.body_limit, lambda _: engine.refuse_early(call, name))
        rules = JsonRules(self.core.settings.max_json_depth)
        request = read_envelope(await engine.offload.read_json(call, body, rules), _REQUEST)
        del body
        try:
            pages, info = await self._read(name, request, call)
        except OarlockError as error:
            vars(error)["log_id"] = request.log_id  # Kept on the error, since `refusal` gets nothing else.
            raise
        head = orjson.dumps(_status(request.log_id, 0, "Success"))[:-1]
        pieces = [
            head,
            b',"result":{"ocrResults":',
            *json_list(pages),
            b',"dataInfo":',
            orjson.dumps(info),
            b"}}",
        ]
        await exchange.reply_pieces(pieces)

    async def _read(
        self, name: str, request: PaddlexRequest, call: Call
    ) -> tuple[list[bytes], dict[str, Any]]:
        """The JSON of each page, and `dataInfo`."""
        request.check_switches()
        pipeline = await self.engine.route(call, name, task="ocr")
        assert isinstance(pipeline, OcrPipeline)
        overrides = request.overrides(pipeline.can_orient)
        own = overrides.as_options() | {"text_layer": "false"}  # PaddleX reads every page from its picture.
        options = Options(threshold=request.text_rec_score_thresh, own=own)
        orients = pipeline.can_orient and overrides.orient is not False
        render = partial(write_page, options.threshold or 0.0, orients, bool(request.visualize))
        items = [Picture(await _file_of(request))]
        reply = await self.engine.answer(
            call, Request(items=items, options=options, wants="results", render=render)
        )
        pages = reply.rendered
        return [page.json for page in pages], data_info(pages)


async def _file_of(request: PaddlexRequest) -> bytes:
    text, request.file = request.file, ""
    try:
        file = await asyncio.to_thread(file_from_base64, text)
    except InvalidInput as error:
        raise InvalidInput(f"`file`: {error}") from None
    if request.file_type is None:
        raise InvalidInput("The body needs `fileType`: 0 for a PDF, or 1 for a picture.")
    return file


def _status(log_id: str | None, code: int, message: str) -> dict[str, Any]:
    return {"logId": log_id or str(uuid4()), "errorCode": code, "errorMsg": message}
