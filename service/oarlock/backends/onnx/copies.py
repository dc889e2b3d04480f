"""Rewrites that spare ONNX Runtime copies of the activations, as in YOLO, at the price of more ops."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import onnx_ir as ir

from oarlock.backends.onnx.editing import (
    Rule,
    is_op,
    maker_of,
    only_reader,
    parameters_of,
    remove_if_unused,
    replace_node,
    set_parameters,
    take_place,
)

_FEW_CHANNELS = 32
_BLOCK = 16  # The runtime's fast convolutions keep channels in blocks of up to this many.


def _spell_out_softmax(softmax: ir.Node) -> bool:
    """The runtime transposes twice for a softmax over a few channels."""
    if not _is_over_channels(softmax, "Softmax") or softmax.graph is None:
        return False
    opset, conv = softmax.graph.opset_imports.get("", 0), only_reader(softmax)
    # Before opset 13, a softmax also ran over all later axes.
    if (
        opset < 13
        or not (parameters := conv and parameters_of(conv))
        or parameters[0].shape[1] > _FEW_CHANNELS
    ):
        return False
    x, axes = softmax.inputs[0], ir.node("Constant", [], {"value_ints": [1]})
    top = ir.node("ReduceMax", [x], {"axes": [1]}) if opset < 18 else ir.node("ReduceMax", [x, *axes.outputs])
    below = ir.node("Sub", [x, *top.outputs])
    powers = ir.node("Exp", below.outputs)
    total = ir.node("ReduceSum", [*powers.outputs, *axes.outputs])
    replace_node(softmax, axes, top, below, powers, total, ir.node("Div", [*powers.outputs, *total.outputs]))
    return True


def _split_the_weights(split: ir.Node) -> bool:
    """A split after a convolution and its SiLU becomes one convolution for each part."""
    if not _is_over_channels(split, "Split") or not (edges := _block_edges(split.outputs)):
        return False
    product = maker_of(split.inputs[0])
    if not product or not is_op(product, "Mul") or only_reader(product) is not split:
        return False
    conv, gate = map(maker_of, product.inputs)
    if not conv or not gate or not is_op(gate, "Sigmoid") or only_reader(gate) is not product:
        return False
    result, parameters = conv.outputs[0], parameters_of(conv)
    is_shared = set(result.consumers()) != {gate, product} or result.is_graph_output()
    if is_shared or not parameters or conv.attributes.get_int("group", 1) != 1:
        return False
    for old, weights, bias in zip(
        split.outputs, *(np.split(each, edges) for each in parameters), strict=True
    ):
        conv.prepend(part := ir.node("Conv", conv.inputs[:1], dict(conv.attributes)))
        set_parameters(part, weights, bias)
        conv.prepend(own_gate := ir.node("Sigmoid", part.outputs))
        conv.prepend(silu := ir.node("Mul", [*part.outputs, *own_gate.outputs]))
        take_place(old, silu.outputs[0])
    for node in (split, product, gate, conv):
        remove_if_unused(node)
    return True


FEWER_COPIES: dict[str, tuple[Rule, ...]] = {
    "softmaxes over channels spelled out": (_spell_out_softmax,),
    "splits of channels moved into convolutions": (_split_the_weights,),
}


def _is_over_channels(node: ir.Node, kind: str) -> bool:
    return is_op(node, kind) and node.attributes.get_int("axis") == 1


def _block_edges(parts: Sequence[ir.Value]) -> list[int]:
    """The channels at which the second and later parts begin, if all are pictures of whole blocks."""
    widths = [part.shape[1] if part.shape and len(part.shape) == 4 else None for part in parts]
    whole = [width for width in widths if isinstance(width, int) and width and not width % _BLOCK]
    return list(accumulate(whole[:-1])) if whole == widths else []
