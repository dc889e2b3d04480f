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
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.stages import output_as_png

_MAX_ID_IN_HEADER, _MAX_REMARK_IN_HEADER = 256, 1500
_REMARKS_IN_HEADERS = ("truncated", "unknown", "marked", "points_sent", "points_used")


def check_file_request(file: str, request: PredictRequest, signature: Signature) -> None:
    """What is known to fail is refused before the model runs."""
    if request.output_format != "dense":
        raise InvalidInput(f"`output_format` is for JSON, and Accept asks for {file}; leave one out.")
    names = list(dict.fromkeys(request.outputs or signature.outputs))
    if file not in (NPZ, CSV) and len(names) != 1:
        raise InvalidInput(f"A reply in {file} holds one output; choose among {quote(names)} with `outputs`.")


def reply_head(exchange: Exchange, request: Envelope) -> dict[str, Any]:
    entry = exchange.call.entry
    assert entry is not None
    request_id = exchange.request_id.decode() if request.id is None else request.id
    return {"model": entry.name, "version": entry.version, "id": request_id}


def tell_in_headers(exchange: Exchange, request: Envelope, remarks: Mapping[str, Any] = {}) -> None:
    """A file has no place for what a JSON reply says at its head."""
    head = reply_head(exchange, request)
    told = {b"x-oarlock-model": head["model"], b"x-oarlock-model-version": head["version"]}
    if request.id is not None and len(request.id) <= _MAX_ID_IN_HEADER:
        told[b"x-oarlock-id"] = request.id
    exchange.reply_headers += [
        (key, percent_encoded(text, errors="replace").encode()) for key, text in told.items()
    ]
    for key in _REMARKS_IN_HEADERS:
        if value := remarks.get(key):
            parts = [percent_encoded(str(each)) for each in (value if isinstance(value, list) else [value])]
            text = "true" if value is True else ",".join(parts)[:_MAX_REMARK_IN_HEADER]
            exchange.reply_headers.append((f"x-oarlock-{key.replace('_', '-')}".encode(), text.encode()))


async def reply_json(
    exchange: Exchange,
    request: PredictRequest,
    outputs: Outputs,
    remarks: dict[str, Any],
    data: Mapping[str, Array] = {},
) -> None:
    """`data` stands in for the elements of some outputs."""
    call, form = exchange.call, request.output_format
    if form == "coo":
        indices = sum(int(np.count_nonzero(array)) * array.ndim for array in outputs.values())
        call.hold(call.held + indices * 8, "The reply")
    tensors = await offload(call.held if form == "coo" else 0, COPYING, _written, outputs, form)
    for name in data:
        tensors[name]["data"] = data[name]
    await exchange.reply_json({**reply_head(exchange, request), **remarks, "outputs": tensors}, call.held)


def _written(outputs: Outputs, form: str) -> dict[str, dict[str, Any]]:
    return {name: write_tensor(array, form) for name, array in outputs.items()}


async def reply_file(
    exchange: Exchange,
    request: PredictRequest,
    outputs: Outputs,
    remarks: dict[str, Any],
    file: str,
    signature: Signature,
    pool: Offload,
) -> None:
    call = exchange.call
    if file == PNG:
        body = await pool.run(call, output_as_png, outputs, signature, stage="finish")
    else:
        has_strings = any(array.dtype.hasobject for array in outputs.values())
        size = await offload(call.held if has_strings else 0, COPYING, _written_bytes, outputs)
        call.hold(call.held + size, "The reply")
        body = await offload(size, COPYING, _write_file, outputs, file)
    outputs.clear()
    call.hold(len(body), "The reply")
    tell_in_headers(exchange, request, remarks)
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
