"""The whole program in Paddle, kept from the sparse input that would crash it or that it would get wrong."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from math import prod

from oarlock.backends.paddle.builders import indices_dtype, listed_tensor, shows_given_order
from oarlock.backends.paddle.cost import Cost, measure_cost, seconds
from oarlock.backends.paddle.engine import CannotRun
from oarlock.backends.paddle.graph import SPARSE_CONV, SPARSE_POOL, SPARSE_TENSOR, Graph, Op, walk
from oarlock.backends.paddle.inputs import SparseInput
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.paddle.program import feed_sparse
from oarlock.backends.paddle.trunk import Clouds, Trunk, surface
from oarlock.backends.sparse import SparseTensor
from oarlock.errors import InvalidInput, LoadError, OarlockError, TooLarge
from oarlock.spec.tensors import Array, Coo

# Below this share of the most points, no arrangement is worth the cost of counting its neighbours.
_SURELY_QUICK = 0.01


class PaddleEngine:
    name = "paddle"

    def __init__(self, model: PaddleModel) -> None:
        self._graph = graph = model.graph
        if graph.has_sparse_ops and (setting := model.options.onednn_required_by):
            raise LoadError(f"{setting} cannot be honoured: Paddle's sparse ops do not work beside oneDNN.")
        self.notes: list[str] = []
        self.max_points: int | None = None
        self.max_batch_points: int | None = None
        self._numbered_samples = _numbered_samples(graph, on_gpu=model.options.gpu is not None)
        self._checked = self._builders_to_check({sparse.tensor for sparse in model.sparse_inputs})
        if self._checked:
            operands = {value for op in self._checked for value in op.inputs} - {*graph.inputs.values()}
            self.predictors = [model.part((), sorted(operands))] if operands else []
            tensors = [op.outputs[0] for op in self._checked]
            self.predictors.append(model.part(tensors, list(graph.outputs.values())))
        else:
            self.predictors = [model.whole()]
        if model.options.gpu is None and any(op.kind in (SPARSE_CONV, SPARSE_POOL) for op in graph.ops):
            with suppress(CannotRun, OarlockError, ValueError):  # Then the cost cannot be foreseen.
                self._set_limits(model, measure_cost(graph, Trunk(model)))

    def _builders_to_check(self, built: set[str]) -> list[Op]:
        """Where the graph computes indices, the program is cut so that they can be checked."""
        graph = self._graph
        after_sparse = graph.downstream_of(value for value, info in graph.values.items() if info.sparse)
        builders = [
            op
            for op in walk(graph.ops)
            if op.kind == SPARSE_TENSOR and op.outputs[0] not in built and not listed_tensor(graph, op)
        ]
        checked = [op for op in builders if op in graph.ops and after_sparse.isdisjoint(op.inputs)]
        if checked != builders:
            self.notes.append(
                "The graph computes sparse indices that cannot be checked before Paddle uses them."
            )
        return checked

    def _set_limits(self, model: PaddleModel, cost: Cost) -> None:
        if len(model.sparse_inputs) == 1 and len(self._graph.inputs) == 2:
            sparse = model.sparse_inputs[0]
            coo = sparse.zeros_at(surface(1, sparse.shape[: sparse.dims]))
            per_run = seconds(partial(self.run, {}, {sparse: coo}), 3)
            self.max_batch_points = cost.points_worth_merging(per_run)
        limit = model.manifest.max_run_ms / 1000
        points = cost.points_within(limit)
        cells = sum(prod(op.attrs["shape"][:-1]) for op in self._graph.ops if op.kind == SPARSE_TENSOR)
        if points < cells:
            self.max_points, self._fits = points, partial(cost.fits, limit=limit)
            self.notes.append(
                f"Paddle's sparse ops take quadratic time on the CPU, so to end within max_run_ms a request "
                f"may have {points} points at most, and fewer if they are scattered."
            )

    def max_samples(self, sparse: SparseInput) -> int:
        return min(sparse.shape[0], self._numbered_samples)

    def run(self, dense: dict[str, Array], sparse: Mapping[SparseInput, Coo]) -> Mapping[str, Array]:
        graph, values, clouds = self._graph, dict(dense), {}
        for source, coo in sparse.items():
            values |= source.raw_tensors(graph, coo)
        if len(self.predictors) > 1:
            values |= self.predictors[0].run(values)
        for op in self._checked:
            entries, indices = (values[value] for value in op.inputs)
            cloud = clouds[op.outputs[0]] = SparseTensor.from_indices(indices, entries, op.attrs["shape"])
            if cloud.nnz and indices[0].max() >= self._numbered_samples:
                raise InvalidInput(f"Paddle can number the cells of only {self._numbered_samples} sample(s).")
            if not shows_given_order(graph, op):  # Convs that share a key are wrong on unsorted input.
                entries, indices = cloud.values, cloud.indices()
            values |= feed_sparse(graph, op.outputs[0], entries, indices)
        self._refuse_if_too_slow(sparse, clouds)
        return self.predictors[-1].run(values)

    def _refuse_if_too_slow(self, sparse: Mapping[SparseInput, Coo], clouds: Clouds) -> None:
        points = sum(coo.nnz for coo in sparse.values()) + sum(cloud.nnz for cloud in clouds.values())
        if not self.max_points or points < self.max_points * _SURELY_QUICK:
            return
        if not self._fits(clouds | {source.tensor: SparseTensor.from_coo(c) for source, c in sparse.items()}):
            raise TooLarge(
                f"Paddle's sparse ops on the CPU are not expected to get through these {points} points "
                "within max_run_ms; send fewer, or raise that setting."
            )


def _numbered_samples(graph: Graph, on_gpu: bool) -> int:
    """Paddle numbers cells in the type of the indices (on GPU, always 32 bits), and overflows in silence."""
    cells = 1
    for op in graph.ops:
        if op.kind in (SPARSE_CONV, SPARSE_POOL) and (
            on_gpu or indices_dtype(graph, op.inputs[0]) == "int32"
        ):
            cells = max(cells, *(prod(graph.shape(value)[1:-1]) for value in (op.inputs[0], op.outputs[0])))
    if cells > 2**31:
        fix = "use device: cpu" if on_gpu else "export the model with int64 indices"
        raise LoadError(
            f"The sparse grid has {cells} cells, which overflows Paddle's 32-bit numbering; {fix}."
        )
    return 2**31 // cells
