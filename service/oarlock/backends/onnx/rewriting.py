"""An ONNX model with some nodes replaced, written without the onnx package. Numbers are onnx.proto's."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from oarlock.backends.onnx.graph import OnnxFile, Operator
from oarlock.codecs.protobuf_wire import write_field
from oarlock.spec.tensors import Array

_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_VALUE_INFO = 1, 5, 11, 13
_NODE_INPUT, _NODE_OUTPUT, _NODE_OP, _NODE_ATTRIBUTE = 1, 2, 4, 5
_NAME, _ATTRIBUTE_FLOATS, _ATTRIBUTE_TYPE, _FLOATS_TYPE = 1, 7, 20, 6
_VALUE_TYPE, _TYPE_TENSOR, _ELEMENT_TYPE, _TYPE_SHAPE, _SHAPE_DIM, _DIM_VALUE = 2, 1, 1, 2, 1, 1
_ELEMENT_TYPES = {"float32": 1, "float64": 11}


class Feed(NamedTuple):
    """A new input: a matrix with any number of rows."""

    name: str
    dtype: str
    columns: int


def identity(source: str, target: str) -> bytes:
    return (
        write_field(_NODE_INPUT, source)
        + write_field(_NODE_OUTPUT, target)
        + write_field(_NODE_OP, "Identity")
    )


def with_coefficients(op: Operator, source: str, coefficients: Array) -> bytes:
    """One of ONNX-ML's linear models, with another input and other weights."""
    attributes = [each.content() for name, each in op.attributes.items() if name != "coefficients"]
    attributes.append(
        write_field(_NAME, "coefficients")
        + write_field(_ATTRIBUTE_FLOATS, coefficients.astype("<f4").tobytes())
        + write_field(_ATTRIBUTE_TYPE, _FLOATS_TYPE)
    )
    return (
        write_field(_NODE_INPUT, source)
        + op.fields.without(_NODE_INPUT, _NODE_ATTRIBUTE)
        + b"".join(write_field(_NODE_ATTRIBUTE, each) for each in attributes)
    )


def rewritten(
    file: OnnxFile, nodes: Mapping[Operator, bytes | None], dropped: Collection[str], feeds: Sequence[Feed]
) -> bytes:
    """With `feeds` in place of the `dropped` inputs, and without the weights that only `nodes` read."""
    graph, kept = file.graph, []
    read = {name for name, _ in graph.outputs}
    for op in reversed(graph.operators):
        if op in nodes:
            kept.append(nodes[op])
        elif not read.isdisjoint(op.outputs):
            kept.append(op.fields.content())
            read |= op.reads()
    unused = {each.name for each in graph.initializers()} - read
    weights = [each.fields.content() for each in graph.initializers() if each.name in read]
    inputs = [
        value.content()
        for value in graph.fields.messages(_GRAPH_INPUT)
        if value.text(_NAME) not in dropped and value.text(_NAME) not in unused
    ]
    content = [
        *(write_field(_GRAPH_NODE, node) for node in reversed(kept) if node),
        *(write_field(_GRAPH_INITIALIZER, each) for each in weights),
        *(write_field(_GRAPH_INPUT, each) for each in (*inputs, *map(_declaration, feeds))),
        graph.fields.without(_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_VALUE_INFO),
    ]
    return file.fields.without(_MODEL_GRAPH) + write_field(_MODEL_GRAPH, b"".join(content))


def _declaration(feed: Feed) -> bytes:
    shape = write_field(_SHAPE_DIM, b"") + write_field(_SHAPE_DIM, write_field(_DIM_VALUE, feed.columns))
    tensor = write_field(_ELEMENT_TYPE, _ELEMENT_TYPES[feed.dtype]) + write_field(_TYPE_SHAPE, shape)
    return write_field(_NAME, feed.name) + write_field(_VALUE_TYPE, write_field(_TYPE_TENSOR, tensor))
