"""NumPy's .npy format. `np.load` would allocate whatever a header asks for, before it has seen the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from math import prod
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from oarlock.codecs.packed import Packed
from oarlock.codecs.raw import array_from_bytes, bytes_of, read_shape, reshaped
from oarlock.errors import InvalidInput, quote
from oarlock.spec.tensors import DTYPE_NAMES, Array, dense_bytes

_MAX_HEADER_BYTES = 10_000
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    # Format 3 differs from 2 only in the field names of records.
    (3, 0): np.lib.format.read_array_header_2_0,
}
_BYTES_PER_STRING = 64
_STEP_STRINGS = 1 << 14  # Making Python strings holds the GIL.
_STEP_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Header:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    length: int
    """Where the data begins."""

    @property
    def data_bytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def expanded_bytes(self) -> int:
        elements = dense_bytes(self.shape, np.dtype(np.uint8))
        return elements * (self.dtype.itemsize + (_BYTES_PER_STRING if self.dtype.kind in "US" else 0))

    def check_length(self, file_bytes: int) -> None:
        if file_bytes - self.length != self.data_bytes:
            raise InvalidInput(
                f"the .npy header promises shape {list(self.shape)} of {self.dtype.name}, "
                f"which is not the {file_bytes - self.length} bytes that follow it."
            )


def read_header(file: IO[bytes]) -> Header:
    head = BytesIO(file.read(_MAX_HEADER_BYTES))
    try:
        read = _HEADER_READERS[np.lib.format.read_magic(head)]
    except (KeyError, ValueError):
        raise InvalidInput("it is not a .npy file of version 1, 2 or 3.") from None
    try:
        shape, fortran_order, dtype = read(head)
    except (IndexError, MemoryError, RecursionError, SyntaxError, TokenError, TypeError, ValueError):
        raise InvalidInput("the .npy header is damaged or cut short.") from None
    if dtype.kind == "O":
        raise InvalidInput("it holds pickled objects, which are never read; save strings with dtype=str.")
    if dtype.kind not in "US" and dtype.newbyteorder("=") not in DTYPE_NAMES:
        shown = "a record" if dtype.names else dtype.str
        raise InvalidInput(f"its dtype is {quote(shown)}; expected booleans, integers, floats or strings.")
    return Header(dtype, read_shape(shape), fortran_order, head.tell())


def read_array(header: Header, data: memoryview) -> Array:
    """Row-major, in the machine's byte order, and a view of `data` where it can be."""
    shape, dtype = header.shape[::-1] if header.fortran_order else header.shape, header.dtype
    if dtype.kind in "US":
        array = reshaped(_strings(data, dtype, prod(shape)), shape)
    else:
        array = array_from_bytes(data, dtype, shape).astype(dtype.newbyteorder("="), copy=False)
    return np.require(array.T if header.fortran_order else array, requirements=["C", "A"])


def _strings(data: memoryview, dtype: np.dtype[Any], count: int) -> Array:
    if not dtype.itemsize:
        return np.full(count, "", object)
    padded, strings = np.frombuffer(data, dtype), np.empty(count, object)
    if dtype.kind == "U":
        codes = padded.view(f"{dtype.byteorder}u4")
        if ((codes > 0x10FFFF) | ((codes >= 0xD800) & (codes < 0xE000))).any():
            raise InvalidInput("it holds a string that is not valid Unicode.")
    step = max(min(_STEP_STRINGS, _STEP_BYTES // dtype.itemsize), 1)
    try:
        for at in range(0, count, step):
            some = padded[at : at + step].tolist()
            strings[at : at + step] = some if dtype.kind == "U" else [raw.decode() for raw in some]
    except UnicodeDecodeError:
        raise InvalidInput("it holds bytes that are not UTF-8 text.") from None
    return strings


def open_npy(data: bytes) -> Packed:
    header = read_header(BytesIO(data))
    header.check_length(len(data))
    return Packed(header.expanded_bytes, lambda: read_array(header, memoryview(data)[header.length :]))


def written_dtype(array: Array) -> np.dtype[Any]:
    """Strings are padded to the longest, which is the only form of them that needs no pickle."""
    if array.dtype.kind not in "OT":
        return array.dtype
    longest = 1
    for text in array.flat:
        if not isinstance(text, str):
            raise InvalidInput(f"expected numbers or strings, not an object array that holds {quote(text)}.")
        if text.endswith("\0"):
            raise InvalidInput("a .npy file cannot hold a string that ends in NUL; use JSON.")
        longest = max(longest, len(text))
    return np.dtype(f"<U{longest}")


def npy_pieces(array: Array) -> Iterator[bytes | memoryview]:
    """The file in pieces, none of which takes long to make."""
    dtype, head = written_dtype(array), BytesIO()
    if dtype.kind not in "US" and dtype.newbyteorder("=") not in DTYPE_NAMES:
        raise InvalidInput(f"its dtype is {dtype}; expected booleans, integers, floats or strings.")
    np.lib.format.write_array_header_1_0(
        head, {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
    )
    yield head.getvalue()
    flat, step = array.reshape(-1), max(_STEP_BYTES // max(dtype.itemsize, 1), 1)
    if array.dtype.kind in "OT":
        step = min(step, _STEP_STRINGS)
    for at in range(0, flat.size, step):
        yield bytes_of(flat[at : at + step].astype(dtype, copy=False))


def write_npy(array: Array) -> bytes:
    file = BytesIO()
    for piece in npy_pieces(array):
        file.write(piece)
    return file.getvalue()
