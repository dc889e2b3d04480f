"""Rewrites that leave ONNX Runtime fewer ops to run.

Exporters leave constant scales and shifts around convolutions, and spell HardSwish in four ops. Each is a
pass over the activations, and most also make the runtime leave its blocked layout and come back to it.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from oarlock.backends.onnx.editing import (
    Rule,
    bypass,
    constant_of,
    is_op,
    maker_of,
    only_reader,
    parameters_of,
    remove_if_unused,
    replace_node,
    set_parameters,
)
from oarlock.spec.tensors import Array

# A large shift, such as x - 101325, is not folded: made after the convolution, it would lose digits.
_LARGEST_SHIFT = 4


def _join_hard_swish(clip: ir.Node) -> bool:
    """x * clip(x + 3, 0, 6) / 6 becomes x * HardSigmoid(x), which every opset has."""
    if not is_op(clip, "Clip") or _bounds(clip) != (0, 6) or not (shift := maker_of(clip.inputs[0])):
        return False
    x, terms = _affine(shift)
    first = only_reader(clip)
    second = first and only_reader(first)
    if terms is None or _scalars(terms) != (1, 3) or first is None or second is None:
        return False
    product, sixth = (first, second) if x in first.inputs else (second, first)
    scale = _scalars(_affine(sixth)[1])
    if product.op_type != "Mul" or x not in product.inputs or not scale or not np.allclose(scale, (1 / 6, 0)):
        return False
    gate = ir.node("HardSigmoid", [x], {"alpha": 1 / 6, "beta": 0.5})
    replace_node(second, gate, ir.node("Mul", [x, gate.outputs[0]]))
    for node in (first, clip, shift):
        remove_if_unused(node)
    return True


def _fold_what_follows(conv: ir.Node) -> bool:
    """A scale or a shift of each channel after a convolution goes into its weights and bias."""
    if not (parameters := parameters_of(conv)):
        return False
    (weights, bias), folded = parameters, False
    while (node := only_reader(conv)) and (terms := _affine(node)[1]):
        scale, shift = (_per_channel(term, len(weights), weights.ndim) for term in terms)
        if scale is None or shift is None:
            break
        weights, bias = weights * scale.reshape(-1, *[1] * (weights.ndim - 1)), bias * scale + shift
        bypass(node, conv.outputs[0])
        folded = True
    if folded:
        set_parameters(conv, weights, bias)
    return folded


def _fold_what_precedes(conv: ir.Node) -> bool:
    """A scale before a convolution goes into its weights, and a shift too where nothing is padded."""
    if not (parameters := parameters_of(conv)):
        return False
    (weights, bias), (x, scale, shift, chain) = parameters, _chain_before(conv)
    pads = any(conv.attributes.get_ints("pads", ())) or "SAME" in conv.attributes.get_string("auto_pad", "")
    if not chain or (pads and shift) or _is_gelu(x):
        return False
    set_parameters(conv, weights * scale, bias + shift * weights.reshape(len(weights), -1).sum(axis=1))
    _feed(conv, x, chain)
    return True


def _keep_blocked_layout(conv: ir.Node) -> bool:
    """A shift before a padded convolution cannot be folded. As a depthwise one, it keeps the layout."""
    if not (parameters := parameters_of(conv)) or parameters[0].ndim != 4:
        return False
    x, scale, shift, chain = _chain_before(conv)
    if not chain or x.producer() is None or _is_gelu(x):
        return False
    channels = parameters[0].shape[1] * conv.attributes.get_int("group", 1)
    depthwise = ir.node("Conv", [x], {"group": channels, "kernel_shape": [1, 1]})
    conv.prepend(depthwise)
    set_parameters(depthwise, np.full((channels, 1, 1, 1), scale), np.full(channels, shift))
    _feed(conv, depthwise.outputs[0], chain)
    return True


FOLDS: dict[str, tuple[Rule, ...]] = {
    "HardSwish activations joined": (_join_hard_swish,),
    "scales and shifts folded into convolutions": (_fold_what_follows, _fold_what_precedes),
    "shifts made depthwise convolutions": (_keep_blocked_layout,),
}


def _affine(node: ir.Node) -> tuple[Any, tuple[Array, Array] | None]:
    """For a node that gives `x * scale + shift` with a constant: x, and the scale and the shift."""
    if not is_op(node, "Add", "Sub", "Mul", "Div") or node.attributes:
        return None, None
    x, term = node.inputs[0], constant_of(node.inputs[1])
    if term is None and node.op_type in ("Add", "Mul"):
        x, term = node.inputs[1], constant_of(node.inputs[0])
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
    return tuple(None if (bound := constant_of(each)) is None else bound.item() for each in clip.inputs[1:])


def _chain_before(conv: ir.Node) -> tuple[Any, float, float, list[ir.Node]]:
    """Its input as `x * scale + shift`, and the nodes that make it so, the nearest first."""
    x, scale, shift, chain = conv.inputs[0], 1.0, 0.0, []
    while (node := maker_of(x)) and (terms := _scalars(_affine(node)[1])):
        if abs(shift + scale * terms[1]) > _LARGEST_SHIFT:
            break
        x, scale, shift = _affine(node)[0], scale * terms[0], shift + scale * terms[1]
        chain.append(node)
    return x, scale, shift, chain


def _is_gelu(value: ir.Value) -> bool:
    """Whether this is a GELU, whose factor of a half must stay for ONNX Runtime to fuse its ops."""
    makers = [maker_of(value)]
    for _ in range(2):
        makers = [maker_of(each) for node in filter(None, makers) for each in node.inputs]
    return any(node.op_type in ("Erf", "Tanh") for node in filter(None, makers))


def _feed(conv: ir.Node, x: ir.Value, instead_of: list[ir.Node]) -> None:
    conv.replace_input_with(0, x)
    for node in instead_of:
        remove_if_unused(node)
