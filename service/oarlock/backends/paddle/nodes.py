"""A dense Paddle program as the nodes that the graph guard knows."""

from collections.abc import Sequence
from typing import Any

from oarlock.backends.axes.nodes import Body, Net, Node, Ref, constant
from oarlock.backends.paddle.graph import Graph, Op, walk
from oarlock.backends.paddle.translation import translate


def read_net(graph: Graph) -> Net:
    declared = {value: each.shape for value, each in graph.values.items()}
    weights = [constant(value, declared[value]) for value in graph.parameters.values()]
    inputs = {value: declared[value] for value in graph.inputs.values()}
    nodes = [*weights, *_Translator(graph).nodes(graph.ops)]
    return Net(nodes, inputs, list(graph.outputs.values()), declared, {v: n for n, v in graph.inputs.items()})


class _Translator:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # A `.json` program passes a list of tensors as one value, which other ops pack and unpack.
        ops = list(walk(graph.ops))
        self._lists = {op.outputs[0]: op.inputs for op in ops if op.kind == "combine"}
        self._lists |= {op.inputs[0]: op.outputs for op in ops if self._unpacks(op)}

    def _unpacks(self, op: Op) -> bool:
        return op.kind == "split" and self._graph.values[op.inputs[0]].shape is None

    def _members(self, values: Sequence[str]) -> tuple[str, ...]:
        given = (value for value in values if self._graph.values[value].dtype != "none")
        return tuple(member for value in given for member in self._lists.get(value, [value]))

    def nodes(self, ops: Sequence[Op]) -> list[Node]:
        return [self._node(op) for op in ops if op.kind not in ("combine", "yield") and not self._unpacks(op)]

    def _node(self, op: Op) -> Node:
        label = getattr(op.source, "type", op.kind)
        if op.blocks:
            return _legacy_control(op, label, self.nodes(op.body)) if op.slots else self._control(op)

        def given(position: int, *names: str) -> Any:
            """An operand of a `.json` op, or a legacy op's operand or attribute of one of these names."""
            named = [op.slots.get(name, ()) for name in names]
            operands = next(filter(None, named), ()) if op.slots else op.inputs[position : position + 1]
            if members := self._members(operands):
                return Ref(members)
            return next((op.attrs[name] for name in names if name in op.attrs), None)

        kind, operands, args = translate(op, given)
        outputs = [member for value in op.outputs for member in self._lists.get(value, [value])]
        return Node(kind, label, self._members(operands), outputs, args)

    def _control(self, op: Op) -> Node:
        bodies = []
        for block in filter(lambda block: block.ops, op.blocks):
            results = block.ops[-1].inputs[op.kind == "while" :]
            given = dict(zip(block.parameters, op.inputs[1:], strict=False))
            carried = dict(zip(block.parameters, results, strict=False))
            bodies.append(Body(self.nodes(block.ops), given, results, carried))
        kind = "branch" if op.kind == "if" else "loop"
        return Node(kind, op.kind, op.inputs, op.outputs, {"condition": Ref(op.inputs[:1])}, bodies)


def _legacy_control(op: Op, label: str, nodes: list[Node]) -> Node:
    """The block shares its variables with the program around it, and each write is a value of its own."""

    def variable(value: str) -> str:
        return value.rpartition("#")[0]

    written = {variable(value): value for inner in op.body for value in inner.outputs}
    results = [written.get(variable(value), "") for value in op.outputs]
    rewritten = [value for value in op.inputs if op.kind == "while" and variable(value) in written]
    carried = {value: written[variable(value)] for value in rewritten}
    body = Body(nodes, {value: value for value in carried}, results, carried)
    condition = Ref(op.slots.get("Cond") or op.slots.get("Condition") or ("",))
    return Node("loop", label, op.inputs, op.outputs, {"condition": condition}, [body])
