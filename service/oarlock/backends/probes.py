"""The plainest valid inputs, for a run that asks a question about another input."""

from collections.abc import Iterable

import numpy as np

from oarlock.spec.description import InputSpec
from oarlock.spec.tensors import DTYPES, Ragged, Tensor, blank


def plain_inputs(specs: Iterable[InputSpec], rows: int) -> dict[str, Tensor]:
    """Floats are 1, which is safe as a divisor. Integers are 0, which is safe as an id or an offset."""
    inputs: dict[str, Tensor] = {}
    for spec in specs:
        declared = (-1, -1) if spec.shape is None else spec.shape
        shape = tuple(size if size != -1 else 1 if axis else rows for axis, size in enumerate(declared))
        dtype = DTYPES[spec.dtype]
        array = np.ones(shape, dtype) if dtype.kind == "f" else blank(shape, dtype)
        inputs[spec.name] = Ragged.of(array.repeat(2, axis=0), np.full(rows, 2)) if spec.ragged else array
    return inputs
