"""POST /classify, /detect, /segment, /ocr, /embed and /invoke."""

from functools import partial

import orjson

from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.native.media import PNG, wanted_file
from oarlock.api.native.predict_reply import reply_head, tell_in_headers
from oarlock.api.native.submission import read_submission
from oarlock.api.native.submitted_items import items_of
from oarlock.api.native.task_schema import DRAWN, OPERATIONS, REQUESTS
from oarlock.errors import InvalidInput
from oarlock.spec.description import Route
from oarlock.tasks.stages import as_json


class Tasks(Routes):
    operations = OPERATIONS

    def handler(self, path: str) -> Handler | None:
        return next((partial(self._answer, route) for route in REQUESTS if path == f"/{route}"), None)

    async def _answer(self, route: Route, exchange: Exchange) -> None:
        call, file = exchange.call, wanted_file(exchange.headers.get(b"accept"))
        if file and not (file == PNG and route in DRAWN):
            raise InvalidInput(
                f"/{route} answers in JSON{f' or {PNG}' if route in DRAWN else ''}, not in {file}."
            )
        submission = await read_submission(self.core, exchange, REQUESTS[route], route)
        request, items = submission.request, await items_of(submission, call)
        del submission
        if file:
            if len(items) > 1:
                raise InvalidInput(f"A reply in {PNG} shows one picture, and the request has {len(items)}.")
            picture = await self.engine.draw(call, items[0], request.options())
            tell_in_headers(exchange, request)
            return await exchange.reply(picture, PNG.encode())
        results = await self.engine.answer(call, items, request.options(), as_json)
        del items
        pieces = [each for piece in filter(None, results) for each in (b",", piece)][1:]
        head = orjson.dumps(reply_head(exchange, request))[:-1]
        return await exchange.reply_pieces([head, b',"results":[', *pieces, b"]}"])
