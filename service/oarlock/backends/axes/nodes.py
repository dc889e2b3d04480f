"""A model's graph, in terms that no runtime owns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from oarlock.spec.description import Shape


@dataclass(frozen=True, slots=True)
class Ref:
    """An argument, such as a list of axes, that the graph holds in these tensors."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Body:
    """A branch, a loop's body or a function."""

    nodes: Sequence["Node"]
    given: Mapping[str, str]
    """For each of its parameters, the outer value that it starts as."""
    results: Sequence[str]
    """What becomes each output of the node."""
    carried: Mapping[str, str] = field(default_factory=dict)
    """For a loop's parameter, the inner value that it is in the next turn."""


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    kind: str
    """The name of its rule, or `unknown`."""
    label: str
    """The op as the model's file calls it."""
    inputs: Sequence[str]
    outputs: Sequence[str]
    args: Mapping[str, Any] = field(default_factory=dict)
    bodies: Sequence[Body] = ()

    @property
    def operands(self) -> list[str]:
        refs = (name for arg in self.args.values() if isinstance(arg, Ref) for name in arg.names)
        return [*self.inputs, *refs]


@dataclass(frozen=True, slots=True)
class Net:
    nodes: Sequence[Node]
    inputs: Mapping[str, Shape | None]
    outputs: Sequence[str]
    declared: Mapping[str, Shape | None] = field(default_factory=dict)
    """The shapes of inner values, where the format's can be trusted."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What requests call each input, where that is not the value's own name."""


def constant(name: str, shape: Shape | None, elements: Sequence[Any] | None = None) -> Node:
    return Node("constant", "a constant", (), (name,), {"shape": shape, "elements": elements})


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for body in node.bodies:
            yield from walk(body.nodes)


def needed(nodes: Sequence[Node], wanted: Iterable[str]) -> list[Node]:
    """Without the nodes that lead to none of the `wanted` values."""
    missing, kept = set(wanted), []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs):
            kept.append(node)
            for inner in walk([node]):
                missing.update(inner.operands, *(body.results for body in inner.bodies))
    return kept[::-1]
