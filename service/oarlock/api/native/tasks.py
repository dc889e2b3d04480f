"""POST /classify, /ocr, /embed and the other routes that tasks declare."""

from dataclasses import replace
from functools import partial

import orjson

from oarlock.api.http.exchange import Exchange
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.native.media import CSV, content_type_of, wanted_file
from oarlock.api.native.predict_reply import reply_head, tell_in_headers
from oarlock.api.native.predict_rows import refuse_what_is_for_rows
from oarlock.api.native.submission import read_submission
from oarlock.api.native.submitted_items import items_of
from oarlock.api.native.task_schema import OPERATIONS, REQUESTS
from oarlock.errors import InvalidInput
from oarlock.tasks import catalog
from oarlock.tasks.items import Options
from oarlock.tasks.routes import Route
from oarlock.tasks.stages import as_json
from oarlock.tasks.tables.replies import labels_as_csv


class Tasks(Routes):
    operations = OPERATIONS

    def handler(self, path: str) -> Handler | None:
        route = catalog.routes().get(path[1:])
        return partial(self._answer, route) if route else None

    async def _answer(self, route: Route, exchange: Exchange) -> None:
        submission = await read_submission(self.core, exchange, REQUESTS[route.name], route.name)
        call, file = exchange.call, wanted_file(exchange.headers.get(b"accept"))
        if file and file not in route.file_replies:
            offered = " or ".join(["JSON", *route.file_replies])
            raise InvalidInput(f"/{route.name} answers in {offered}, not in {file}.")
        request, items = submission.request, await items_of(submission, call)
        del submission
        options = request.options()
        if own := route.options.model_fields.keys() - Options.__dataclass_fields__.keys():
            options = replace(options, own=request.model_dump(mode="json", include=own, exclude_unset=True))
        if items[0].kind != "rows":
            refuse_what_is_for_rows(options, file)
        if file:
            if len(items) > 1:
                raise InvalidInput(f"A reply in {file} is for one file, and the request has {len(items)}.")
            if file == CSV:
                render = partial(labels_as_csv, self.engine.item_limit)
                [body] = await self.engine.answer(call, items, options, render)
            else:
                body = await self.engine.draw(call, items[0], options)
            tell_in_headers(exchange, request)
            return await exchange.reply(body, content_type_of(file))
        results = await self.engine.answer(call, items, options, as_json)
        del items
        pieces = [each for piece in filter(None, results) for each in (b",", piece)][1:]
        head = orjson.dumps(reply_head(exchange, request))[:-1]
        return await exchange.reply_pieces([head, b',"results":[', *pieces, b"]}"])
