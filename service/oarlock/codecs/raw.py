"""Tensors as little-endian, row-major bytes, plain or in base64."""

import re
from binascii import Error, a2b_base64
from math import prod
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, quote
from oarlock.spec.tensors import MAX_RANK, Array

_BASE64_STEP = 1 << 20  # The decoder holds the GIL, so a long text goes in steps.
_TO_PLAIN_BASE64 = bytes.maketrans(b"-_", b"+/")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_ADDRESS = re.compile(r"\w{1,10}://")


def whole_as_int(value: Any) -> Any:
    """Some languages' JSON libraries write the integer 3 as 3.0."""
    return int(value) if type(value) is float and value.is_integer() else value


def read_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple):
        raise InvalidInput("`shape` must be a list of sizes, such as [2, 3].")
    shape = [whole_as_int(size) for size in shape]
    for size in shape:
        if type(size) is not int or size < 0:
            found = "a list or an object" if isinstance(size, list | dict) else quote(size)
            raise InvalidInput(f"`shape` must be a list of integers from 0 up, but it holds {found}.")
    if len(shape) > MAX_RANK:
        raise InvalidInput(f"`shape` has {len(shape)} dimensions, and a tensor has at most {MAX_RANK}.")
    return tuple(shape)


def reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    if array.size != prod(shape):
        raise InvalidInput(f"shape {list(shape)} needs {prod(shape)} values, not {array.size}.")
    try:
        return array.reshape(shape)
    except ValueError:
        raise InvalidInput(f"shape {list(shape)} is larger than any tensor can be.") from None


def array_from_bytes(data: bytes | memoryview, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """A view of `data`, for any dtype but string."""
    needed = prod(shape) * dtype.itemsize
    if len(data) != needed:
        raise InvalidInput(f"shape {list(shape)} of {dtype.name} needs {needed} bytes, not {len(data)}.")
    # A bool whose byte is not 0 or 1 is undefined in C++.
    flat = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    return reshaped(flat, shape)


def bytes_of(array: Array) -> memoryview:
    """A view of the array's bytes where it is contiguous, for any dtype but string."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def from_base64(text: object) -> bytes:
    """Plain or URL-safe, padded or not, in lines or not."""
    if not isinstance(text, str):
        raise InvalidInput("expected a string of base64.")
    try:
        decoded, rest = [], b""
        for at in range(0, len(text), _BASE64_STEP):
            step = rest + text[at : at + _BASE64_STEP].encode("ascii").translate(_TO_PLAIN_BASE64, b" \t\r\n")
            if at + _BASE64_STEP >= len(text):
                step += b"=" * (-len(step) % 4)
            whole = len(step) // 4 * 4
            decoded.append(a2b_base64(step[:whole], strict_mode=True))
            rest = step[whole:]
        return b"".join(decoded)
    except UnicodeEncodeError:
        raise InvalidInput("it is not valid base64 (only ASCII characters are allowed).") from None
    except Error as error:
        raise InvalidInput(f"it is not valid base64 ({str(error).lower()}).") from None


def file_from_base64(text: str) -> bytes:
    """Also from a data URL."""
    if _ADDRESS.match(text):
        raise InvalidInput("the server fetches nothing; send the file itself, in base64.")
    prefix = _DATA_URL.match(text)
    return from_base64(text[prefix.end() :] if prefix else text)
