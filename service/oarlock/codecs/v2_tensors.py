"""The Open Inference Protocol's datatypes, and its tensors as raw bytes."""

import struct
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np

from oarlock.codecs.raw import array_from_bytes, bytes_of, reshaped
from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.tensors import DTYPES, Array

DATATYPES = {dtype: name.upper().replace("FLOAT", "FP") for name, dtype in DTYPES.items()}
DATATYPES[DTYPES["string"]] = "BYTES"
_DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}

_LENGTH = struct.Struct("<I")
_STRINGS_A_STEP = 1 << 14  # One call into C holds the GIL, so long lists go in steps.


def dtype_of(datatype: str) -> np.dtype[Any]:
    try:
        return _DTYPES[datatype]
    except KeyError:
        hint = suggest(datatype.upper().replace("FLOAT", "FP"), _DTYPES)
        raise InvalidInput(f"datatype {quote(datatype)} is not supported; {hint}") from None


def read_raw(data: bytes | memoryview, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """A view of `data`, for any datatype but BYTES and BOOL."""
    if not dtype.hasobject:
        return array_from_bytes(data, dtype, shape)
    count = prod(shape)
    if count * _LENGTH.size > len(data):
        raise InvalidInput(f"{len(data)} bytes cannot hold the BYTES elements of shape {list(shape)}.")
    return reshaped(read_strings(read_elements(data, count), count), shape)


def read_elements(data: bytes | memoryview, count: int) -> Iterator[bytes | memoryview]:
    end = 0
    for index in range(count):
        start = end + _LENGTH.size
        if start > len(data) or (end := start + _LENGTH.unpack_from(data, end)[0]) > len(data):
            raise InvalidInput(f"BYTES element {index} runs past the end of the data.")
        yield data[start:end]
    if end != len(data):
        raise InvalidInput(f"{len(data) - end} bytes are left after its {count} BYTES elements.")


def read_strings(elements: Iterable[bytes | memoryview], count: int, first: int = 0) -> Array:
    """`first` is the first element's place in its tensor."""
    strings = np.empty(count, object)
    for index, element in enumerate(elements):
        try:
            strings[index] = str(element, "utf-8")
        except UnicodeDecodeError:
            raise InvalidInput(f"BYTES element {first + index} is not UTF-8, as a model needs.") from None
    return strings


def write_raw(array: Array) -> bytes | memoryview:
    """A view of the array's bytes, where it is contiguous and not of strings."""
    if not array.dtype.hasobject:
        return bytes_of(array)
    flat = array.reshape(-1)
    steps = (flat[at : at + _STRINGS_A_STEP] for at in range(0, flat.size, _STRINGS_A_STEP))
    return b"".join(
        [b"".join([_LENGTH.pack(len(text)) + text for text in map(str.encode, step)]) for step in steps]
    )
