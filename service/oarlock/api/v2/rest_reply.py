"""The reply to a REST infer request: JSON, then the outputs that were asked for as bytes."""

import zlib
from collections.abc import Collection, Iterable
from typing import Any

from oarlock.api.http.accept import weights
from oarlock.api.http.exchange import JSON, Exchange
from oarlock.api.v2.checks import Parameters, refuse_unsupported
from oarlock.api.v2.rest_schema import WantedOutput
from oarlock.codecs.json_writer import json_pieces, write_json
from oarlock.codecs.v2_tensors import DATATYPES, write_raw
from oarlock.errors import InvalidInput, quote
from oarlock.host.threads import PARSING, offload
from oarlock.serving.request import Reply
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs

Pieces = list[bytes | memoryview]

_BINARY = b"application/octet-stream"
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_WORTH_COMPRESSING_BYTES = 16 << 10
_SAMPLES, _SAMPLE_ELEMENTS, _TIMES_SMALLER = 8, 128, 5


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


async def send_reply(
    exchange: Exchange, reply: Reply[None], reply_id: str | None, binary: Collection[str]
) -> None:
    outputs = reply.outputs
    document: dict[str, Any] = {"model_name": reply.model, "model_version": reply.version}
    if reply_id is not None:
        document["id"] = reply_id
    encoding = _encoding_that_pays(exchange.headers.get(b"accept-encoding"), outputs, reply.size)
    if not (binary or encoding):
        _describe(document, outputs, binary)
        return await exchange.reply_json(document, reply.size, bare_nan=True)

    is_raw = not encoding and all(name in binary and not a.dtype.hasobject for name, a in outputs.items())
    size = 0 if is_raw else reply.size
    json_size, pieces = await offload(
        size, PARSING, _encode, document, outputs, binary, encoding, size > PARSING
    )
    # Free the arrays, so that only the encoded pieces wait for a slow reader.
    outputs.clear()
    document.clear()
    if binary:
        exchange.reply_headers.append((b"inference-header-content-length", b"%d" % json_size))
    if encoding:
        exchange.reply_headers.append((b"content-encoding", encoding.encode()))
    return await exchange.reply_pieces(pieces, _BINARY if binary else JSON)


def _encoding_that_pays(accepted: bytes | None, outputs: Outputs, size: int) -> str | None:
    """Most clients allow gzip. Ordinary floats hardly shrink, and take longer to compress than to send."""
    asked = weights(accepted or b"")
    if size < _WORTH_COMPRESSING_BYTES and asked.get("identity") != 0:
        return None
    best = max((*_WINDOW_BITS, "identity"), key=lambda name: asked.get(name, 0))
    if best == "identity" or asked.get(best, 0) <= 0:
        return None
    largest = max(outputs.values(), key=lambda array: array.nbytes, default=None)
    if asked.get("identity") == 0 or largest is None:
        return best
    starts = range(0, largest.size, max(largest.size // _SAMPLES, _SAMPLE_ELEMENTS))
    sample = b"".join([write_raw(largest.flat[at : at + _SAMPLE_ELEMENTS])[:1024] for at in starts])
    return best if len(zlib.compress(sample, zlib.Z_BEST_SPEED)) * _TIMES_SMALLER < len(sample) else None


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
    encoding: str | None,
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
