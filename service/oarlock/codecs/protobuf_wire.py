"""Protobuf's wire format, for messages that are too large to hand to the library whole.

The library parses everything at once: all the weights of a model, or a hostile request while it holds the
GIL. This reader finds the edges of fields, and leaves their contents untouched until they are asked for.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10


class Malformed(ValueError):
    """The bytes are no protobuf message, or are cut short."""


class FileBytes:
    """An open file that can be sliced. A memory map would kill the process if the file shrank meanwhile."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        self._file.seek(part.start)
        return self._file.read(part.stop - part.start)


Source = bytes | memoryview | FileBytes


class Field(NamedTuple):
    number: int
    start: int
    payload: int
    """Where the value starts, after the tag and any length."""
    end: int
    delimited: bool


def fields(data: Source, start: int = 0, stop: int | None = None) -> Iterator[Field]:
    stop = len(data) if stop is None else stop
    while start < stop:
        head = data[start : start + 2 * _LONGEST_VARINT]
        tag, at = varint(head, 0)
        if tag & 7 == _DELIMITED:
            size, at = varint(head, at)
        elif tag & 7 == _VARINT:
            size = varint(head, at)[1] - at
        else:
            size = _FIXED_SIZES.get(tag & 7, stop)
        # No field has the number 0. A file that is still all zeros would be read two bytes at a time.
        if (end := start + at + size) > stop or not tag >> 3:
            raise Malformed
        yield Field(tag >> 3, start, start + at, end, tag & 7 == _DELIMITED)
        start = end


def varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = shift = 0
    for byte in data[at : at + _LONGEST_VARINT]:
        number |= (byte & 0x7F) << shift
        shift, at = shift + 7, at + 1
        if byte < 0x80:
            return number, at
    raise Malformed


def field_head(number: int, size: int) -> bytes:
    """What goes before `size` bytes to make them a field."""
    return _write_varint(number << 3 | _DELIMITED) + _write_varint(size)


def _write_varint(number: int) -> bytes:
    head = []
    while number > 0x7F:
        head.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*head, number])
