"""The files that an ONNX model names. The front looks for them without reading the model's weights."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oarlock.codecs.protobuf_wire import FileBytes, Malformed, Source, fields

# For each message of onnx.proto, the fields that can lead to a tensor, and the message that each holds.
_WAYS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 22: "sparse tensor"},
    "sparse tensor": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
}
# Lists that may have a million fields. A message that holds one names no file.
_LONG_LISTS = {"attribute": (7, 8, 9), "tensor": (6,)}
_KEY, _VALUE = 1, 2
_READ_WHOLE_BYTES = 8192


def external_data_names(graph: Path) -> set[str]:
    """Relative to the file's folder. A damaged file names none."""
    names: set[str] = set()
    with suppress(Malformed, RecursionError), graph.open("rb") as file:
        data = FileBytes(file)
        names = set(_locations(data, 0, len(data), "model"))
    paths = {name: Path(name) for name in names if name and "\0" not in name}
    return {name for name, path in paths.items() if not path.is_absolute() and ".." not in path.parts}


def _locations(data: Source, start: int, stop: int, message: str) -> Iterator[str]:
    if stop - start <= _READ_WHOLE_BYTES:
        data, start, stop = data[start:stop], 0, stop - start
    if message == "entry":
        entry = {each.number: bytes(data[each.payload : each.end]) for each in fields(data, start, stop)}
        if entry.get(_KEY) == b"location":
            yield os.fsdecode(entry.get(_VALUE, b""))
        return
    for field in fields(data, start, stop):
        if field.number in _LONG_LISTS.get(message, ()):
            return
        if field.delimited and (inner := _WAYS[message].get(field.number)):
            yield from _locations(data, field.payload, field.end, inner)
