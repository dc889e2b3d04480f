"""The reply to a REST infer request: JSON, then the outputs that were asked for as bytes."""

import asyncio
import zlib
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from oarlock.api.http.exchange import JSON, SMALL_BYTES, Exchange, Unsent
from oarlock.api.v2.rest_schema import WantedOutput
from oarlock.api.v2.terms import SLOW_THREAD_BYTES, Parameters, refuse_unsupported
from oarlock.codecs.json_writer import json_pieces, write_json
from oarlock.codecs.v2_tensors import DATATYPES, write_raw
from oarlock.errors import InvalidInput, quote
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs

Pieces = list[bytes | memoryview]

_BINARY = b"application/octet-stream"
_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}


def binary_outputs(
    common: Parameters, asked: list[WantedOutput] | None, signature: Signature
) -> Collection[str]:
    default = _flag(common, "binary_data_output", False)
    if not asked:
        return signature.outputs if default else ()
    names = set()
    for output in asked:
        parameters = output.get("parameters") or {}
        refuse_unsupported(parameters)
        if _flag(parameters, "binary_data", default):
            names.add(output["name"])
    return names


def _flag(parameters: Parameters, key: str, default: bool) -> bool:
    value = parameters.get(key)
    if value is not None and type(value) is not bool:
        raise InvalidInput(f"The parameter `{key}` must be true or false, not {quote(value)}.")
    return default if value is None else value


def reply(
    exchange: Exchange, outputs: Outputs, reply_id: str | None = None, binary: Collection[str] = ()
) -> Unsent:
    call = exchange.call
    assert call.entry is not None
    model, version = call.entry.name, call.entry.version
    accepted = exchange.headers.get(b"accept-encoding")
    encoding = _preferred_encoding(accepted[:200]) if accepted else None
    if binary or encoding:
        return _reply_encoded(exchange, _document(model, version, reply_id), outputs, binary, encoding)
    if len(outputs) == 1 and reply_id is None and call.held <= SMALL_BYTES:
        [(name, array)] = outputs.items()
        before, after = _around_data(model, version, name, array.dtype, array.shape)
        return exchange.reply(before + write_json(array.ravel(), True) + after)
    document = _document(model, version, reply_id)
    _describe(document, outputs, binary)
    return exchange.reply_json(document, call.held, bare_nan=True)


def _document(model: str, version: str, reply_id: str | None) -> dict[str, Any]:
    document = {"model_name": model, "model_version": version}
    if reply_id is not None:
        document["id"] = reply_id
    return document


@lru_cache(256)
def _around_data(
    model: str, version: str, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[bytes, bytes]:
    """What a reply with one output has before and after its values."""
    output = {"name": name, "datatype": DATATYPES[dtype], "shape": shape, "data": []}
    before, _, after = write_json(_document(model, version, None) | {"outputs": [output]}).rpartition(b"[]")
    return before, after


async def _reply_encoded(
    exchange: Exchange,
    document: dict[str, Any],
    outputs: Outputs,
    binary: Collection[str],
    encoding: bytes | None,
) -> None:
    call = exchange.call
    is_large = call.held > SLOW_THREAD_BYTES
    if is_large and (encoding or any(a.dtype.hasobject or n not in binary for n, a in outputs.items())):
        json_size, pieces = await asyncio.to_thread(_encode, document, outputs, binary, encoding, is_large)
        call.hold(call.held + sum(len(piece) for piece in pieces if isinstance(piece, bytes)), "The reply")
    else:
        json_size, pieces = _encode(document, outputs, binary, encoding, is_large=False)
    if binary:
        exchange.reply_headers.append((b"inference-header-content-length", b"%d" % json_size))
    if encoding:
        exchange.reply_headers.append((b"content-encoding", encoding))
    content_type = _BINARY if binary else JSON
    if is_large:
        await exchange.stream(pieces, content_type, sum(map(len, pieces)))
    elif unsent := exchange.reply(b"".join(pieces), content_type):
        await unsent


def _describe(document: dict[str, Any], outputs: Outputs, binary: Collection[str]) -> Pieces:
    """Add the outputs to the document, and return the bytes that follow it."""
    raw: Pieces = []
    document["outputs"] = described = []
    for name, array in outputs.items():
        output: dict[str, Any] = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
        if name in binary:
            raw.append(write_raw(array))
            output["parameters"] = {"binary_data_size": len(raw[-1])}
        else:
            output["data"] = array.ravel()
        described.append(output)
    return raw


def _encode(
    document: dict[str, Any],
    outputs: Outputs,
    binary: Collection[str],
    encoding: bytes | None,
    is_large: bool,
) -> tuple[int, Pieces]:
    """The length of the JSON before compression, and the body."""
    raw = _describe(document, outputs, binary)
    text: Iterable[bytes] = json_pieces(document, True) if is_large else [write_json(document, True)]
    if not encoding:
        head = list(text)
        return sum(map(len, head)), [*head, *raw]
    stream = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW_BITS[encoding])
    json_size = 0
    pieces: Pieces = []
    for piece in text:
        json_size += len(piece)
        pieces.append(stream.compress(piece))
    return json_size, [*pieces, *map(stream.compress, raw), stream.flush()]


@lru_cache(64)
def _preferred_encoding(accepted: bytes) -> bytes | None:
    weights = {}
    for choice in accepted.lower().replace(b" ", b"").split(b","):
        name, _, weight = choice.partition(b";q=")
        try:
            weights[name] = float(weight or 1)
        except ValueError:
            continue
    best = max((*_WINDOW_BITS, b"identity"), key=lambda name: weights.get(name, 0))
    return best if best in _WINDOW_BITS and weights.get(best, 0) > 0 else None
