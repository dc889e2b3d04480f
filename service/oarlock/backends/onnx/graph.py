"""An ONNX file's structure, read without its weights and without the onnx package."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.codecs.protobuf_wire import Fields, FileBytes, Malformed
from oarlock.spec.description import Shape
from oarlock.spec.tensors import Array

# Field numbers in onnx.proto.
_MODEL_GRAPH, _MODEL_OPSET, _MODEL_METADATA, _MODEL_FUNCTION = 7, 8, 14, 25
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT, _GRAPH_SPARSE_INITIALIZER = 1, 5, 11, 12, 15
_FUNCTION_NAME, _FUNCTION_INPUT, _FUNCTION_OUTPUT, _FUNCTION_NODE, _FUNCTION_DOMAIN = 1, 4, 5, 7, 10
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_OP, _NODE_ATTRIBUTE, _NODE_DOMAIN = 1, 2, 3, 4, 5, 7
_NAME, _FLOAT, _INT, _TEXT, _TENSOR, _GRAPH, _FLOATS, _INTS, _TEXTS = range(1, 10)  # Of an attribute.
_REFERENCE, _SPARSE_TENSOR = 21, 22
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_FLOATS, _TENSOR_INT32S, _TENSOR_TEXTS, _TENSOR_INT64S = 1, 2, 4, 5, 6, 7
_TENSOR_NAME, _TENSOR_RAW, _TENSOR_DOUBLES, _TENSOR_EXTERNAL = 8, 9, 10, 13
_SPARSE_VALUES, _SPARSE_INDICES = 1, 2
_VALUE_NAME, _VALUE_TYPE, _TYPE_TENSOR, _TYPE_OPTIONAL, _OPTIONAL_TYPE, _TYPE_SHAPE = 1, 2, 1, 9, 1, 2
_SHAPE_DIM = _DIM_VALUE = _KEY = 1
_VALUE = 2

_SMALL_TYPES = {1: "<f4", 6: "<i4", 7: "<i8", 9: "?", 11: "<f8"}
_MOST_ELEMENTS = 64


class Constant:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.name = fields.text(_TENSOR_NAME)
        self.shape = tuple(fields.integers(_TENSOR_DIMS))

    def elements(self, most: int = _MOST_ELEMENTS) -> tuple[Any, ...] | None:
        """Only of a small tensor, such as a list of axes."""
        fields, count = self.fields, prod(self.shape)
        dtype = _SMALL_TYPES.get(sum(fields.integers(_TENSOR_TYPE)))
        if dtype is None or count > most:
            return None
        raw = b"".join(fields.blobs(_TENSOR_RAW) + fields.blobs(_TENSOR_FLOATS))
        found = np.frombuffer(raw, dtype).tolist() + fields.integers(_TENSOR_INT32S)
        found += fields.integers(_TENSOR_INT64S)
        return tuple(found) if len(found) == count else None

    def labels(self) -> list[int] | list[str]:
        """Of a tensor of strings or integers, however long."""
        return self.fields.texts(_TENSOR_TEXTS) or list(self.elements(most=prod(self.shape)) or ())

    def floats(self, folder: Path) -> Array | None:
        """Of a float32 or float64 tensor, however large. Its external data lies in `folder`."""
        dtype = _SMALL_TYPES.get(sum(self.fields.integers(_TENSOR_TYPE)))
        if dtype not in ("<f4", "<f8"):
            return None
        if name := self.external_file():
            flat = np.fromfile(
                folder / name, dtype, prod(self.shape), offset=int(self._external("offset") or 0)
            )
        elif _TENSOR_RAW in self.fields:
            flat = np.frombuffer(self.fields.blobs(_TENSOR_RAW)[-1], dtype)
        else:
            flat = self.fields.floats(_TENSOR_FLOATS if dtype == "<f4" else _TENSOR_DOUBLES, dtype)
        return flat.reshape(self.shape)

    def external_file(self) -> str | None:
        return self._external("location")

    def _external(self, key: str) -> str | None:
        entries = self.fields.messages(_TENSOR_EXTERNAL)
        names = (b"".join(entry.blobs(_VALUE)) for entry in entries if entry.text(_KEY) == key)
        return next(map(os.fsdecode, names), None)


class Operator:
    def __init__(self, fields: Fields, caller: "Operator | None") -> None:
        """In a function, an attribute may stand for one of its `caller`."""
        self.name, self.kind, self.domain = map(fields.text, (_NODE_NAME, _NODE_OP, _NODE_DOMAIN))
        self.inputs, self.outputs = tuple(fields.texts(_NODE_INPUT)), tuple(fields.texts(_NODE_OUTPUT))
        self.fields, self._caller = fields, caller
        self.attributes: dict[str, Fields] = {}
        for attribute in fields.messages(_NODE_ATTRIBUTE, until=(_FLOATS, _INTS, _TEXTS)):
            if _REFERENCE not in attribute:
                self.attributes[attribute.text(_NAME)] = attribute
            elif caller and (given := caller.attributes.get(attribute.text(_REFERENCE))):
                self.attributes[attribute.text(_NAME)] = given

    def get(self, name: str, default: Any = None) -> Any:
        if (attribute := self.attributes.get(name)) is None:
            return default
        if _INT in attribute:
            return attribute.integers(_INT)[0]
        if _FLOAT in attribute:
            return np.frombuffer(attribute.blobs(_FLOAT)[0], "<f4").item()
        if _TEXT in attribute:
            return attribute.text(_TEXT)
        if _TENSOR in attribute:
            return Constant(attribute.message(_TENSOR))
        if _GRAPH in attribute:
            return Graph(attribute.message(_GRAPH), self._caller)
        attribute = attribute.whole()
        floats = np.frombuffer(b"".join(attribute.blobs(_FLOATS)), "<f4").tolist()
        return attribute.integers(_INTS) or attribute.texts(_TEXTS) or floats

    def floats(self, name: str) -> Array:
        return self.attributes.get(name, Fields(b"")).floats(_FLOATS)

    def reads(self) -> set[str]:
        """Its inputs, and every name that its subgraphs use."""
        names = set(self.inputs)
        for graph in self.subgraphs():
            names.update((name for name, _ in graph.outputs), *(inner.reads() for inner in graph.operators))
        return names

    def subgraphs(self) -> list["Graph"]:
        return [self.get(name) for name, attribute in self.attributes.items() if _GRAPH in attribute]

    def constants(self) -> Iterator[Constant]:
        for attribute in self.attributes.values():
            yield from map(Constant, attribute.messages(_TENSOR, until=(_TENSOR_TEXTS,)))
            yield from _sparse_parts(attribute, _SPARSE_TENSOR)


class Graph:
    def __init__(self, fields: Fields, caller: Operator | None = None) -> None:
        self.fields = fields
        self.operators = [Operator(node, caller) for node in fields.messages(_GRAPH_NODE)]
        self.inputs = dict(map(_declared, fields.messages(_GRAPH_INPUT)))
        """None is an unknown rank, which ONNX Runtime shows as a scalar."""
        self.outputs = [_declared(value) for value in fields.messages(_GRAPH_OUTPUT)]

    def initializers(self) -> Iterator[Constant]:
        return map(Constant, self.fields.messages(_GRAPH_INITIALIZER))

    def constants(self) -> Iterator[Constant]:
        yield from self.initializers()
        yield from _sparse_parts(self.fields, _GRAPH_SPARSE_INITIALIZER)


class Function:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.key = fields.text(_FUNCTION_DOMAIN), fields.text(_FUNCTION_NAME)
        self.inputs, self.outputs = fields.texts(_FUNCTION_INPUT), fields.texts(_FUNCTION_OUTPUT)

    def operators(self, caller: Operator | None = None) -> list[Operator]:
        return [Operator(node, caller) for node in self.fields.messages(_FUNCTION_NODE)]


class OnnxFile:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.graph = Graph(fields.message(_MODEL_GRAPH))
        self.functions = {found.key: found for found in map(Function, fields.messages(_MODEL_FUNCTION))}
        self.metadata = {entry.text(_KEY): entry.text(_VALUE) for entry in fields.messages(_MODEL_METADATA)}
        standard = (entry for entry in fields.messages(_MODEL_OPSET) if entry.text(_KEY) in ("", "ai.onnx"))
        self.opset = max((sum(entry.integers(_VALUE)) for entry in standard), default=0)

    @cached_property
    def operators(self) -> list[Operator]:
        """Those in subgraphs and functions too."""
        found = [*self.graph.operators, *(op for each in self.functions.values() for op in each.operators())]
        for operator in found:  # The loop also reaches what it appends.
            found += [inner for graph in operator.subgraphs() for inner in graph.operators]
        return found


@contextmanager
def open_onnx(path: Path) -> Iterator[OnnxFile]:
    with path.open("rb") as file:
        yield OnnxFile(Fields(FileBytes(file)))


def external_data_names(graph: Path) -> set[str]:
    """The files that an ONNX graph names, relative to its folder. A damaged file names none."""
    names: set[str] = set()
    with suppress(Malformed), open_onnx(graph) as file:
        subgraphs = [inner for operator in file.operators for inner in operator.subgraphs()]
        owners: list[Graph | Operator] = [file.graph, *subgraphs, *file.operators]
        names.update(filter(None, (each.external_file() for owner in owners for each in owner.constants())))
    paths = {name: Path(name) for name in names if "\0" not in name}
    return {name for name, path in paths.items() if not path.is_absolute() and ".." not in path.parts}


def _sparse_parts(owner: Fields, number: int) -> Iterator[Constant]:
    for sparse in owner.messages(number):
        yield from (Constant(sparse.message(part)) for part in (_SPARSE_VALUES, _SPARSE_INDICES))


def _declared(value: Fields) -> tuple[str, Shape | None]:
    kind = value.message(_VALUE_TYPE)
    if _TYPE_OPTIONAL in kind:
        kind = kind.message(_TYPE_OPTIONAL, _OPTIONAL_TYPE)
    tensor = kind.message(_TYPE_TENSOR)
    dims = tensor.message(_TYPE_SHAPE).messages(_SHAPE_DIM)
    shape = tuple(max([-1, *dim.integers(_DIM_VALUE)]) for dim in dims)
    return value.text(_VALUE_NAME), shape if _TYPE_SHAPE in tensor else None
