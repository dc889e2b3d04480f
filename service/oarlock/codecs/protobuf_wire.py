"""Protobuf's wire format, for messages that are too large to hand to the library whole.

The library parses everything at once: all the weights of a model, or a hostile request while it holds the
GIL. This reader finds the edges of fields, and leaves their contents untouched until they are asked for.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10
_READ_WHOLE_BYTES = 8192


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


def write_field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _write_varint(number << 3 | _VARINT) + _write_varint(value)
    data = value.encode() if isinstance(value, str) else value
    return field_head(number, len(data)) + data


def _write_varint(number: int) -> bytes:
    head = []
    while number > 0x7F:
        head.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*head, number])


class Fields:
    """One message's fields by number.

    Reading ends early at a field in `until`, which spares walking a list of a million unpacked numbers.
    """

    def __init__(self, data: Source, start: int = 0, stop: int | None = None, until: Collection[int] = ()):
        stop = len(data) if stop is None else stop
        if stop - start <= _READ_WHOLE_BYTES:
            data, start, stop = bytes(data[start:stop]), 0, stop - start
        self._span = data, start, stop
        self._found: dict[int, list[Field]] = defaultdict(list)
        for field in fields(data, start, stop):
            self._found[field.number].append(field)
            if field.number in until:
                break

    def __contains__(self, number: int) -> bool:
        return bool(self._found.get(number))

    def whole(self) -> "Fields":
        """The same message, read to its end."""
        return Fields(*self._span)

    def content(self) -> bytes:
        data, start, stop = self._span
        return bytes(data[start:stop])

    def without(self, *numbers: int) -> bytes:
        """The message, with these fields left out."""
        data = self._span[0]
        return b"".join(
            data[each.start : each.end] for each in fields(*self._span) if each.number not in numbers
        )

    def floats(self, number: int, dtype: str = "<f4") -> NDArray[Any]:
        """A list of floats, packed or not, of a field whose number is below 16. It may have millions."""
        content, at, parts = self.content(), 0, [np.empty(0, dtype)]
        tagged = np.dtype([("tag", "u1"), ("value", dtype)])
        while at < len(content):
            field = next(fields(content, at))
            at = field.end
            if field.number == number and field.delimited:
                parts.append(np.frombuffer(memoryview(content)[field.payload : at], dtype))
            elif field.number == number:
                run = np.frombuffer(
                    content, tagged, (len(content) - field.start) // tagged.itemsize, field.start
                )
                count = int((run["tag"] != run["tag"][0]).argmax()) or len(run)
                parts.append(run["value"][:count])
                at = field.start + count * tagged.itemsize
        return np.concatenate(parts)

    def messages(self, number: int, until: Collection[int] = ()) -> Iterator["Fields"]:
        data = self._span[0]
        return (Fields(data, field.payload, field.end, until) for field in self._found[number])

    def message(self, *path: int) -> "Fields":
        """The message at the end of a path of field numbers. One that is absent is empty."""
        return next(self.messages(path[0]), Fields(b"")).message(*path[1:]) if path else self

    def blobs(self, number: int) -> list[bytes]:
        return [bytes(self._span[0][field.payload : field.end]) for field in self._found[number]]

    def texts(self, number: int) -> list[str]:
        return [blob.decode(errors="replace") for blob in self.blobs(number)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def integers(self, number: int) -> list[int]:
        """Signed ones, packed or not."""
        packed, at, numbers = b"".join(self.blobs(number)), 0, []
        while at < len(packed):
            value, at = varint(packed, at)
            numbers.append(value - (1 << 64) if value >> 63 else value)
        return numbers
