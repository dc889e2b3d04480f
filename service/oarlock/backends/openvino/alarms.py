"""One more output for a graph, which is true where OpenVINO has gone wrong in silence.

It answers an index that is out of range with zeros, divides integers by 0, and computes 64-bit integers as
32-bit integers or floats.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops

from oarlock.errors import LoadError

EXACT_INTEGERS = 1 << 24
"""Below this, a float32 holds every integer."""

_REARRANGING = {"Parameter", "Result", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Broadcast"}
_WITH_BODIES = {"If", "Loop", "TensorIterator"}
_MAY_WRAP = {"Power", "ReduceProd", "MatMul", "Einsum", "BitwiseLeftShift"}
_WIDE_INTEGERS = (openvino.Type.i32, openvino.Type.i64, openvino.Type.u32, openvino.Type.u64)


def add_alarm(model: Any) -> bool:
    """Whether the model needs one, which is then its last output. Raises `LoadError` where none would do."""
    alarms: list[Any] = []
    from_values: set[int] = set()  # The nodes that depend on the inputs' values, not only on their shapes.
    for node in model.get_ordered_ops():
        kind, given = node.get_type_name(), node.input_values()
        if kind in _WITH_BODIES:
            raise LoadError(f"The indices and integers within the graph's {kind} cannot be checked.")
        alarms += _bad_indices(kind, given)
        is_fed = any(value.get_node().get_instance_id() in from_values for value in given)
        if kind == "Parameter" or (is_fed and kind != "ShapeOf"):
            from_values.add(node.get_instance_id())
            alarms += _inexact_numbers(node, kind, given)
    if alarms:
        model.add_results([ops.result(reduce(ops.logical_or, map(_anywhere, alarms)))])
    return bool(alarms)


def _bad_indices(kind: str, given: list[Any]) -> Iterator[Any]:
    if not kind.startswith(("Gather", "Scatter")):
        return
    data, indices = given[:2]
    if indices.get_node().get_type_name() == "Constant" and data.get_partial_shape().is_static:
        return
    if kind != "Gather":  # With one thread, the others answer a bad index and the alarm stays silent.
        raise LoadError(f"The indices of the graph's {kind} cannot be checked.")
    sizes = ops.convert(ops.gather(ops.shape_of(data), given[2], 0), "f32")
    indices = ops.convert(indices, "f32")
    yield ops.greater_equal(indices, sizes)
    yield ops.less(indices, ops.negative(sizes))


def _inexact_numbers(node: Any, kind: str, given: list[Any]) -> Iterator[Any]:
    for output in node.outputs():
        if output.get_element_type() == openvino.Type.f64:
            raise LoadError("The graph computes in float64, which OpenVINO would narrow to float32.")
        if output.get_element_type() not in _WIDE_INTEGERS or kind in _REARRANGING:
            continue
        if kind in _MAY_WRAP:
            raise LoadError(f"The graph has a {kind} of integers, which OpenVINO would narrow to 32 bits.")
        if kind in ("Divide", "Mod", "FloorMod"):
            yield ops.equal(ops.convert(given[1], "f32"), np.float32(0))
        # A product or a sum that has wrapped round can look small, so it is worked out again in floats.
        if kind == "Multiply":
            yield _is_large(ops.multiply(*(ops.convert(value, "f32") for value in given)))
        elif kind in ("ReduceSum", "CumSum"):
            yield _is_large(ops.reduce_sum(ops.abs(ops.convert(given[0], "f32")), given[1]))
        else:
            yield _is_large(ops.convert(given[0] if kind == "Convert" else output, "f32"))


def _is_large(floats: Any) -> Any:
    return ops.greater_equal(ops.abs(floats), np.float32(EXACT_INTEGERS))


def _anywhere(flags: Any) -> Any:
    return ops.reduce_logical_or(ops.reshape(flags, [-1], False), [0], True)
