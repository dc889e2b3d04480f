"""What runs a program: Paddle alone, or Oarlock's sparse kernels with Paddle around them."""

from collections.abc import Mapping
from typing import Protocol

from oarlock.backends.paddle.inputs import SparseInput
from oarlock.backends.paddle.predictor import Predictor
from oarlock.spec.tensors import Array, Coo


class CannotRun(Exception):
    """An engine cannot run the program. The message ends a sentence that says so."""


class SparseEngine(Protocol):
    name: str
    predictors: list[Predictor]
    notes: list[str]
    max_points: int | None
    max_batch_points: int | None

    def max_samples(self, sparse: SparseInput) -> int: ...

    def run(self, dense: dict[str, Array], sparse: Mapping[SparseInput, Coo]) -> Mapping[str, Array]:
        """The outputs, under the graph's value ids as `dense` is. They may have rows for unused slots."""
