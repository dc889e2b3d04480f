"""What the two file formats have in common."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from oarlock.backends.paddle.graph import Graph
from oarlock.spec.tensors import Array


@dataclass(frozen=True, slots=True)
class Cut:
    """A part of a program, as a program of its own."""

    content: bytes
    parameters: list[str]
    feeds: dict[str, str]
    """The cut's name for each value that it takes, as in `fetches`."""
    fetches: dict[str, str]


class Program(Protocol):
    suffix: str
    """Paddle tells the formats apart by the file's name."""
    graph: Graph

    def patched(self) -> bytes | None:
        """The program as the installed Paddle needs it, or None if the file will do."""

    def unknown_ops(self, path: str) -> set[str]:
        """The kinds of op in the program at `path` that the installed Paddle lacks."""

    def cut(self, given: Collection[str], wanted: Sequence[str]) -> Cut:
        """The part that computes `wanted` from `given` and the program's inputs.

        A sparse tensor cannot be fed, so a given one is rebuilt from its `sparse_parts`.
        """


def sparse_parts(value: str) -> tuple[str, str]:
    """What a cut calls the values and the indices of a given sparse tensor."""
    return f"{value}.values", f"{value}.indices"


def feed_sparse(graph: Graph, value: str, values: Array, indices: Array) -> dict[str, Array]:
    """What a cut takes in place of a given sparse tensor."""
    indices = indices.astype(graph.values[graph.producers[value].inputs[1]].dtype, copy=False)
    return dict(zip(sparse_parts(value), (values, indices), strict=True))
