"""The reply of /predict: JSON, or the file that Accept asks for."""

import asyncio
from functools import lru_cache
from typing import Any
from urllib.parse import quote as percent_encoded

import numpy as np

from oarlock.api.http.exchange import Exchange, Unsent
from oarlock.api.native.predict_files import FileWork
from oarlock.api.native.predict_schema import NPY, NPZ, PNG, PredictRequest
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import json_pieces
from oarlock.codecs.npy import write_npy, written_dtype
from oarlock.codecs.npz import write_npz
from oarlock.errors import InvalidInput, quote
from oarlock.serving.engine import THREAD_BYTES
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs

_OFFERS = {"application/json": None, NPZ: NPZ, NPY: NPY, PNG: PNG}
_WILDCARDS = {"*/*": None, "application/*": None, "image/*": PNG}
_MAX_ID_IN_HEADER = 256


@lru_cache(maxsize=64)
def wanted_file(accept: bytes) -> str | None:
    """The media type of the file that an Accept header prefers, or None for JSON."""
    items = [item.split(";") for item in accept.decode("latin-1").lower().replace(" ", "").split(",")]
    offers = _OFFERS | _WILDCARDS
    choices = [
        (_quality(options), name in _OFFERS, offers[name]) for name, *options in items if name in offers
    ]
    if not choices and all(name.startswith("image/") for name, *_ in items):
        raise InvalidInput(f"Accept asks for {quote(items[0][0])}, and images are returned only as {PNG}.")
    quality, _, file = max(choices, key=lambda choice: choice[:2], default=(0, False, None))
    return file if quality > 0 else None


def _quality(options: list[str]) -> float:
    try:
        return next((float(option[2:]) for option in options if option.startswith("q=")), 1)
    except ValueError:
        return 1


def check_file_request(file: str, request: PredictRequest, signature: Signature) -> None:
    """What is known to fail is refused before the model runs."""
    if request.output_format != "dense":
        raise InvalidInput(f"`output_format` is for JSON, and Accept asks for {file}; leave one out.")
    names = list(dict.fromkeys(request.outputs or signature.outputs))
    if file != NPZ and len(names) != 1:
        raise InvalidInput(f"A reply in {file} holds one output; choose among {quote(names)} with `outputs`.")


def reply_json(request: PredictRequest, exchange: Exchange, outputs: Outputs) -> Unsent:
    call, form = exchange.call, request.output_format
    assert call.entry is not None
    request_id = exchange.request_id.decode() if request.id is None else request.id
    reply: dict[str, Any] = {"model": call.entry.name, "version": call.entry.version, "id": request_id}
    if form == "coo":
        indices = sum(int(np.count_nonzero(array)) * array.ndim for array in outputs.values())
        call.hold(call.held + indices * 8, "The reply")
        if call.held > THREAD_BYTES:
            return _reply_large_coo(exchange, reply, outputs)
    reply["outputs"] = _write_outputs(outputs, form)
    return exchange.reply_json(reply, call.held)


async def _reply_large_coo(exchange: Exchange, reply: dict[str, Any], outputs: Outputs) -> None:
    reply["outputs"] = await asyncio.to_thread(_write_outputs, outputs, "coo")
    await exchange.stream(json_pieces(reply))


def _write_outputs(outputs: Outputs, form: str) -> dict[str, Any]:
    return {name: write_tensor(array, form) for name, array in outputs.items()}


async def reply_file(
    request: PredictRequest,
    file: str,
    signature: Signature,
    work: FileWork,
    exchange: Exchange,
    outputs: Outputs,
) -> None:
    call = exchange.call
    assert call.entry is not None
    if file == PNG:
        # Each element is a float on its way to a pixel, and then a byte of the image and of the file.
        size, is_quick = 6 * sum(array.size for array in outputs.values()), False
    else:
        has_strings = any(array.dtype.hasobject for array in outputs.values())
        size = await work.run(not has_strings or call.held <= THREAD_BYTES, _written_bytes, outputs)
        is_quick = max(size, call.held) <= THREAD_BYTES
    call.hold(call.held + size, "The reply")
    body = await work.run(is_quick, _write_file, outputs, file, signature)
    outputs.clear()
    call.hold(len(body), "The reply")

    told = {b"x-oarlock-model": call.entry.name, b"x-oarlock-model-version": call.entry.version}
    if request.id is not None and len(request.id) <= _MAX_ID_IN_HEADER:
        told[b"x-oarlock-id"] = request.id
    exchange.reply_headers += [
        (key, percent_encoded(text, errors="replace").encode()) for key, text in told.items()
    ]
    if unsent := exchange.reply(body, file.encode()):
        await unsent


def _written_bytes(outputs: Outputs) -> int:
    size = 0
    for name, array in outputs.items():
        try:
            size += array.size * written_dtype(array).itemsize
        except InvalidInput as error:
            raise InvalidInput(f"Output {name!r}: {error}") from None
    return size


def _write_file(outputs: Outputs, file: str, signature: Signature) -> bytes:
    if file == NPZ:
        return write_npz(outputs)
    [(name, array)] = outputs.items()
    if file == NPY:
        return write_npy(array)
    from oarlock.codecs.png_writer import write_png

    return write_png(name, array, signature)
