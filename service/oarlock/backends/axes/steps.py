"""What is known of a value, and what a rule sees of one node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from oarlock.backends.axes.nodes import Node, Ref
from oarlock.backends.axes.sizes import ROWS, TOKENS, Dim, Dims, Size, holds

STATISTIC = "takes a statistic over"


class Lost(Exception):
    """A rule needs something that is not known."""


@dataclass(frozen=True, slots=True)
class Traced:
    shape: Dims | None = None
    """None where the trail is lost."""
    elements: tuple[Any, ...] | None = None
    """Of a small tensor that follows from constants and shapes: numbers, `Size`s, and None where unknown."""
    data: bool = False
    """It depends on the values in a request, and not only on their shapes."""
    positions: bool = False
    """It is made with the numbers of rows in the batch, as an index that stays within its own row is."""
    masked: bool = False
    """The attention mask has gone into it since tokens were last combined."""

    @property
    def dims(self) -> Dims:
        if self.shape is None:
            raise Lost
        return self.shape

    def has(self, name: str = ROWS) -> bool:
        return any(holds(dim, name) for dim in self.shape or ())


@dataclass(slots=True)
class Findings:
    across: dict[str, str] = field(default_factory=dict)
    """For `ROWS` and `TOKENS`, the first op that works across that axis, with what it does."""
    random: str | None = None
    unknown: str | None = None
    """The first op without a rule that the values of a batch go through."""
    sizes: dict[Dim, int] = field(default_factory=dict)
    """The sizes that weights demand of unknown dimensions."""


@dataclass(frozen=True, slots=True)
class Visit:
    node: Node
    values: Mapping[str, Traced]
    findings: Findings

    def __getitem__(self, position: int) -> Traced:
        return self.values.get(self.node.inputs[position], Traced())

    @property
    def inputs(self) -> list[Traced]:
        return [self[position] for position in range(len(self.node.inputs))]

    def arg(self, name: str, default: Any = None) -> Any:
        return self.node.args.get(name, default)

    def elements(self, name: str) -> list[Any] | None:
        """An argument as a list, which may hold unknowns. None if the node does not have it."""
        given = self.arg(name)
        if not isinstance(given, Ref):
            return None if given is None else list(given) if isinstance(given, list | tuple) else [given]
        found: list[Any] = []
        for part in (self.values.get(name, Traced()) for name in given.names):
            if part.elements is not None:
                found += part.elements
            elif len(part.dims) <= 1 and isinstance(length := (*part.dims, 1)[0], int):
                found += [None] * length
            else:
                raise Lost
        return found

    def integers(self, name: str) -> list[int]:
        found = self.elements(name) or []
        if any(each is None or isinstance(each, Size) for each in found):
            raise Lost
        return [int(each) for each in found]

    def axes(self, rank: int, name: str = "axes") -> list[int]:
        return [range(rank)[axis] for axis in self.integers(name)]

    def result(self, shape: Iterable[Dim] | None, elements: Sequence[Any] | None = None) -> Traced:
        """A value that takes after all the operands."""
        operands = [self.values[name] for name in self.node.operands if name in self.values]
        return Traced(
            None if shape is None else tuple(shape),
            None if elements is None else tuple(elements),
            data=any(each.data for each in operands),
            positions=any(each.positions for each in operands),
            masked=any(each.masked for each in operands),
        )

    def combined(self, shape: Iterable[Dim] | None) -> Traced:
        """The result of an op that sums its operands' elements in some way."""
        return replace(self.result(shape), masked=False)

    def report(self, name: str, does: str) -> None:
        self.findings.across.setdefault(name, f"{self.node.label} {does}")

    def works_across(self, dims: Iterable[Dim], does: str = STATISTIC, *, tokens: bool = True) -> None:
        """The op lets elements along these dimensions of its inputs affect each other."""
        if not any(each.data for each in self.inputs):
            return
        for dim in dims:
            if holds(dim):
                self.report(ROWS, f"{does} the batch")
            if tokens and holds(dim, TOKENS) and not any(each.masked for each in self.inputs):
                self.report(TOKENS, f"{does} the tokens without the mask")

    def demand(self, dim: Dim, size: Dim) -> None:
        if isinstance(dim, Size) and isinstance(size, int):
            self.findings.sizes.setdefault(dim, size)


Rule = Callable[[Visit], Traced | list[Traced]]
"""Gives the node's outputs. A single value stands for all of them."""
