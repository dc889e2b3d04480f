"""A Paddle program as plain values, the same for `.json` and legacy files.

Ops and attributes go by their `.json` names, and every value is assigned once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from oarlock.spec.description import Shape

SPARSE_TENSOR = "sparse_coo_tensor_sp"
SPARSE_CONV = "conv3d_sp"  # 2-D convs too
SPARSE_POOL = "maxpool_sp"
TO_DENSE = "coo_to_dense_sp"


@dataclass(frozen=True, slots=True)
class Value:
    dtype: str
    """NumPy's name where it has one."""
    shape: Shape | None
    sparse: bool = False
    lod_level: int | None = None
    """How deeply its sequences nest. Only a legacy program says."""


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """One branch, or a loop's body."""

    ops: tuple["Op", ...]
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    kind: str
    inputs: tuple[str, ...]
    """Operands, then whatever `body` reads from outside."""
    outputs: tuple[str, ...]
    attrs: dict[str, Any]
    source: Any
    """The op as its file has it."""
    blocks: tuple[Block, ...] = ()
    slots: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """In a legacy program, the operands under the names that they have there."""

    @property
    def body(self) -> tuple["Op", ...]:
        """The ops inside a branch or a loop."""
        return tuple(op for block in self.blocks for op in block.ops)

    @property
    def uses_batch_statistics(self) -> bool:
        if self.kind not in ("batch_norm", "batch_norm_sp", "sync_batch_norm"):
            return False
        testing = self.attrs.get("is_test") and not self.attrs.get("trainable_statistics")
        return not (testing or self.attrs.get("use_global_stats"))


@dataclass(frozen=True, eq=False)
class Graph:
    ops: tuple[Op, ...]
    values: dict[str, Value]
    inputs: dict[str, str]
    """The value that each name stands for, as in `outputs` and `parameters`."""
    outputs: dict[str, str]
    parameters: dict[str, str]

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {value: op for op in self.ops for value in op.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Op]]:
        consumers = defaultdict(list)
        for op in self.ops:
            for value in op.inputs:
                consumers[value].append(op)
        return consumers

    @cached_property
    def has_sparse_ops(self) -> bool:
        return any(map(self.is_sparse, self.ops))

    @cached_property
    def uses_batch_statistics(self) -> bool:
        return any(op.uses_batch_statistics for op in walk(self.ops))

    @cached_property
    def has_channels_last_ops(self) -> bool:
        dense = [op for op in walk(self.ops) if not self.is_sparse(op)]
        layouts = {op.attrs.get(name) for op in dense for name in ("data_format", "data_layout")}
        return not layouts.isdisjoint({"NHWC", "NDHWC"})

    def is_read(self, value: str) -> bool:
        return bool(self.consumers[value]) or value in self.outputs.values()

    def sole_reader(self, value: str) -> Op | None:
        readers = self.consumers[value]
        return readers[0] if len(readers) == 1 and value not in self.outputs.values() else None

    def downstream_of(self, sources: Iterable[str]) -> set[str]:
        """These values, and all that depend on them."""
        reached = set(sources)
        for op in self.ops:
            if not reached.isdisjoint(op.inputs):
                reached.update(op.outputs)
        return reached

    def shape(self, value: str) -> Shape:
        """The declared shape, and () where there is none."""
        return self.values[value].shape or ()

    def is_sparse(self, op: Op) -> bool:
        own = (self.values[value].sparse for value in op.inputs + op.outputs)
        return any(own) or any(map(self.is_sparse, op.body))

    def constant(self, value: str) -> Any:
        """The number or list that a value is filled with, or None if it is computed."""
        op = self.producers.get(value)
        return op.attrs.get("value") if op and op.kind in ("full", "full_int_array") else None

    def needed_for(self, wanted: Iterable[str], given: Collection[str] = ()) -> list[Op]:
        """The ops that lead from the `given` values to the `wanted` ones, in program order."""
        missing, needed = set(wanted), []
        for op in reversed(self.ops):
            # An op that writes into a list may be needed although nothing reads its result.
            touched = op.outputs + op.inputs[:1] if op.kind.startswith("array_write") else op.outputs
            if any(value in missing and value not in given for value in touched):
                needed.append(op)
                missing.update(op.inputs)
        return needed[::-1]


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Each op, followed by those inside it."""
    for op in ops:
        yield op
        yield from walk(op.body)
