"""POST /v1/embeddings and GET /v1/models."""

import time
from functools import partial
from typing import Any

import numpy as np
import orjson
from fastapi import APIRouter, Response

from oarlock.api.http.errors import error_response, status_of
from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Listed, Routes
from oarlock.api.native.submission import read_submission
from oarlock.api.openai import schema
from oarlock.api.openai.schema import OpenAiError, OpenAiModel, OpenAiModels, OpenAiProblem
from oarlock.api.openai.vectors import write_vector
from oarlock.errors import InvalidInput, OarlockError
from oarlock.serving.request import Request
from oarlock.tasks.items import Text

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAi(Routes):
    operations = (schema.OPERATION,)
    prefixes = ("/v1/models",)

    def handler(self, path: str) -> Handler | None:
        return self._embed if path == schema.EMBEDDINGS else None

    async def _embed(self, exchange: Exchange) -> None:
        submission = await read_submission(self.core, exchange, schema.EmbeddingsRequest, "embed")
        body, task = submission.envelope, submission.servable.task
        if task and task.is_sparse:
            raise InvalidInput(
                "This model's vectors are sparse, which OpenAI's format cannot hold; use /embed."
            )
        render = partial(write_vector, body.encoding_format == "base64", body.dimensions)
        request = Request(items=_texts(body.input), options=body.options(), wants="results", render=render)
        reply = await self.engine.answer(exchange.call, request)
        written, head = reply.rendered, orjson.dumps({"object": "list", "model": reply.model})[:-1]
        data = [
            piece
            for index, (entry, _) in enumerate(written)
            for piece in (b'%b{"index":%d,' % (b"," if index else b"", index), entry)
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(tokens for _, tokens in written))
        await exchange.reply_pieces([head, b',"data":[', *data, b'],"usage":', orjson.dumps(usage), b"}"])

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["OpenAI"], responses={401: schema.ERRORS[401]})
        created = int(time.time())

        @routes.get("/v1/models", summary="The models' names, in OpenAI's format")
        async def list_names(listing: Listed) -> OpenAiModels:
            names = dict.fromkeys(entry.name for entry in listing.entries() if entry.can_answer)
            return OpenAiModels(data=[OpenAiModel(id=name, created=created) for name in names])

        @routes.get(
            "/v1/models/{name:path}",
            summary="One model's name, in OpenAI's format",
            response_model=OpenAiModel,
            responses={status: schema.ERRORS[status] for status in (404, 503)},
        )
        async def get_name(listing: Listed, name: str) -> OpenAiModel | Response:
            try:
                return OpenAiModel(id=listing.find(name).name, created=created)
            except OarlockError as error:
                return self.refusal(error)

        return routes

    def refusal(self, error: OarlockError) -> Response:
        status = status_of(error)
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        problem = OpenAiProblem(message=error.message, type=kind, code=error.code)
        return error_response(error, OpenAiError(error=problem).model_dump())


def _texts(given: Any) -> list[Text]:
    if isinstance(given, np.ndarray) and given.dtype.hasobject and given.ndim <= 1:
        texts = given.reshape(-1)
        if len(texts) > schema.MOST_TEXTS:
            raise InvalidInput(f"`input` has {len(texts)} texts; send at most {schema.MOST_TEXTS} at a time.")
        return [Text(text) for text in texts.tolist()]
    if isinstance(given, str):
        return [Text(given)]
    problem = "`input` must be a string, or a list of one or more, in a JSON body"
    is_numbers = isinstance(given, np.ndarray) and given.size and not given.dtype.hasobject
    if is_numbers or isinstance(given, InvalidInput):  # The JSON reader gives that for uneven lists.
        problem += (
            ". Token ids are refused, since they would be another tokenizer's; "
            "in LangChain, set check_embedding_ctx_length=False"
        )
    raise InvalidInput(f"{problem}.")
