"""What a task asks of a model: a run, whose outputs the model's worker may first reduce."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from itertools import count
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

from oarlock.spec.tensors import Outputs, Tensors

Returned = TypeVar("Returned")
_numbers = count()


class Reduce(NamedTuple):
    """A function of a batch's outputs, its inputs and `arguments`. Runs with an equal one share batches.

    Each of its outputs has a row for each row of the batch, which must not depend on the other rows.
    """

    function: str
    arguments: tuple[Any, ...]
    """Plain values, since they travel as JSON."""

    @classmethod
    def of(cls, function: Callable[..., Outputs], *arguments: Any) -> "Reduce":
        return cls(f"{function.__module__}:{function.__qualname__}", arguments)

    def apply(self, outputs: Outputs, inputs: Tensors) -> Outputs:
        reduced: Outputs = resolve_name(self.function)(outputs, inputs, *self.arguments)
        return reduced


@dataclass(frozen=True, slots=True)
class Run:
    tensors: Tensors
    reduce: Reduce | None = None
    role: str | None = None
    """Which model it is for, in a task of several."""


@dataclass(frozen=True, eq=False)
class KeptFile:
    """A file that many calls read. A task worker is sent it once, and keeps it while the front does."""

    data: bytes
    name: str = field(default_factory=lambda: f"file {next(_numbers)}")


Runs = Generator[list[Run], list[Outputs], Returned]
"""It yields runs and gets their outputs, in order. A model's refusal or failure is raised at the `yield`."""
