"""POST /v1/rerank and /v2/rerank."""

from functools import partial
from operator import itemgetter

import orjson
from fastapi import Response

from oarlock.api.cohere.schema import OPERATIONS, PATHS, CohereError, RerankRequest
from oarlock.api.http.errors import error_response
from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.native.submission import read_submission
from oarlock.errors import InvalidInput, OarlockError
from oarlock.serving.request import Request
from oarlock.tasks.items import Result, Text


class Cohere(Routes):
    operations = OPERATIONS

    def handler(self, path: str) -> Handler | None:
        return partial(self._rerank, path) if path in PATHS else None

    async def _rerank(self, path: str, exchange: Exchange) -> None:
        body = (await read_submission(self.core, exchange, RerankRequest, "rerank")).envelope
        query, documents = body.query, body.texts()
        if query is None or not documents:
            raise InvalidInput("The body must be JSON, with `query` and `documents`.")
        self.engine.tensor_limit.check(len(query) * len(documents), "The query, once for each document,")
        pairs = [Text(query, document) for document in documents]
        request = Request[Result](items=pairs, options=body.options(), wants="results", render=itemgetter(0))
        scored = (await self.engine.answer(exchange.call, request)).rendered
        best = sorted(range(len(scored)), key=lambda index: -scored[index]["score"])[: body.top_n]
        results = [
            {"index": index, "relevance_score": scored[index]["relevance"], **body.echo(index)}
            | ({"truncated": True} if scored[index].get("truncated") else {})
            for index in best
        ]
        tokens = sum(each["tokens"] for each in scored)
        meta = {"api_version": {"version": path[2]}, "tokens": {"input_tokens": tokens}}
        reply_id = body.id or exchange.request_id.decode()
        await exchange.reply(orjson.dumps({"id": reply_id, "results": results, "meta": meta}))

    def refusal(self, error: OarlockError) -> Response:
        return error_response(error, CohereError(message=error.message, code=error.code).model_dump())
