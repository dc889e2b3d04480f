"""A program's inputs, read from its graph: before the first run, Paddle's handles know nothing."""

from dataclasses import dataclass

import numpy as np

from oarlock.backends.paddle.graph import SPARSE_TENSOR, Graph, Op, walk
from oarlock.errors import LoadError
from oarlock.spec.description import InputSpec, Shape, SparseSource
from oarlock.spec.tensors import Array, Coo

# Ops whose result holds every element of their first operand, unchanged. Joins keep those of all operands.
_REARRANGING = {"assign", "cast", "expand", "flatten", "reshape", "squeeze", "tile", "transpose", "unsqueeze"}
_JOINING = {"combine", "concat", "stack"}
# What a predictor's handles can copy in and out.
_PASSABLE = {"bool", "float16", "float32", "float64", "int8", "int32", "int64", "uint8"}


@dataclass(frozen=True, slots=True)
class SparseInput:
    """Two of the program's inputs that it turns into a sparse tensor and uses for nothing else."""

    name: str
    """The values input's."""
    indices: str
    transposed: bool
    dims: int
    shape: Shape
    """As exported, the batch size included."""
    tensor: str
    """The sparse value that they become."""
    dtypes: tuple[str, ...]
    """Of the values input, and after each cast on the way there."""

    def cast(self, values: Array) -> Array:
        for dtype in self.dtypes:
            values = values.astype(dtype, copy=False)
        return values

    def zeros_at(self, indices: Array) -> Coo:
        return Coo(
            indices, np.zeros((indices.shape[1], *self.shape[self.dims :]), self.dtypes[0]), self.shape
        )

    def spec(self, graph: Graph, max_samples: int, max_points: int | None) -> InputSpec:
        dtype, indices_dtype = (graph.values[graph.inputs[name]].dtype for name in (self.name, self.indices))
        source = SparseSource(
            self.indices, indices_dtype, self.transposed, self.dims, max_samples, max_points
        )
        return InputSpec(self.name, dtype, (-1, *self.shape[1:]), sparse=source)

    def raw_tensors(self, graph: Graph, coo: Coo) -> dict[str, Array]:
        values, indices = graph.inputs[self.name], graph.inputs[self.indices]
        laid_out = coo.indices.T if self.transposed else coo.indices
        return {values: coo.values, indices: laid_out.astype(graph.values[indices].dtype)}


def check_servable(graph: Graph) -> None:
    for op in walk(graph.ops):
        if op.kind == SPARSE_TENSOR and min(op.attrs["shape"], default=0) < 1:
            raise LoadError(
                f"The program builds a sparse tensor of shape {op.attrs['shape']}, which Paddle cannot run; "
                "export it with a fixed shape. A batch size of 1 still batches on the CPU."
            )
    for role, names in (("input", graph.inputs), ("output", graph.outputs)):
        for name, value in names.items():
            if graph.values[value].sparse:
                raise LoadError(
                    f"The {role} {name!r} is a sparse tensor, which Paddle cannot pass in or out; export the "
                    "model with its indices and values, or to_dense(), in its place."
                )
            if (dtype := graph.values[value].dtype) not in _PASSABLE:
                raise LoadError(f"The {role} {name!r} has the type {dtype}, which cannot be served.")


def dense_spec(graph: Graph, name: str) -> InputSpec:
    value = graph.inputs[name]
    # Paddle raises on an id past the table, but answers a negative one with garbage.
    rows = min(_table_sizes(graph, value), default=None)
    bounds = None if rows is None else (0, rows - 1)
    return InputSpec(name, graph.values[value].dtype, graph.values[value].shape, range=bounds)


def _table_sizes(graph: Graph, value: str) -> list[int]:
    """The sizes of the embedding tables in which every element of `value` is looked up."""
    sizes = []
    for op in graph.consumers[value]:
        first = op.inputs[0] == value
        if op.kind == "embedding" and first:
            sizes += [rows for rows in graph.shape(op.inputs[1])[:1] if rows > 0]
        keeps = op.kind in _JOINING or (op.kind in _REARRANGING and first)
        if keeps and graph.values[op.outputs[0]].dtype != "bool":
            sizes += _table_sizes(graph, op.outputs[0])
    return sizes


def is_rearranged_input(graph: Graph, value: str) -> bool:
    """Whether its elements are all inputs' own, unchanged."""
    if (op := graph.producers.get(value)) is None or value in graph.inputs.values():
        return value in graph.inputs.values()
    sources = (
        op.inputs[:1] if op.kind in _REARRANGING else [v for v in op.inputs if graph.constant(v) is None]
    )
    keeps = op.kind in _REARRANGING | _JOINING and graph.values[value].dtype != "bool"
    return keeps and all(is_rearranged_input(graph, each) for each in sources)


def find_sparse_inputs(graph: Graph) -> list[SparseInput]:
    return [found for op in graph.ops if op.kind == SPARSE_TENSOR and (found := _sparse_input(graph, op))]


def _sparse_input(graph: Graph, op: Op) -> SparseInput | None:
    names = {value: name for name, value in graph.inputs.items()}
    values, indices = (_sole_path(graph, operand) for operand in op.inputs)
    shape = tuple(op.attrs["shape"])
    if not (values and indices and values[-1] in names and indices[-1] in names):
        return None
    if _is_transposed(graph, values) is not False or (transposed := _is_transposed(graph, indices)) is None:
        return None
    dims = len(shape) - len(graph.shape(values[0])) + 1
    if not 0 < dims <= len(shape) or not all(
        _holds(graph.values[v].dtype, max(shape[:dims])) for v in indices
    ):
        return None
    if -1 not in graph.shape(values[-1])[:1]:  # The export fixed nnz, which merging duplicates would change.
        return None
    dtypes = tuple(graph.values[value].dtype for value in reversed(values))
    return SparseInput(names[values[-1]], names[indices[-1]], transposed, dims, shape, op.outputs[0], dtypes)


def _sole_path(graph: Graph, value: str) -> list[str]:
    """The values from this one back through casts and transposes, or none if one has another use.

    Any other use would see entries that have been sorted and merged.
    """
    if not graph.sole_reader(value):
        return []
    op = graph.producers.get(value)
    if not op or op.kind not in ("assign", "cast", "transpose"):
        return [value]
    earlier = _sole_path(graph, op.inputs[0])
    return earlier and [value, *earlier]


def _is_transposed(graph: Graph, path: list[str]) -> bool | None:
    """None if the path permutes more than a matrix."""
    orders = [graph.producers[value].attrs.get("perm", []) for value in path[:-1]]
    if any(len(order) > 2 for order in orders):
        return None
    return sum([axis % 2 for axis in order] == [1, 0] for order in orders) % 2 == 1


def _holds(dtype: str, size: int) -> bool:
    """Whether every index below `size` is exact in the dtype."""
    if dtype.startswith("float"):
        return bool(size <= 2 ** (np.finfo(dtype).nmant + 1))
    return "int" in dtype and size - 1 <= np.iinfo(dtype).max
