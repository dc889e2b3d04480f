"""What crosses a child's socket: two lengths, a JSON header, then raw array bytes. Never a pickle."""

import socket
import struct
from itertools import count, pairwise
from math import prod
from typing import Any

import numpy as np
import orjson

from oarlock.codecs.raw import bytes_of
from oarlock.tensors import DTYPE_NAMES, DTYPES, Array, Coo, Tensor, Tensors

Header = dict[str, Any]
Frame = tuple[Header, dict[str, Any]]
Pieces = list[bytes | memoryview]

PREFIX = struct.Struct("<QQ")
"""The length of the header, and of the header and the arrays together."""
_ALIGNMENT = 16
_COPY_BYTES = 64 << 10  # Below this, copying is cheaper than one more piece to write.
_STRINGS_A_STEP = 256  # Strings go as JSON, whose library holds the GIL for all that it is given.
_MANY_STRINGS_BYTES = 1 << 20


def pack(header: Header, tensors: Tensors) -> Pieces:
    payload = _Payload()
    header["tensors"] = {name: payload.add_tensor(tensor) for name, tensor in tensors.items()}
    text = orjson.dumps(header)
    text += b" " * (-len(text) % _ALIGNMENT)
    pieces: Pieces = [PREFIX.pack(len(text), len(text) + payload.size) + text, *payload.pieces]
    return [b"".join(pieces)] if payload.size < _COPY_BYTES else pieces


class _Payload:
    __slots__ = ("pieces", "size")

    def __init__(self) -> None:
        self.pieces: Pieces = []
        self.size = 0

    def add_tensor(self, tensor: Tensor) -> list[Any]:
        if isinstance(tensor, Coo):
            return ["coo", tensor.shape, [self.add_array(tensor.indices), self.add_array(tensor.values)]]
        return self.add_array(tensor)

    def add_array(self, array: Array) -> list[Any]:
        name = DTYPE_NAMES[array.dtype]
        if name == "string":
            flat, edges = array.ravel(), [self.size]
            for at in range(0, len(flat), _STRINGS_A_STEP):
                self.pieces.append(orjson.dumps(flat[at : at + _STRINGS_A_STEP].tolist()))
                edges.append(edges[-1] + len(self.pieces[-1]))
            self.size = edges[-1]
            return [name, array.shape, edges]
        if padding := -self.size % _ALIGNMENT:
            self.pieces.append(bytes(padding))
        offset = self.size + padding
        self.pieces.append(array.tobytes() if array.nbytes < _COPY_BYTES else bytes_of(array))
        self.size = offset + array.nbytes
        return [name, array.shape, offset]


def unpack(body: memoryview, header_size: int) -> Frame:
    """The arrays are views of `body`, which is the frame without its prefix."""
    header = orjson.loads(body[:header_size])
    payload = body[header_size:]
    return header, {name: _tensor(payload, *place) for name, place in header.pop("tensors").items()}


def _tensor(payload: memoryview, kind: str, shape: list[int], where: Any) -> Any:
    if kind == "coo":
        return Coo(_tensor(payload, *where[0]), _tensor(payload, *where[1]), tuple(shape))
    if kind == "string":
        strings = np.empty(prod(shape), object)
        for at, (start, end) in zip(count(0, _STRINGS_A_STEP), pairwise(where)):
            strings[at : at + _STRINGS_A_STEP] = orjson.loads(payload[start:end])
        return strings.reshape(shape)
    return np.frombuffer(payload, DTYPES[kind], prod(shape), where).reshape(shape)


def is_slow_to_pack(tensors: Tensors) -> bool:
    for tensor in tensors.values():
        array = tensor.values if isinstance(tensor, Coo) else tensor
        if array.size > _STRINGS_A_STEP and array.dtype.hasobject:
            return True
    return False


def is_slow_to_unpack(body: memoryview, header_size: int) -> bool:
    return len(body) > _MANY_STRINGS_BYTES and b'["string",' in bytes(body[:header_size])


def new_buffer(size: int) -> memoryview:
    """Unlike a bytearray, it is not filled with zeros first."""
    return np.empty(size, np.uint8).data


def read_frame(connection: socket.socket) -> Frame:
    """Blocks, so it is for children. Raises `EOFError` once the front has gone."""
    header_size, size = PREFIX.unpack(_read(connection, memoryview(bytearray(PREFIX.size))))
    return unpack(_read(connection, new_buffer(size)), header_size)


def _read(connection: socket.socket, buffer: memoryview) -> memoryview:
    filled = 0
    while filled < len(buffer):
        received = connection.recv_into(buffer[filled:], 0, socket.MSG_WAITALL)
        if not received:
            raise EOFError
        filled += received
    return buffer


def write_frame(connection: socket.socket, header: Header, tensors: Tensors) -> None:
    for piece in pack(header, tensors):
        connection.sendall(piece)
