"""Tensors as little-endian, row-major bytes, plain or in base64."""

from binascii import Error, a2b_base64
from math import prod
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, quote
from oarlock.spec.tensors import MAX_RANK, Array

_BASE64_STEP = 1 << 20  # The decoder holds the GIL, so a long text goes in steps.
_WHITESPACE = dict.fromkeys(b" \t\r\n")


def read_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple):
        raise InvalidInput("`shape` must be a list of sizes, such as [2, 3].")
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
    if not isinstance(text, str):
        raise InvalidInput("expected a string of base64.")
    try:
        decoded, rest = [], ""
        for at in range(0, len(text), _BASE64_STEP):
            step = rest + text[at : at + _BASE64_STEP]
            if "\n" in step or " " in step or "\r" in step:
                step = step.translate(_WHITESPACE)
            whole = len(step) if at + _BASE64_STEP >= len(text) else len(step) // 4 * 4
            decoded.append(a2b_base64(step[:whole], strict_mode=True))
            rest = step[whole:]
        return b"".join(decoded)
    except (Error, ValueError) as error:
        raise InvalidInput(f"it is not valid base64 ({str(error).lower()}).") from None
