"""The facts about an ONNX file that ONNX Runtime does not tell, read without the onnx package."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Span = tuple[int, int]

# Field numbers in onnx.proto.
_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 11, 12
_NODE_OP_TYPE = 4
_VALUE_NAME = 1
_VALUE_TENSOR_SHAPE = (2, 1, 2)
_FIXED_WIDTHS = {1: 8, 5: 4}


@dataclass(frozen=True, slots=True)
class GraphFacts:
    op_types: frozenset[str]
    ranked: frozenset[str]
    """Inputs and outputs that declare a shape. ONNX Runtime shows an unknown rank as a scalar."""


def read_graph(path: Path) -> GraphFacts:
    """For a file that ONNX Runtime has loaded, and that is therefore well formed."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def texts(span: Span, *fields: int) -> list[str]:
            return [data[start:end].decode(errors="replace") for start, end in _select(data, span, fields)]

        model = (0, len(data))
        ranked = [
            name
            for side in (_GRAPH_INPUT, _GRAPH_OUTPUT)
            for value in _select(data, model, (_MODEL_GRAPH, side))
            if any(_select(data, value, _VALUE_TENSOR_SHAPE))
            for name in texts(value, _VALUE_NAME)
        ]
        return GraphFacts(
            frozenset(texts(model, _MODEL_GRAPH, _GRAPH_NODE, _NODE_OP_TYPE)), frozenset(ranked)
        )


def _select(data: mmap.mmap, span: Span, fields: tuple[int, ...]) -> Iterator[Span]:
    """The length-delimited fields at the end of a path of field numbers."""
    at, end = span
    while at < end:
        tag, at = _varint(data, at)
        if tag & 7 in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[tag & 7]
            continue
        value, at = _varint(data, at)
        if tag & 7 == 2:
            if tag >> 3 == fields[0]:
                inner = (at, at + value)
                yield from _select(data, inner, fields[1:]) if fields[1:] else [inner]
            at += value


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 128:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1
