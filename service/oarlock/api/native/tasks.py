"""POST /classify, /ocr, /embed and the other routes that tasks declare."""

from dataclasses import replace
from functools import partial

import orjson

from oarlock.api.http.exchange import Exchange, json_list
from oarlock.api.http.routes import Handler, Routes
from oarlock.api.native.media import CSV, PNG, content_type_of, wanted_file
from oarlock.api.native.predict_reply import reply_head, tell_in_headers
from oarlock.api.native.predict_rows import refuse_what_is_for_rows
from oarlock.api.native.submission import read_submission
from oarlock.api.native.submitted_items import items_of
from oarlock.api.native.task_schema import OPERATIONS, REQUESTS
from oarlock.errors import InvalidInput
from oarlock.serving.request import Request
from oarlock.tasks import catalog
from oarlock.tasks.items import Options
from oarlock.tasks.routes import Route
from oarlock.tasks.stages import Render, as_json
from oarlock.tasks.tables.replies import labels_as_csv


class Tasks(Routes):
    operations = OPERATIONS

    def handler(self, path: str) -> Handler | None:
        route = catalog.routes().get(path[1:])
        return partial(self._answer, route) if route else None

    async def _answer(self, route: Route, exchange: Exchange) -> None:
        submission = await read_submission(self.core, exchange, REQUESTS[route.name], route.name)
        file = wanted_file(exchange.headers.get(b"accept"), route.text_writers)
        if file and file not in route.file_replies:
            offered = " or ".join(["JSON", *route.file_replies])
            raise InvalidInput(f"/{route.name} answers in {offered}, not in {file}.")
        envelope, items = submission.envelope, await items_of(submission, exchange)
        options = envelope.options()
        if own := route.options.model_fields.keys() - Options.__dataclass_fields__.keys():
            options = replace(options, own=envelope.model_dump(mode="json", include=own, exclude_unset=True))
        if items[0].kind != "rows":
            refuse_what_is_for_rows(options, file)
        if file and len(items) > 1:
            raise InvalidInput(f"A reply in {file} is for one file, and the request has {len(items)}.")
        if file in route.text_writers and options.on_error == "mark":
            raise InvalidInput(f"A reply in {file} has no place for an error; ask for JSON with `on_error`.")
        render: Render[bytes] = route.text_writers.get(file or "", as_json)
        if file == CSV:
            render = partial(labels_as_csv, self.engine.item_limit)
        request = Request(
            items=items, options=options, wants="drawing" if file == PNG else "results", render=render
        )
        del submission, items
        reply = await self.engine.answer(exchange.call, request)
        if file:
            tell_in_headers(exchange, envelope, reply)
            return await exchange.reply(b"\n".join(reply.rendered), content_type_of(file))
        head = orjson.dumps(reply_head(exchange, envelope, reply))[:-1]
        return await exchange.reply_pieces([head, b',"results":', *json_list(reply.rendered), b"}"])
