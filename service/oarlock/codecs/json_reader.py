"""A JSON request body as a document whose tensors are arrays. It needs no knowledge of the model.

A tensor stands in the document as an array, as a short list, or as the `InvalidInput` that reading it
gave, to be raised once the input's name is known. `json_tensors.array_of` takes all three.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from math import isinf, prod
from typing import Any

import numpy as np
import orjson
import simdjson

from oarlock.codecs.json_lists import list_to_array
from oarlock.errors import InvalidInput, TooLarge, quote
from oarlock.spec.tensors import MAX_RANK, Array

Path = tuple[str | int, ...]

_SMALL_BYTES = 2500  # Below this, orjson's lists cost less than simdjson's set-up.
_ANY_WAY_BYTES = 128 << 10
_QUICK_BYTES = 4 << 20
_QUICK_LISTS = 30_000
_NUMPY_COUNT_BYTES = 32 << 10
_FEW_LISTS = 16
_COUNT_STEP = 256 << 10
_BRACKET = np.array(ord("["), np.uint8)
_ENVELOPE_NODES = 20_000
_LONGEST_COUNTED = 0xFFFFFF  # simdjson reports no longer length.
_TENSOR_DEPTHS: dict[str | int, int] = {"input": 1, "inputs": 2}
_PROXIES = (simdjson.Object, simdjson.Array)
_TENSOR_FIELDS = ("data", "values", "indices", "points")
_FILE_TYPES = {b"\x93NUMPY": "application/x-npy", b"PK\x03\x04": "application/x-npz"}
_FILE_TYPES |= {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"RIFF": "image/webp"}


class NotQuick(Exception):
    """Reading this body would hold the event loop for too long."""


class _Irregular(Exception):
    """The body is not plain numbers in even lists, so it takes the careful way."""


@dataclass(frozen=True, slots=True)
class JsonRules:
    max_depth: int = 64
    null_is_nan: bool = False


class JsonReader:
    """Not for use by two threads: it keeps one parser, whose buffers are costly to set up."""

    def __init__(self) -> None:
        self._parser = simdjson.Parser()

    def read(self, body: bytes, rules: JsonRules, quick: bool = False) -> Any:
        """With `quick`, raise `NotQuick` rather than take more than some tens of milliseconds."""
        size = len(body)
        if size < _SMALL_BYTES:
            document = _parse(body, rules)
            # Its brackets bound its depth, and `replace` counts them faster than `count`.
            if size - len(body.replace(b"[", b"").replace(b"{", b"")) <= rules.max_depth:
                return document
            return _Walk(rules).lists(document, ())
        if quick and size > _QUICK_BYTES:
            raise NotQuick
        lists = _count_lists(body)
        if quick and lists > _QUICK_LISTS:
            raise NotQuick
        try:
            return self._read_numbers(body, rules, lists)
        except _Irregular:
            pass  # Leaving this block frees the proxies, without which the parser cannot be used again.
        if quick and size > _ANY_WAY_BYTES:
            raise NotQuick
        return _Walk(rules).lists(_parse(body, rules), ())

    def _read_numbers(self, body: bytes, rules: JsonRules, lists: int) -> Any:
        walk = _Walk(rules)
        try:
            document = walk.proxies(self._parser.parse(body), ())
        except (InvalidInput, KeyError, RuntimeError, TooLarge, TypeError, ValueError):
            raise _Irregular from None
        # `as_buffer` flattens whatever it is given, so a list hidden among numbers shows only in this count.
        if walk.lists_seen != lists:
            raise _Irregular
        return document


def _count_lists(body: bytes) -> int:
    """Each way is several times as fast as `bytes.count`. In steps, NumPy's work stays in the cache."""
    if len(body) < _NUMPY_COUNT_BYTES:
        return len(body) - len(body.replace(b"[", b""))
    start = 0
    for count in range(_FEW_LISTS):  # Flat data has no more, and `find` skips it five times as fast.
        if not (start := body.find(b"[", start) + 1):
            return count
    octets, count = np.frombuffer(body, np.uint8), _FEW_LISTS
    for at in range(start, len(body), _COUNT_STEP):
        count += int(np.count_nonzero(octets[at : at + _COUNT_STEP] == _BRACKET))
    return count


def _holds_tensor(path: Path) -> bool:
    """`input`, `inputs.NAME`, or a field of either that holds elements. In /v2, `inputs` is a list."""
    beyond = len(path) - _TENSOR_DEPTHS.get(path[0], 99) if path else -1
    return path[-1] in _TENSOR_FIELDS if beyond == 1 else beyond == 0 and type(path[-1]) is str


class _Walk:
    def __init__(self, rules: JsonRules) -> None:
        self.lists_seen = 0
        self._rules = rules
        self._nodes = 0

    def lists(self, node: Any, path: Path) -> Any:
        if node is not None and not isinstance(node, dict) and _holds_tensor(path):
            self._check_depth(len(path) + len(_leading_shape(node, list)[0]))
            try:
                return list_to_array(node, self._rules.null_is_nan)
            except InvalidInput as error:
                return error.with_traceback(None)
        if isinstance(node, dict):
            self._enter(node, path)
            return {key: self.lists(value, (*path, key)) for key, value in node.items()}
        if isinstance(node, list):
            self._enter(node, path)
            return [self.lists(value, (*path, index)) for index, value in enumerate(node)]
        return node

    def proxies(self, node: Any, path: Path) -> Any:
        if isinstance(node, simdjson.Object):
            self._enter(node, path)
            # Each look-up is a search, finds the first of two equal keys, and stops at a NUL.
            if len(node) > 500:
                raise _Irregular
            members = {}
            for key in node:
                value = node[key]
                members[key] = self.proxies(value, (*path, key)) if type(value) in _PROXIES else value
            if len(members) != len(node):
                raise _Irregular
            return members
        if not isinstance(node, simdjson.Array):
            return node
        if _holds_tensor(path):
            return self._numbers(node, len(path))
        self._enter(node, path)
        self.lists_seen += 1
        return [self.proxies(v, (*path, at)) if type(v) in _PROXIES else v for at, v in enumerate(node)]

    def _numbers(self, node: simdjson.Array, depth: int) -> Array:
        shape, first = _leading_shape(node, simdjson.Array)
        flat = _flattened(node, first)
        self._check_depth(depth + len(shape))
        if shape[-1] == _LONGEST_COUNTED and prod(shape[:-1]) == 1:
            shape[-1] = flat.size
        lists, size = 0, 1
        for length in shape:
            lists, size = lists + size, size * length
        if len(shape) > MAX_RANK or size != flat.size or (lists > len(shape) and not _is_even([node], shape)):
            raise _Irregular
        self.lists_seen += lists
        return flat.reshape(shape)

    def _enter(self, container: Any, path: Path) -> None:
        if len(path) >= self._rules.max_depth:
            raise _too_deep(self._rules)
        self._nodes += len(container)
        if self._nodes > _ENVELOPE_NODES:
            where = quote(".".join(map(str, path))) if path else "its top level"
            raise InvalidInput(f"The body holds too many values outside any tensor, at {where}.")

    def _check_depth(self, depth: int) -> None:
        if depth > self._rules.max_depth:
            raise _too_deep(self._rules)


def _flattened(node: simdjson.Array, first: Any) -> Array:
    # A failed try is a C++ exception, which costs more than parsing a small body.
    for code, dtype in () if type(first) is float else (("i", np.int64), ("u", np.uint64)):
        try:
            return np.frombuffer(node.as_buffer(of_type=code), dtype)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            continue
    return np.frombuffer(node.as_buffer(of_type="d"), np.float64)


def _leading_shape(node: Any, list_type: type[Any]) -> tuple[list[int], Any]:
    """The lengths on the way to the first element, and that element."""
    shape = []
    while isinstance(node, list_type):
        shape.append(len(node))
        node = node[0] if shape[-1] else None
    return shape, node


def _is_even(rows: Iterable[Any], shape: list[int]) -> bool:
    if len(shape) == 1:
        return set(map(len, rows)) <= {shape[0]}
    return all(len(row) == shape[0] and _is_even(row, shape[1:]) for row in rows)


def _parse(body: bytes, rules: JsonRules) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass  # The standard library also reads bare NaN, a byte-order mark and UTF-16.
    try:
        text = body.decode(json.detect_encoding(body))
        document = json.loads(text, parse_float=_float, parse_int=_int)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise _too_deep(rules) from None
    except UnicodeEncodeError:
        raise InvalidInput("The body holds a string with half of a surrogate pair.") from None
    except ValueError as error:
        raise InvalidInput(_why_not_json(body, error)) from None
    return document


def _float(text: str) -> float:
    value = float(text)
    if isinf(value):
        raise InvalidInput(f"The body holds the number {quote(text, 30)}, which is too large for any dtype.")
    return value


def _int(text: str) -> int | float:
    return int(text) if len(text) <= 20 and -(1 << 63) <= int(text) < 1 << 64 else _float(text)


def _too_deep(rules: JsonRules) -> TooLarge:
    return TooLarge(f"The JSON is nested past the depth limit of {rules.max_depth} (--max-json-depth).")


def _why_not_json(body: bytes, error: ValueError) -> str:
    if not body.strip():
        return "The body is empty; expected a JSON object."
    for magic, content_type in _FILE_TYPES.items():
        if body.startswith(magic):
            return f"The body is a file, not JSON; send it with `Content-Type: {content_type}`."
    if isinstance(error, json.JSONDecodeError):
        return f"The body is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}."
    return "The body is not valid JSON: it is not UTF-8 or UTF-16 text."
