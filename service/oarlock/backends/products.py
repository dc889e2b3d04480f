"""Wide features that stay sparse: SciPy computes the first matrix product, and the runtime the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oarlock.backends.base import Backend, LoadSpec
from oarlock.errors import InvalidInput, OarlockError
from oarlock.spec.comparing import Tolerance, compare
from oarlock.spec.description import Description, InputSpec
from oarlock.spec.samples import plain_inputs
from oarlock.spec.tensors import Array, Coo, Outputs, Tensor, Tensors

_SAMPLE_ROWS, _SAMPLE_ENTRIES = 3, (30, 3, 100)
_TOLERANCE = 1e-3  # Of an output's largest element. A softmax magnifies the rounding of long sums.


class NeedsDense(Exception):
    """The graph has another use for a wide input than matrix products."""


@dataclass(frozen=True, slots=True)
class Product:
    input: str
    result: str
    """What the rest of the graph calls it."""
    weights: Array
    """`[the input's columns, the result's columns]`."""
    bias: Array | None = None
    relu: bool = False
    takes_infinity: bool = True
    """Whether the rest of the graph treats an infinite result as the whole graph does."""

    def of(self, rows: Tensor) -> Array:
        result: Array = _matrix(rows, self.weights.dtype) @ self.weights
        if self.bias is not None:
            result += self.bias
        if not self.takes_infinity and np.isinf(result).any():
            raise InvalidInput("A sparse row holds infinity, or values so large that its score overflows.")
        return np.maximum(result, 0) if self.relu else result


Rest = Callable[[dict[str, Tensor]], Outputs]
"""Runs the graph on the products, which come in place of the wide inputs."""
Split = Callable[[Sequence[InputSpec]], tuple[list[Product], Rest] | None]
"""Takes the wide inputs. Gives the products of those that the graph uses for nothing else, if any."""


def keeping_rows_sparse(whole: Backend, spec: LoadSpec, split: Split) -> Backend:
    description = whole.describe()
    wide = [each for each in description.inputs if each.is_wide]
    if not wide or spec.manifest.precision != "fp32" or spec.manifest.gpu.tensorrt:
        return whole
    try:
        found = split(wide)
    except OarlockError as error:
        return _Products(whole, [], None, f"the rest of the graph does not load alone: {error}")
    if found is None:
        return whole
    candidate = _Products(whole, *found)
    fault = _why_distrusted(candidate, whole)
    return _Products(whole, [], None, fault) if fault else candidate


class _Products:
    def __init__(
        self, whole: Backend, products: list[Product], rest: Rest | None, fault: str | None = None
    ) -> None:
        self._whole, self._rest, self._fault = whole, rest, fault
        # In any other layout, SciPy would copy the weights for each run.
        self._products = [replace(each, weights=np.ascontiguousarray(each.weights)) for each in products]
        self.widths = dict.fromkeys((product.input for product in products), 0)
        for product in products:
            self.widths[product.input] += product.weights.shape[1]

    def describe(self) -> Description:
        own = self._whole.describe()
        if self._fault:
            note = f"Sparse rows are made dense, because {self._fault.rstrip('.')}."
            return replace(own, notes=(*own.notes, note))
        note = (
            "Sparse rows stay sparse: the first matrix product is computed from their non-zeros, "
            "which agreed with the whole model on a sample."
        )
        return replace(
            own,
            inputs=tuple(replace(each, product_width=self.widths.get(each.name, 0)) for each in own.inputs),
            notes=(*own.notes, note),
            details=own.details | {"sparse_product": True},
        )

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        if self._rest is None or not any(isinstance(inputs[name], Coo) for name in self.widths):
            return self._whole.run(inputs, beside)
        others = {name: tensor for name, tensor in inputs.items() if name not in self.widths}
        return self._rest(others | {each.result: each.of(inputs[each.input]) for each in self._products})


def _matrix(rows: Tensor, dtype: np.dtype[np.generic]) -> Array:
    if not isinstance(rows, Coo):
        return rows.astype(dtype, copy=False)
    from scipy.sparse import csr_array

    starts = np.searchsorted(rows.indices[0], np.arange(rows.shape[0] + 1))
    matrix: Array = csr_array((rows.values.astype(dtype, copy=False), rows.indices[1], starts), rows.shape)
    return matrix


def _why_distrusted(candidate: _Products, whole: Backend) -> str | None:
    specs = whole.describe().inputs
    sparse = {spec.name: _sample(spec) for spec in specs if spec.name in candidate.widths}
    others = plain_inputs([spec for spec in specs if spec.name not in sparse], _SAMPLE_ROWS)
    try:
        expected = whole.run(others | {name: rows.to_dense() for name, rows in sparse.items()})
        actual = candidate.run({**others, **sparse})
    except Exception as error:
        return f"a sparse product could not be compared with the whole model: {error}"
    differing = _first_difference(actual, expected)
    return differing and f"a sparse product gave another {differing!r} than the whole model"


def _sample(spec: InputSpec) -> Coo:
    assert spec.shape is not None
    rng, shape = (
        np.random.default_rng(0),
        (_SAMPLE_ROWS if spec.shape[0] == -1 else spec.shape[0], spec.shape[1]),
    )
    rows = np.concatenate([np.full(count, row % shape[0]) for row, count in enumerate(_SAMPLE_ENTRIES)])
    cells = np.unique(rows * shape[1] + rng.integers(shape[1], size=len(rows)))
    values = rng.uniform(0.1, 1, len(cells)) if "float" in spec.dtype else rng.integers(1, 4, len(cells))
    return Coo(np.array(np.divmod(cells, shape[1])), values.astype(spec.dtype), shape)


def _first_difference(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> str | None:
    for name, theirs in expected.items():
        ours = actual[name]
        if ours.dtype != theirs.dtype or not compare(ours, theirs, Tolerance(of_largest=_TOLERANCE)).agrees:
            return name
    return None
