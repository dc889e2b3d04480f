"""The protobuf program of Paddle 1 and 2: `.pdmodel` or `__model__`."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle.base.proto.framework_pb2 import AttrType, ProgramDesc, VarType

from oarlock.backends.paddle.graph import (
    SPARSE_CONV,
    SPARSE_POOL,
    SPARSE_TENSOR,
    Block,
    Graph,
    Op,
    Value,
    walk,
)
from oarlock.backends.paddle.program import Cut, sparse_parts

_KINDS = {
    "arg_max": "argmax",
    "arg_min": "argmin",
    "elementwise_add": "add",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mul": "multiply",
    "elementwise_sub": "subtract",
    "expand_v2": "expand",
    "fill_constant": "full",
    "flatten_contiguous_range": "flatten",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "lookup_table": "embedding",
    "lookup_table_v2": "embedding",
    "matmul_v2": "matmul",
    "reduce_max": "max",
    "reduce_mean": "mean",
    "reduce_min": "min",
    "reduce_sum": "sum",
    "reshape2": "reshape",
    "sparse_add": "add_coo_coo_sp",
    "sparse_batch_norm": "batch_norm_sp",
    "sparse_conv3d": SPARSE_CONV,
    "sparse_indices": "indices_sp",
    "sparse_leaky_relu": "leaky_relu_coo_sp",
    "sparse_maxpool": SPARSE_POOL,
    "sparse_relu": "relu_coo_sp",
    "sparse_relu6": "relu6_coo_sp",
    "sparse_sparse_coo_tensor": SPARSE_TENSOR,
    "sparse_to_dense": "coo_to_dense_sp",
    "sparse_values": "values_coo_sp",
    "squeeze2": "squeeze",
    "transpose2": "transpose",
    "unsqueeze2": "unsqueeze",
}
_ATTRIBUTES = {"dim": "axis", "keep_dim": "keepdim", "keepdims": "keepdim", "trans_x": "transpose_x"}
_FIELDS = {"INT": "i", "LONG": "l", "FLOAT": "f", "STRING": "s", "BOOLEAN": "b", "FLOAT64": "float64"}
_LIST_FIELDS = {"INTS": "ints", "LONGS": "longs", "FLOATS": "floats"}
# A file lists operands alphabetically. These come first in a `.json` op.
_LEADING_SLOTS = ("x", "input", "ids", "values", "out", "output", "y", "mean", "variance", "scale")


class LegacyProgram:
    suffix = ".pdmodel"

    def __init__(self, path: Path) -> None:
        self._desc = ProgramDesc.FromString(path.read_bytes())
        self._variables = {var.name: var for block in self._desc.blocks for var in block.vars}
        self._values: dict[str, Value] = {}
        self._writes: Counter[str] = Counter()
        block = self._desc.blocks[0]
        unsaved = (VarType.FEED_MINIBATCH, VarType.FETCH_LIST, VarType.RAW)
        saved = [var.name for var in block.vars if var.persistable and var.type.type not in unsaved]
        parameters = {name: self._current(name) for name in saved}
        ops = [self._read_op(raw) for raw in block.ops]

        def by_column(kind: str) -> list[Op]:
            return sorted((op for op in ops if op.kind == kind), key=lambda op: op.attrs["col"])

        inputs = {_variable(op.outputs[0]): op.outputs[0] for op in by_column("feed")}
        outputs = {_variable(op.inputs[0]): op.inputs[0] for op in by_column("fetch")}
        inner = tuple(op for op in ops if op.kind not in ("feed", "fetch"))
        self.graph = Graph(inner, self._values, inputs, outputs, parameters)

    def _current(self, variable: str) -> str:
        """A variable may be written many times, and each write is a value of its own."""
        value = f"{variable}#{self._writes[variable]}"
        self._values[value] = _value(self._variables.get(variable))
        return value

    def _read_op(self, raw: Any) -> Op:
        inputs = [self._current(name) for name in _arguments(raw.inputs)]
        blocks = [self._desc.blocks[a.block_idx] for a in raw.attrs if a.type == AttrType.BLOCK]
        slots = {slot.parameter: tuple(map(self._current, slot.arguments)) for slot in raw.inputs}
        inner = tuple(Block(tuple(map(self._read_op, block.ops))) for block in blocks)
        written = _arguments(raw.outputs)
        self._writes.update(name for name in written if not self._is_parameter(name))
        outputs = [self._current(name) for name in written if not self._is_parameter(name)]
        kind, attrs = _KINDS.get(raw.type, raw.type.removesuffix("_v2")), _attributes(raw)
        if kind == "transpose":
            attrs["perm"] = attrs["axis"]
        elif kind == "scale" and len(inputs) == 1 and (attrs.get("scale"), attrs.get("bias")) == (1, 0):
            kind = "assign"  # Exporters put one before each output.
        elif kind == "add_coo_coo_sp" and not self._values[inputs[1]].sparse:
            kind = "add_coo_dense_sp"
        if attrs.get("reduce_all") or raw.type == "mean":
            attrs["axis"] = []
        return Op(kind, tuple(inputs), tuple(outputs), attrs, raw, inner, slots)

    def _is_parameter(self, name: str) -> bool:
        return name in self._variables and self._variables[name].persistable

    def patched(self) -> None:
        return None

    def unknown_ops(self, path: str) -> set[str]:
        known = set(paddle.base.core.get_all_op_names())
        return {op.source.type for op in walk(self.graph.ops)} - known

    def cut(self, given: Collection[str], wanted: Sequence[str]) -> Cut:
        graph = self.graph
        ops = graph.needed_for(wanted, given)
        read = {*wanted, *(value for op in walk(ops) for value in op.inputs)}
        desc = ProgramDesc()
        desc.CopyFrom(self._desc)
        block = desc.blocks[0]
        del block.ops[:]
        feeds, builders = {}, []
        for value in sorted(read & {*given, *graph.inputs.values()}):
            if not self._values[value].sparse:
                feeds[value] = _variable(value)
                continue
            builder = type(graph.producers[value].source)()
            builder.CopyFrom(graph.producers[value].source)
            slots = {slot.parameter: slot for slot in builder.inputs}
            for part, slot in zip(sparse_parts(value), (slots["values"], slots["indices"]), strict=True):
                block.vars.add().CopyFrom(self._variables[slot.arguments[0]])
                block.vars[-1].persistable = False
                feeds[part] = block.vars[-1].name = slot.arguments[0] = part
            builders.append(builder)
        fetches = {value: _variable(value) for value in wanted}
        for column, name in enumerate(feeds.values()):
            _add_edge(block, "feed", "feed", name, column)
        block.ops.extend([*builders, *(op.source for op in ops)])
        for column, name in enumerate(fetches.values()):
            _add_edge(block, "fetch", name, "fetch", column)
        return Cut(desc.SerializeToString(), list(graph.parameters), feeds, fetches)


def dtype_name(code: int) -> str:
    return str(VarType.Type.Name(code)).lower().replace("fp", "float").replace("bf", "bfloat")


def _variable(value: str) -> str:
    return value.rpartition("#")[0]


def _value(var: Any) -> Value:
    if var is None:
        return Value("none", None)
    sparse = var.type.type in (VarType.SPARSE_COO, VarType.SPARSE_CSR)
    if not sparse and var.type.type != VarType.DENSE_TENSOR:
        return Value(dtype_name(var.type.type), None)
    tensor = var.type.sparse_coo if sparse else var.type.dense_tensor.tensor
    return Value(
        dtype_name(tensor.data_type), tuple(tensor.dims), sparse, var.type.dense_tensor.legacy_lod_level
    )


def _arguments(slots: Any) -> list[str]:
    def position(slot: Any) -> int:
        name = slot.parameter.lower()
        return _LEADING_SLOTS.index(name) if name in _LEADING_SLOTS else len(_LEADING_SLOTS)

    return [name for slot in sorted(slots, key=position) for name in slot.arguments]


def _attributes(raw: Any) -> dict[str, Any]:
    attrs = {}
    for attribute in raw.attrs:
        name, kind = _ATTRIBUTES.get(attribute.name, attribute.name), AttrType.Name(attribute.type)
        if kind in _FIELDS:
            attrs[name] = getattr(attribute, _FIELDS[kind])
        elif kind in _LIST_FIELDS:
            attrs[name] = list(getattr(attribute, _LIST_FIELDS[kind]))
    return attrs


def _add_edge(block: Any, kind: str, source: str, target: str, column: int) -> None:
    op = block.ops.add(type=kind)
    op.inputs.add(parameter="X", arguments=[source])
    op.outputs.add(parameter="Out", arguments=[target])
    op.attrs.add(name="col", type=AttrType.INT, i=column)
