"""Rewrites of an ONNX graph that ONNX Runtime does not make itself.

Exporters leave constant scales and shifts around convolutions, and spell HardSwish in four ops. Each is a
pass over the activations, and most also make the runtime leave its blocked layout and come back to it.
"""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from oarlock.spec.tensors import Array

logging.getLogger("onnx_ir").setLevel(logging.WARNING)  # Paddle's import has every logger print.

Rule = Callable[[ir.Node], bool]
"""Rewrites the graph at a node if it can, and says whether it did."""

# A larger one takes an offset off the input, such as a pressure's. Done last, that would lose its digits.
_LARGEST_SHIFT = 4
_FEW_CHANNELS = 32
SPELLED_OUT = "softmaxes over channels spelled out"
"""The one rewrite that makes more ops, and not fewer."""


def rewrite(proto: ModelProto) -> tuple[ModelProto, Counter[str]]:
    """The new model, and how often each kind of rewrite was made. Inputs and outputs keep their names."""
    model, done = ir.from_proto(proto), Counter[str]()
    for kind, rule in _RULES:
        for node in model.graph:
            if node.domain in ("", "ai.onnx") and rule(node):
                done[kind] += 1
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    return ir.to_proto(model), done


def _join_hard_swish(clip: ir.Node) -> bool:
    """x * clip(x + 3, 0, 6) / 6 becomes x * HardSigmoid(x), which every opset has."""
    if clip.op_type != "Clip" or _bounds(clip) != (0, 6) or not (shift := _maker(clip.inputs[0])):
        return False
    x, terms = _affine(shift)
    first = _only_reader(clip)
    second = first and _only_reader(first)
    if terms is None or _scalars(terms) != (1, 3) or first is None or second is None:
        return False
    product, sixth = (first, second) if x in first.inputs else (second, first)
    scale = _scalars(_affine(sixth)[1])
    if product.op_type != "Mul" or x not in product.inputs or not scale or not np.allclose(scale, (1 / 6, 0)):
        return False
    gate = ir.node("HardSigmoid", [x], {"alpha": 1 / 6, "beta": 0.5})
    _replace(second, gate, ir.node("Mul", [x, gate.outputs[0]]))
    for node in (first, clip, shift):
        _remove_if_unused(node)
    return True


def _fold_what_follows(conv: ir.Node) -> bool:
    """A scale or a shift of each channel after a convolution goes into its weights and bias."""
    if not (parameters := _parameters(conv)):
        return False
    (weights, bias), folded = parameters, False
    while (node := _only_reader(conv)) and (terms := _affine(node)[1]):
        scale, shift = (_per_channel(term, len(weights), weights.ndim) for term in terms)
        if scale is None or shift is None:
            break
        weights, bias = weights * scale.reshape(-1, *[1] * (weights.ndim - 1)), bias * scale + shift
        _bypass(node, conv.outputs[0])
        folded = True
    if folded:
        _set_parameters(conv, weights, bias)
    return folded


def _fold_what_precedes(conv: ir.Node) -> bool:
    """A scale before a convolution goes into its weights, and a shift too where nothing is padded."""
    if not (parameters := _parameters(conv)):
        return False
    (weights, bias), (x, scale, shift, chain) = parameters, _chain_before(conv)
    pads = any(conv.attributes.get_ints("pads", ())) or "SAME" in conv.attributes.get_string("auto_pad", "")
    if not chain or (pads and shift) or _is_gelu(x):
        return False
    _set_parameters(conv, weights * scale, bias + shift * weights.reshape(len(weights), -1).sum(axis=1))
    _feed(conv, x, chain)
    return True


def _keep_blocked_layout(conv: ir.Node) -> bool:
    """A shift before a padded convolution cannot be folded. As a depthwise one, it keeps the layout."""
    if not (parameters := _parameters(conv)) or parameters[0].ndim != 4:
        return False
    x, scale, shift, chain = _chain_before(conv)
    if not chain or x.producer() is None or _is_gelu(x):
        return False
    channels = parameters[0].shape[1] * conv.attributes.get_int("group", 1)
    depthwise = ir.node("Conv", [x], {"group": channels, "kernel_shape": [1, 1]})
    conv.prepend(depthwise)
    _set_parameters(depthwise, np.full((channels, 1, 1, 1), scale), np.full(channels, shift))
    _feed(conv, depthwise.outputs[0], chain)
    return True


def _spell_out_softmax(softmax: ir.Node) -> bool:
    """The runtime transposes twice for a softmax over a few channels, as in the box heads of YOLO."""
    if softmax.op_type != "Softmax" or softmax.attributes.get_int("axis") != 1 or softmax.graph is None:
        return False
    opset, conv = softmax.graph.opset_imports.get("", 0), _only_reader(softmax)
    # Before opset 13, a softmax also ran over all later axes.
    if opset < 13 or not (parameters := conv and _parameters(conv)) or parameters[0].shape[1] > _FEW_CHANNELS:
        return False
    x, axes = softmax.inputs[0], ir.node("Constant", [], {"value_ints": [1]})
    top = ir.node("ReduceMax", [x], {"axes": [1]}) if opset < 18 else ir.node("ReduceMax", [x, *axes.outputs])
    below = ir.node("Sub", [x, *top.outputs])
    powers = ir.node("Exp", below.outputs)
    total = ir.node("ReduceSum", [*powers.outputs, *axes.outputs])
    _replace(softmax, axes, top, below, powers, total, ir.node("Div", [*powers.outputs, *total.outputs]))
    return True


_RULES: tuple[tuple[str, Rule], ...] = (
    ("HardSwish activations joined", _join_hard_swish),
    ("scales and shifts folded into convolutions", _fold_what_follows),
    ("scales and shifts folded into convolutions", _fold_what_precedes),
    ("shifts made depthwise convolutions", _keep_blocked_layout),
    (SPELLED_OUT, _spell_out_softmax),
)


def _constant(value: ir.Value | None) -> Array | None:
    """Of float32. An initializer that is also an input may be replaced by a request, so it is none."""
    tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.dtype != ir.DataType.FLOAT:
        return None
    array: Array = tensor.numpy().astype(np.float64)
    return array if np.isfinite(array).all() else None


def _affine(node: ir.Node) -> tuple[Any, tuple[Array, Array] | None]:
    """For a node that gives `x * scale + shift` with a constant: x, and the scale and the shift."""
    if (
        node.op_type not in ("Add", "Sub", "Mul", "Div")
        or node.domain not in ("", "ai.onnx")
        or node.attributes
    ):
        return None, None
    x, term = node.inputs[0], _constant(node.inputs[1])
    if term is None and node.op_type in ("Add", "Mul"):
        x, term = node.inputs[1], _constant(node.inputs[0])
    if term is None or (node.op_type == "Div" and not term.all()):
        return None, None
    if node.op_type in ("Add", "Sub"):
        return x, (np.ones_like(term), term if node.op_type == "Add" else -term)
    return x, (term if node.op_type == "Mul" else 1 / term, np.zeros_like(term))


def _scalars(terms: tuple[Array, Array] | None) -> tuple[float, float] | None:
    """A constant of more dimensions could add some to the result."""
    return (terms[0].item(), terms[1].item()) if terms and terms[0].shape in ((), (1,)) else None


def _per_channel(term: Array, channels: int, rank: int) -> Array | None:
    shape = (1,) * (rank - term.ndim) + term.shape
    fits = len(shape) == rank and shape[1] == term.size and term.size in (1, channels)
    return np.broadcast_to(term.ravel(), channels) if fits else None


def _bounds(clip: ir.Node) -> tuple[float | None, ...]:
    if len(clip.inputs) == 1:  # Before opset 11.
        return clip.attributes.get_float("min"), clip.attributes.get_float("max")
    return tuple(None if (bound := _constant(each)) is None else bound.item() for each in clip.inputs[1:])


def _chain_before(conv: ir.Node) -> tuple[Any, float, float, list[ir.Node]]:
    """Its input as `x * scale + shift`, and the nodes that make it so, the nearest first."""
    x, scale, shift, chain = conv.inputs[0], 1.0, 0.0, []
    while (node := _maker(x)) and (terms := _scalars(_affine(node)[1])):
        if abs(shift + scale * terms[1]) > _LARGEST_SHIFT:
            break
        x, scale, shift = _affine(node)[0], scale * terms[0], shift + scale * terms[1]
        chain.append(node)
    return x, scale, shift, chain


def _is_gelu(value: ir.Value) -> bool:
    """Whether this is a GELU, whose factor of a half must stay for ONNX Runtime to fuse its ops."""
    makers = [_maker(value)]
    for _ in range(2):
        makers = [_maker(each) for node in filter(None, makers) for each in node.inputs]
    return any(node.op_type in ("Erf", "Tanh") for node in filter(None, makers))


def _feed(conv: ir.Node, x: ir.Value, instead_of: list[ir.Node]) -> None:
    conv.replace_input_with(0, x)
    for node in instead_of:
        _remove_if_unused(node)


def _parameters(conv: ir.Node) -> tuple[Array, Array] | None:
    if conv.op_type != "Conv" or (weights := _constant(conv.inputs[1])) is None:
        return None
    has_bias = len(conv.inputs) > 2 and conv.inputs[2] is not None
    bias = _constant(conv.inputs[2]) if has_bias else np.zeros(len(weights))
    return None if bias is None else (weights, bias)


def _set_parameters(conv: ir.Node, weights: Array, bias: Array) -> None:
    """As new constants, since another node may share the old ones."""
    conv.resize_inputs(3)
    for at, array in enumerate((weights, bias), 1):
        conv.prepend(constant := ir.node("Constant", [], {"value": ir.tensor(array.astype(np.float32))}))
        conv.replace_input_with(at, constant.outputs[0])


def _maker(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value is not None else None


def _only_reader(node: ir.Node) -> ir.Node | None:
    """The one node that reads this node's result, or None if anything else needs that result."""
    result = node.outputs[0]
    readers = [use.node for use in result.uses()]
    is_alone = len(readers) == 1 and readers[0].graph is node.graph and not result.is_graph_output()
    return readers[0] if is_alone else None


def _replace(old: ir.Node, *new: ir.Node) -> None:
    old.prepend(new)
    _bypass(old, new[-1].outputs[0])


def _bypass(node: ir.Node, value: ir.Value) -> None:
    """`value` takes the place and the name of the node's result."""
    result = node.outputs[0]
    value.name, value.type, value.shape = result.name, result.type, result.shape
    result.replace_all_uses_with(value, replace_graph_outputs=True)
    _remove_if_unused(node)


def _remove_if_unused(node: ir.Node) -> None:
    if node.graph is not None and not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
        node.graph.remove(node, safe=True)
