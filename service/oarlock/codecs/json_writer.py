"""A document that holds arrays, as JSON whose floats read back to the same bits."""

from binascii import b2a_base64
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any

import numpy as np
import orjson

from oarlock.codecs.raw import bytes_of
from oarlock.spec.tensors import Array

_WITH_ARRAYS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
_STEP_ELEMENTS = 1 << 15  # About a millisecond.
_STEP_BYTES = 3 << 17
# The one float32 whose shortest form, read as a float64 and then rounded, gives its neighbour.
_DOUBLY_ROUNDED, _SAFELY_LONGER = b"7.038531e-26", b"7.0385307e-26"


@dataclass(slots=True)
class Base64:
    array: Array


def write_json(document: Any, bare_nan: bool = False) -> bytes:
    """For a small document. NaN and the infinities are strings, or with `bare_nan` the bare tokens."""
    try:
        text = orjson.dumps(document, option=_WITH_ARRAYS)
        # orjson writes what is not finite as null. On short bytes, `find` is much faster than `in`.
        if text.find(b"null") < 0 and text.find(_DOUBLY_ROUNDED) < 0:
            return text
    except orjson.JSONEncodeError:
        pass  # It takes no strings, scalars or strided arrays.
    return b"".join(json_pieces(document, bare_nan))


def json_pieces(node: Any, bare_nan: bool = False) -> Iterator[bytes]:
    """The same text in pieces, none of which takes long to make."""
    if isinstance(node, np.ndarray):
        yield from _array_pieces(node, bare_nan)
    elif isinstance(node, Base64):
        data = bytes_of(node.array)
        yield b'"'
        for at in range(0, len(data), _STEP_BYTES):
            yield b2a_base64(data[at : at + _STEP_BYTES], newline=False)
        yield b'"'
    elif isinstance(node, dict) and node:
        for index, (key, value) in enumerate(node.items()):
            yield b"%b%b:" % (b"," if index else b"{", orjson.dumps(key))
            yield from json_pieces(value, bare_nan)
        yield b"}"
    elif isinstance(node, list) and node:
        for index, value in enumerate(node):
            yield b"," if index else b"["
            yield from json_pieces(value, bare_nan)
        yield b"]"
    else:
        yield orjson.dumps(node)


def _array_pieces(array: Array, bare_nan: bool) -> Iterator[bytes]:
    if not array.ndim:
        yield _array_text(array.reshape(1), bare_nan)[1:-1]
        return
    rows = _STEP_ELEMENTS // prod(size or 1 for size in array.shape[1:])
    if len(array) <= rows:
        yield _array_text(array, bare_nan)
    elif not rows:
        yield from json_pieces(list(array), bare_nan)
    else:
        for at in range(0, len(array), rows):
            yield b"," if at else b"["
            yield _array_text(array[at : at + rows], bare_nan)[1:-1]
        yield b"]"


def _array_text(array: Array, bare_nan: bool) -> bytes:
    if array.dtype.hasobject or not array.size:
        return orjson.dumps(array.tolist())
    text = orjson.dumps(np.require(array, requirements=["C", "A"]), option=orjson.OPT_SERIALIZE_NUMPY)
    if array.dtype == np.float32:
        text = text.replace(_DOUBLY_ROUNDED, _SAFELY_LONGER)
    if array.dtype.kind != "f" or b"n" not in text:
        return text
    special = array[~np.isfinite(array)]
    words = np.where(np.isnan(special), b"NaN", np.where(special > 0, b"Infinity", b"-Infinity")).tolist()
    tokens = words if bare_nan else [b'"%b"' % word for word in words]
    return b"".join(chain.from_iterable(zip(text.split(b"null"), [*tokens, b""], strict=True)))
