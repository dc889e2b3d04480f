"""Which of the graph guard's rules each Paddle op follows, and with what arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.paddle.graph import Op

# For each rule, how many of an op's operands it reads (None is all), and the ops. A `.json` program declares
# every shape, so an op that merely keeps its first dimension need not be listed.
_PLAIN: dict[tuple[str, int | None], str] = {
    ("copy", 1): "assign cast share_data",
    ("pointwise", 1): "abs ceil cos elu erf exp floor gelu hardsigmoid hardswish hardtanh leaky_relu log "
    "logical_not mish pow prelu reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin softplus sqrt "
    "square swish tanh dequantize_linear quantize_linear",
    ("pointwise", None): "add add_n clip divide elementwise_floordiv elementwise_mod elementwise_pow equal "
    "floor_divide greater_equal greater_than less_equal less_than logical_and logical_or maximum minimum "
    "multiply not_equal remainder scale subtract where",
    ("rowwise", None): "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose grid_sample group_norm "
    "instance_norm pad3d pixel_shuffle pool2d pool3d",
    ("whole", 1): "allclose bincount equal_all fake_quantize_abs_max fake_quantize_dequantize_abs_max "
    "histogram mean_all squared_l2_norm unique unique_consecutive",
    ("random", 1): "bernoulli gaussian gaussian_random gumbel_softmax multinomial poisson randint randperm "
    "truncated_gaussian_random uniform uniform_random",
    ("resize", 1): "bicubic_interp bilinear_interp linear_interp nearest_interp trilinear_interp",
    ("shape", 1): "shape shape64",
    ("size", 1): "numel size",
    ("like", 1): "fill_any_like fill_zeros_like full_like",
    ("one_hot", 1): "one_hot",
    ("compress", 2): "masked_select",
    ("box_list", None): "matrix_nms multiclass_nms3",
}
_KINDS = {op: kind for kind, ops in _PLAIN.items() for op in ops.split()}
_REDUCTIONS = (
    "all amax amin any argmax argmin frobenius_norm kthvalue logsumexp max mean median min mode nanmedian "
    "nansum p_norm prod reduce_all reduce_any reduce_prod std sum var"
)
_COMPARISONS = {"greater_equal", "greater_than", "less_equal", "less_than", "not_equal"}

Translation = tuple[str, Sequence[str], dict[str, Any]]


def translate(op: Op, given: Callable[..., Any]) -> Translation:
    """`given(position, *names)` finds an argument, wherever the format keeps it."""
    attrs, first = op.attrs, op.inputs[:1]

    def operands(*names: str) -> list[str]:
        """The leading operands, which a legacy program knows by these names."""
        named = [value for name in names for value in op.slots.get(name, ())]
        return named or list(op.inputs[: len(names)])

    def axis(position: int = 1) -> Any:
        """None where the op works on the flattened tensor."""
        flattened = attrs.get("flatten") or attrs.get("asvector")
        return None if flattened else attrs["axis"] if not op.slots and "axis" in attrs else along(position)

    def along(position: int) -> Any:
        return given(position, "AxisTensor", "AxesTensor", "AxesTensorList", "Axis", "axes", "axis", "Dim")

    shape = ("Shape", "ShapeTensor", "ShapeTensorList", "expand_shapes_tensor", "shape")
    match op.kind:
        case "where":
            return "pointwise", operands("Condition", "X", "Y"), {"does": "where"}
        case name if _KINDS.get(name) == ("pointwise", None):
            does = "compare" if name in _COMPARISONS else name
            return "pointwise", op.inputs, {"does": does, "align": attrs.get("axis", -1)}
        case name if name in _KINDS:
            return _KINDS[name][0], op.inputs[: _KINDS[name][1]], {}
        case "full" | "full_with_tensor":
            value = given(0, "ValueTensor", "value") if op.inputs else attrs.get("value")
            if isinstance(value, float) and value.is_integer():
                value = int(value)  # Paddle writes sizes and axes as floats.
            return "fill", (), {"shape": given(1, *shape), "value": value}
        case "full_int_array":
            return "constant", (), {"shape": (len(attrs["value"]),), "elements": attrs["value"]}
        case "arange" | "range":
            return (
                "range",
                (),
                {name.lower(): given(at, name) for at, name in enumerate(("Start", "End", "Step"))},
            )
        case "reshape" | "expand":
            return op.kind, first, {"shape": given(1, *shape)}
        case "expand_as":
            return "pointwise", op.inputs, {}
        case "flatten":
            return "flatten", first, {"axes": [attrs.get("start_axis"), attrs.get("stop_axis")]}
        case "transpose":
            return "transpose", first, {"order": attrs["perm"]}
        case "squeeze" | "unsqueeze":
            return op.kind, first, {"axes": along(1), "in_turn": True}
        case "tile":
            return "tile", first, {"repeats": given(1, "RepeatTimes", "repeat_times_tensor", "repeat_times")}
        case "concat" | "stack":
            return op.kind, operands("X"), {"axes": axis()}
        case "split":
            return "split", first, {"axes": axis(2), "sizes": given(1, "SectionsTensorList", "sections")}
        case "split_with_num" | "unbind" | "unstack":
            return "split", first, {"axes": axis(), "drop": op.kind != "split_with_num"}
        case "pad":
            return "pad", first, {"pads": attrs.get("paddings"), "paired": True}
        case "nonzero" | "where_index":
            return "listing", first, {"axis": 0}
        case "slice" | "strided_slice":
            args = {"axes": attrs["axes"], "drop": attrs.get("decrease_axis")}
            for position, (key, name) in enumerate(
                {"starts": "Starts", "ends": "Ends", "steps": "Strides"}.items(), 1
            ):
                args[key] = given(position, f"{name}Tensor", f"{name}TensorList", name.lower())
            return "slice", first, args
        case "embedding":
            return "gather", operands("Ids", "W")[::-1], {"axes": 0}
        case "gather" | "index_select":
            return "gather", operands("X", "Index"), {"axes": axis(2) or 0, "flat_indices": True}
        case "take_along_axis" | "index_sample":
            return "gather_elements", op.inputs[:2], {"axes": attrs.get("axis", attrs.get("Axis", 1))}
        case "gather_nd":
            return "gather_nd", operands("X", "Index"), {}
        case "scatter" | "scatter_nd_add" | "put_along_axis":
            axes = None if op.kind == "scatter_nd_add" else attrs.get("axis", attrs.get("Axis", 0))
            return "scatter", op.inputs[:3], {"axes": axes}
        case "dropout":
            return "random", first, {"when": not attrs.get("is_test", True)}
        case name if name in _REDUCTIONS.split():
            return (
                "reduce",
                first,
                {"axes": axis(), "keep": attrs.get("keepdim"), "multiplies": "prod" in name},
            )
        case "softmax" | "log_softmax" | "norm" | "cumprod" | "cummax" | "cummin" | "logcumsumexp":
            return "along", first, {"axes": attrs.get("axis", attrs.get("dim"))}
        case "cumsum":
            return "along", first, {"axes": axis(), "causal": not attrs.get("reverse")}
        case "argsort" | "topk" | "top_k":
            return (
                "along",
                first,
                {"axes": attrs.get("axis", -1), "does": "sorts", "shortens": "top" in op.kind},
            )
        case "flip" | "roll":
            return "along", first, {"axes": attrs.get("axis"), "does": "reorders"}
        case "layer_norm":
            return "along", first, {"axes": attrs.get("begin_norm_axis"), "onward": True}
        case "batch_norm":
            return "pointwise", first, {}  # One that uses batch statistics is never batched.
        case "conv2d" | "conv3d" | "depthwise_conv2d":
            weights = None if attrs.get("data_format", "").endswith("C") else 1
            return (
                "rowwise",
                operands("Input", "Filter"),
                {"weights": weights, "groups": attrs.get("groups", 1)},
            )
        case "matmul" | "bmm" | "linear_v2":
            left = attrs.get("transpose_x") or attrs.get("transpose_X")
            right = attrs.get("transpose_y") or attrs.get("transpose_Y") or attrs.get("trans_y")
            return "matmul", op.inputs[:2], {"turn_left": left, "turn_right": right}
        case "einsum":
            return "einsum", op.inputs, {"equation": attrs["equation"]}
        case "rnn":
            return "recurrent", first, {"axes": (0, 1), "shapes": ("TR?",)}
    return "unknown", op.inputs, {}
