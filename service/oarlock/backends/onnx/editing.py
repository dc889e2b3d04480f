"""Reading and changing the nodes of an ONNX graph, for the rules that rewrite it."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from oarlock.spec.tensors import Array

Rule = Callable[[ir.Node], bool]
"""Rewrites the graph at a node if it can, and says whether it did."""


def is_op(node: ir.Node, *kinds: str) -> bool:
    return node.op_type in kinds and node.domain in ("", "ai.onnx")


def constant_of(value: ir.Value | None) -> Array | None:
    """Of float32. An initializer that is also an input may be replaced by a request, so it is none."""
    tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.dtype != ir.DataType.FLOAT:
        return None
    array: Array = tensor.numpy().astype(np.float64)
    return array if np.isfinite(array).all() else None


def parameters_of(conv: ir.Node) -> tuple[Array, Array] | None:
    if not is_op(conv, "Conv") or (weights := constant_of(conv.inputs[1])) is None:
        return None
    has_bias = len(conv.inputs) > 2 and conv.inputs[2] is not None
    bias = constant_of(conv.inputs[2]) if has_bias else np.zeros(len(weights))
    return None if bias is None else (weights, bias)


def set_parameters(conv: ir.Node, weights: Array, bias: Array) -> None:
    """As new constants, since another node may share the old ones."""
    conv.resize_inputs(3)
    for at, array in enumerate((weights, bias), 1):
        conv.prepend(constant := ir.node("Constant", [], {"value": ir.tensor(array.astype(np.float32))}))
        conv.replace_input_with(at, constant.outputs[0])


def maker_of(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value is not None else None


def only_reader(node: ir.Node) -> ir.Node | None:
    """The one node that reads this node's result, or None if anything else needs that result."""
    result = node.outputs[0]
    readers = [use.node for use in result.uses()]
    is_alone = len(readers) == 1 and readers[0].graph is node.graph and not result.is_graph_output()
    return readers[0] if is_alone else None


def replace_node(old: ir.Node, *new: ir.Node) -> None:
    old.prepend(new)
    bypass(old, new[-1].outputs[0])


def bypass(node: ir.Node, value: ir.Value) -> None:
    take_place(node.outputs[0], value)
    remove_if_unused(node)


def take_place(old: ir.Value, new: ir.Value) -> None:
    """`new` gets the readers and the name of `old`."""
    new.name, new.type, new.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def remove_if_unused(node: ir.Node) -> None:
    if node.graph is not None and not any(each.uses() or each.is_graph_output() for each in node.outputs):
        node.graph.remove(node, safe=True)
