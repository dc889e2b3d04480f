"""An ONNX model's description: its inputs and outputs as plain tensors, and what its graph shows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from oarlock.backends.axes.follow import analyse
from oarlock.backends.endings import last_op
from oarlock.backends.onnx.graph import OnnxFile, Operator
from oarlock.backends.onnx.nodes import read_net
from oarlock.errors import LoadError
from oarlock.spec.description import Description, InputSpec, OutputSpec, Shape
from oarlock.spec.tensors import DTYPES

Labels = list[int] | list[str]

_DTYPES = {f"tensor({name})": name for name in DTYPES} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}
_DYNAMIC_QUANTIZERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_STATIC_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul"}
_LABELS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def describe(session: Any, file: OnnxFile) -> tuple[Description, dict[str, Labels]]:
    """The description, and the outputs that come as a map for each row, with their keys in order."""
    required: list[InputSpec] = []
    optional: list[InputSpec] = []
    for arg in session.get_inputs():
        spec = InputSpec(*_typed(arg, "Input", file.graph.inputs))
        (optional if arg.type.startswith("optional(") else required).append(spec)
    for arg in session.get_overridable_initializers():
        if arg.type in _DTYPES:
            optional.append(InputSpec(*_typed(arg, "Input", file.graph.inputs)))
    outputs, maps = [], {}
    for arg in session.get_outputs():
        if arg.type.startswith("seq(map(") and (labels := _keys_of(arg.name, file)):
            maps[arg.name] = labels
            outputs.append(OutputSpec(arg.name, "float32", (-1, len(labels))))
        else:
            outputs.append(OutputSpec(*_typed(arg, "Output", dict(file.graph.outputs))))
    makers = {
        op.outputs[0]: (op.kind.lower(), op.inputs[0])
        for op in file.graph.operators
        if op.inputs and op.outputs
    }
    outputs = [replace(spec, last_op=last_op(spec.name, makers)) for spec in outputs]
    with_rows = [spec for spec in optional if (spec.shape or ())[:1] == (-1,)]
    found = {"classes": class_labels(file), "metadata": file.metadata}
    description = Description(
        device="cpu",
        inputs=tuple(required),
        optional_inputs=tuple(optional),
        outputs=tuple(outputs),
        graph=analyse(read_net(file, [*required, *with_rows])),
        details={"quantization": _quantization(file)} | {key: value for key, value in found.items() if value},
    )
    return description, maps


def _quantization(file: OnnxFile) -> str | None:
    kinds = {operator.kind for operator in file.operators}
    if kinds & _DYNAMIC_QUANTIZERS:
        return "dynamic"
    return "static" if kinds & _STATIC_QUANTIZERS else None


def class_labels(file: OnnxFile) -> Labels | None:
    """Those of the last classifier or ZipMap: in a stack of classifiers, the earlier ones only feed it."""
    operators = file.graph.operators
    # For other models than its linear ones and trees, skl2onnx looks the winner's place up in a constant.
    winners = {op.outputs[0] for op in operators if op.kind == "ArgMax"}
    tables = {
        op.inputs[0] for op in operators if op.kind == "ArrayFeatureExtractor" and op.inputs[1] in winners
    }
    listed = (each.labels() for each in file.graph.initializers() if each.name in tables)
    return next(filter(None, chain(map(_labels, reversed(operators)), listed)), None)


def _labels(operator: Operator) -> Labels | None:
    return next(filter(None, map(operator.get, _LABELS)), None)


def _keys_of(output: str, file: OnnxFile) -> Labels | None:
    for operator in reversed(file.graph.operators):
        if output in operator.outputs:
            if operator.kind != "Identity":
                return _labels(operator)
            output = operator.inputs[0]
    return None


def _typed(arg: Any, side: str, declared: Mapping[str, Shape | None]) -> tuple[str, str, Shape | None]:
    if side == "Input" and (inner := _DTYPES.get(arg.type.removeprefix("optional(")[:-1])):
        return arg.name, inner, declared[arg.name]
    if arg.type not in _DTYPES:
        raise LoadError(f"{side} {arg.name!r} has the type {arg.type}; only plain tensors are served.")
    shape = tuple(size if isinstance(size, int) and size >= 0 else -1 for size in arg.shape)
    return arg.name, _DTYPES[arg.type], shape if shape or declared.get(arg.name) is not None else None
