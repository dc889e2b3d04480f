"""The reply of /predict: JSON, or the file that Accept asks for."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote as percent_encoded

import numpy as np

from oarlock.api.http.exchange import Exchange
from oarlock.api.native.envelope import Envelope
from oarlock.api.native.media import CSV, NPZ, PNG
from oarlock.api.native.predict_schema import PredictRequest
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.npy import write_npy, written_dtype
from oarlock.codecs.npz import write_npz
from oarlock.errors import InvalidInput, quote
from oarlock.host.threads import COPYING, offload
from oarlock.serving.offload import Offload
from oarlock.serving.request import Reply
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.stages import output_as_png

_MAX_ID_IN_HEADER, _MAX_REMARK_IN_HEADER = 256, 1500
_REMARKS_IN_HEADERS = ("truncated", "unknown", "marked", "points_sent", "points_used")


def check_file_request(file: str, envelope: PredictRequest, signature: Signature) -> None:
    """What is known to fail is refused before the model runs."""
    if envelope.output_format != "dense":
        raise InvalidInput(f"`output_format` is for JSON, and Accept asks for {file}; leave one out.")
    names = list(dict.fromkeys(envelope.outputs or signature.outputs))
    if file not in (NPZ, CSV) and len(names) != 1:
        raise InvalidInput(f"A reply in {file} holds one output; choose among {quote(names)} with `outputs`.")


def reply_head(exchange: Exchange, envelope: Envelope, reply: Reply[Any]) -> dict[str, Any]:
    request_id = exchange.request_id.decode() if envelope.id is None else envelope.id
    return {"model": reply.model, "version": reply.version, "id": request_id}


def tell_in_headers(exchange: Exchange, envelope: Envelope, reply: Reply[Any]) -> None:
    """A file has no place for what a JSON reply says at its head."""
    told = {b"x-oarlock-model": reply.model, b"x-oarlock-model-version": reply.version}
    if envelope.id is not None and len(envelope.id) <= _MAX_ID_IN_HEADER:
        told[b"x-oarlock-id"] = envelope.id
    exchange.reply_headers += [
        (key, percent_encoded(text, errors="replace").encode()) for key, text in told.items()
    ]
    for key in _REMARKS_IN_HEADERS:
        if value := reply.remarks.get(key):
            parts = [percent_encoded(str(each)) for each in (value if isinstance(value, list) else [value])]
            text = "true" if value is True else ",".join(parts)
            if len(text) > _MAX_REMARK_IN_HEADER:
                text = text[:_MAX_REMARK_IN_HEADER].rpartition(",")[0]
            exchange.reply_headers.append((f"x-oarlock-{key.replace('_', '-')}".encode(), text.encode()))


async def reply_json(
    exchange: Exchange, envelope: PredictRequest, reply: Reply[Any], data: Mapping[str, Array] = {}
) -> None:
    """`data` stands in for the elements of some outputs."""
    outputs, size, form = reply.outputs, reply.size, envelope.output_format
    if form == "coo":
        indices = 8 * sum(int(np.count_nonzero(array)) * array.ndim for array in outputs.values())
        exchange.call.allocating(indices)
        tensors = await offload(size := size + indices, COPYING, _written, outputs, form)
    else:
        tensors = _written(outputs, form)
    for name in data:
        tensors[name]["data"] = data[name]
    head = reply_head(exchange, envelope, reply)
    await exchange.reply_json({**head, **reply.remarks, "outputs": tensors}, size)


def _written(outputs: Outputs, form: str) -> dict[str, dict[str, Any]]:
    return {name: write_tensor(array, form) for name, array in outputs.items()}


async def reply_file(
    exchange: Exchange,
    envelope: PredictRequest,
    reply: Reply[Any],
    file: str,
    signature: Signature,
    workers: Offload,
) -> None:
    outputs = reply.outputs
    if file == PNG:
        body = await workers.run(exchange.call, output_as_png, outputs, signature, stage="finish")
    else:
        has_strings = any(array.dtype.hasobject for array in outputs.values())
        size = await offload(reply.size if has_strings else 0, COPYING, _written_bytes, outputs)
        exchange.call.allocating(size)
        body = await offload(size, COPYING, _write_file, outputs, file)
    outputs.clear()
    tell_in_headers(exchange, envelope, reply)
    await exchange.reply(body, file.encode())


def _written_bytes(outputs: Outputs) -> int:
    size = 0
    for name, array in outputs.items():
        try:
            size += array.size * written_dtype(array).itemsize
        except InvalidInput as error:
            raise InvalidInput(f"Output {name!r}: {error}") from None
    return size


def _write_file(outputs: Outputs, file: str) -> bytes:
    return write_npz(outputs) if file == NPZ else write_npy(*outputs.values())
