"""Table rows on /predict. Each keeps its place in the outputs, also one that could not be answered."""

import asyncio
from functools import partial
from typing import Any

import orjson

from oarlock.api.http.exchange import Exchange
from oarlock.api.native.media import CSV, content_type_of
from oarlock.api.native.predict_reply import reply_file, reply_json, tell_in_headers
from oarlock.api.native.predict_schema import PredictRequest
from oarlock.errors import InvalidInput
from oarlock.serving.engine import Engine
from oarlock.serving.request import Request
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array
from oarlock.tasks.items import Options
from oarlock.tasks.tables.replies import outputs_as_csv, row_outputs


def refuse_what_is_for_rows(options: Options, file: str | None) -> None:
    if options.keep or file == CSV:
        raise InvalidInput(
            f"{'`keep`' if options.keep else f'A reply in {CSV}'} is for table rows, and these are not."
        )


async def predict_rows(
    engine: Engine,
    exchange: Exchange,
    envelope: PredictRequest,
    request: Request[Any],
    signature: Signature,
    file: str | None,
) -> None:
    if envelope.keep and file not in (None, CSV):
        raise InvalidInput(f"A reply in {file} has no place for `keep`; ask for JSON or {CSV}.")
    request.render = partial(outputs_as_csv, engine.item_limit) if file == CSV else row_outputs
    reply = await engine.answer(exchange.call, request)
    [rows], reply.rendered = reply.rendered, ()
    if file == CSV:
        tell_in_headers(exchange, envelope, reply)
        return await exchange.reply(rows, content_type_of(CSV))
    reply.outputs = rows.outputs
    # These outputs have no NaN for a marked row, and a label of 0 would look like an answer.
    unmarkable = [name for name, array in rows.outputs.items() if rows.marked and array.dtype.kind != "f"]
    if unmarkable and (file or envelope.output_format != "dense"):
        raise InvalidInput(
            f"{rows.first_error} Output {unmarkable[0]!r} has no NaN to stand for that row; "
            f"ask for plain JSON or {CSV}, or leave it out with `outputs`."
        )
    if file:
        reply.remarks = {"unknown": rows.unknown, "marked": len(rows.marked)}
        return await reply_file(exchange, envelope, reply, file, signature, engine.offload)
    data = {
        name: await asyncio.to_thread(_with_nulls, rows.outputs[name], rows.marked) for name in unmarkable
    }
    reply.remarks = {"results": orjson.Fragment(b"[%b]" % rows.results)}
    return await reply_json(exchange, envelope, reply, data)


def _with_nulls(array: Array, rows: list[int]) -> Any:
    values = array.astype(object)
    values[rows] = None
    return values
