"""Paddle's weight files, checked against the program. Paddle loads a cut one and answers with garbage.

A file is a run of tensors in the order of their names, and holds no names. Each tensor is: a version,
LoD tables, another version, a protobuf with dtype and shape, and the elements.
"""

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from paddle.base.proto.framework_pb2 import VarType

from oarlock.backends.base import ModelFiles
from oarlock.backends.paddle.graph import Graph, Value
from oarlock.backends.paddle.legacy_program import dtype_name
from oarlock.errors import LoadError
from oarlock.spec.description import Shape
from oarlock.spec.tensors import Array

_SIZES_UNKNOWN_TO_NUMPY = {"bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}
_COPY_BYTES = 1 << 24


@dataclass(frozen=True, slots=True)
class _Stored:
    path: Path
    start: int
    data: int
    end: int
    dtype: str
    shape: Shape


class Weights:
    def __init__(self, files: ModelFiles, graph: Graph) -> None:
        declared = {name: graph.values[graph.parameters[name]] for name in sorted(graph.parameters)}
        self._stored: dict[str, _Stored] = {}
        if files.params:
            self._stored = _index(files.params, declared)
            return
        for name, value in declared.items():
            path = files.graph.parent / name
            if ".." in Path(name).parts or Path(name).is_absolute() or not path.is_file():
                raise LoadError(
                    f"{files.graph.name} needs the parameter {name!r}, but has neither a combined weights "
                    "file nor a file of that name beside it."
                )
            self._stored |= _index(path, {name: value})

    def read(self, name: str) -> Array:
        stored = self._stored[name]
        flat = np.fromfile(stored.path, stored.dtype, prod(stored.shape), offset=stored.data)
        return flat.reshape(stored.shape)

    def write(self, names: Iterable[str], path: Path) -> None:
        """A combined file of these parameters alone."""
        with path.open("wb") as target:
            for name in sorted(names):
                stored = self._stored[name]
                with stored.path.open("rb") as source:
                    source.seek(stored.start)
                    for position in range(stored.start, stored.end, _COPY_BYTES):
                        target.write(source.read(min(_COPY_BYTES, stored.end - position)))


def _index(path: Path, declared: dict[str, Value]) -> dict[str, _Stored]:
    size, index = path.stat().st_size, {}
    with path.open("rb") as file:
        for name, value in declared.items():
            try:
                stored = index[name] = _next_tensor(path, file, size)
            except EOFError:
                raise LoadError(
                    f"{path.name} is cut short or belongs to another program: it ends before the end of "
                    f"the parameter {name!r}."
                ) from None
            except (DecodeError, TypeError, ValueError):
                raise LoadError(f"{path.name} is not a Paddle weights file, or is damaged.") from None
            if stored.dtype != value.dtype or not _same_shape(stored.shape, value.shape or ()):
                raise LoadError(
                    f"{path.name} belongs to another program: the parameter {name!r} is {value.dtype} "
                    f"{list(value.shape or ())}, and the file has {stored.dtype} {list(stored.shape)}."
                )
        if extra := size - file.tell():
            raise LoadError(
                f"{path.name} is too long or belongs to another program: {extra} bytes follow the last "
                "parameter."
            )
    return index


def _next_tensor(path: Path, file: BinaryIO, size: int) -> _Stored:
    def require(length: int) -> int:
        if length > size - file.tell():
            raise EOFError
        return length

    def numbers(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, file.read(require(struct.calcsize(layout))))

    start = file.tell()
    version, lod_levels = numbers("<IQ")
    if version:
        raise ValueError(version)
    for _ in range(lod_levels):
        file.seek(require(*numbers("<Q")), os.SEEK_CUR)
    _, length = numbers("<II")
    desc = VarType.TensorDesc.FromString(file.read(require(length)))
    dtype, shape, data = dtype_name(desc.data_type), tuple(desc.dims), file.tell()
    if not length or min(shape, default=0) < 0:
        raise ValueError(shape)
    itemsize = _SIZES_UNKNOWN_TO_NUMPY.get(dtype) or np.dtype(dtype).itemsize
    return _Stored(path, start, data, file.seek(require(prod(shape) * itemsize), os.SEEK_CUR), dtype, shape)


def _same_shape(stored: Shape, declared: Shape) -> bool:
    if prod(stored) == prod(declared) == 1:  # Paddle 2.5 turned shape [1] into [].
        return True
    return len(stored) == len(declared) and all(d in (s, -1) for s, d in zip(stored, declared, strict=True))
