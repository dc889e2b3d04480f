"""A process that reads large JSON bodies, since the parsers hold the GIL."""

from typing import Any

import numpy as np

from oarlock.codecs.json_reader import JsonReader, JsonRules, Path
from oarlock.errors import InvalidInput, OarlockError, TooLarge
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, stored_bytes
from oarlock.workers.child_side import connect
from oarlock.workers.frames import Front

_NARROW_INTEGERS = (np.int8, np.int16, np.int32)
_LONG_TEXT = 1000  # Such as base64. As bytes, it spares the front parsing it a second time.

Found = list[tuple[Path, Array | InvalidInput | str]]


def _read_next(front: Front, reader: JsonReader) -> None:
    header, tensors = front.read()
    found: Found = []
    try:
        document = _without_tensors(
            reader.read(tensors["body"].tobytes(), JsonRules(**header["rules"])), (), found
        )
        arrays = {str(at): _as_array(item) for at, (_, item) in enumerate(found)}
        # Strings would have to be built in the front, one by one, before it could refuse them.
        strings = sum(stored_bytes(array) for array in arrays.values() if array.dtype.hasobject)
        Limit(**header["limit"]).check(strings, "The request's tensors")
    except (OarlockError, MemoryError) as fault:
        error = (
            fault
            if isinstance(fault, OarlockError)
            else TooLarge("There is too little memory to read this body.")
        )
        front.write({"code": error.code, "error": str(error)}, {})
        return
    places = [(path, type(item).__name__) for path, item in found]
    front.write({"document": document, "places": places}, arrays)


def _without_tensors(node: Any, path: Path, found: Found) -> Any:
    if isinstance(node, np.ndarray | InvalidInput) or (
        path and isinstance(node, str) and len(node) > _LONG_TEXT
    ):
        found.append((path, node))
        return None
    if isinstance(node, dict):
        return {key: _without_tensors(value, (*path, key), found) for key, value in node.items()}
    if isinstance(node, list):
        return [_without_tensors(value, (*path, at), found) for at, value in enumerate(node)]
    return node


def _as_array(item: Array | InvalidInput | str) -> Array:
    return _narrowed(item) if isinstance(item, np.ndarray) else np.frombuffer(str(item).encode(), np.uint8)


def _narrowed(array: Array) -> Array:
    """As int64, a body of `0,` would reach the front at four times its size."""
    if array.dtype.kind != "i" or not array.size:
        return array
    lowest, highest = array.min(), array.max()
    fitting = (
        kind for kind in _NARROW_INTEGERS if np.iinfo(kind).min <= lowest and highest <= np.iinfo(kind).max
    )
    return array.astype(next(fitting, np.int64), copy=False)


if __name__ == "__main__":
    with connect() as connection:
        json_reader = JsonReader()
        while True:
            _read_next(connection, json_reader)
