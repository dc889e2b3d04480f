"""Sparse ops on Oarlock's kernels, and the dense ops around them in Paddle, on cuts of the program."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends.paddle.graph import TO_DENSE
from oarlock.backends.paddle.inputs import SparseInput
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.paddle.predictor import Predictor
from oarlock.backends.paddle.samples import keeps_samples_apart
from oarlock.backends.paddle.sparse_steps import SAMPLES, SparseStep, compile_steps
from oarlock.backends.paddle.stages import plan_stages
from oarlock.backends.sparse import SparseTensor
from oarlock.spec.tensors import Array, Coo, dense_bytes

# Merging saves a fixed cost per layer. Past this it saves about a tenth, and the first caller waits for all.
_MAX_BATCH_POINTS = 32768
# One point in each of many samples is a small request that asks for many dense grids.
_MAX_DENSE_BYTES = 2 << 30

Action = Callable[[dict[str, Any]], Mapping[str, Any]]


class OarlockEngine:
    name = "oarlock"
    max_points: int | None = None
    max_batch_points: int | None = _MAX_BATCH_POINTS

    def __init__(self, model: PaddleModel) -> None:
        sparse_inputs = model.sparse_inputs
        self._graph = graph = model.graph
        self.predictors: list[Predictor] = []
        self.notes: list[str] = []
        self.steps: list[SparseStep] = []
        built = {sparse.tensor for sparse in sparse_inputs}
        # The result is unused: this only checks the indices.
        compile_steps(model, [graph.producers[tensor] for tensor in sorted(built)])
        ops = graph.needed_for(graph.outputs.values(), built)
        grids = [op.outputs[0] for op in ops if op.kind == TO_DENSE]
        # The sparse ops take any number of samples, whatever batch size the export fixed.
        self._any_batch = keeps_samples_apart(graph, model.trails)
        self._max_samples = self._samples_that_fit(model, grids) if self._any_batch else 0
        stages = plan_stages(graph, ops, grids if self._any_batch else ())
        steps = [compile_steps(model, stage.sparse_ops) for stage in stages]

        actions: list[tuple[Action, Collection[str]]] = []
        for stage, stage_steps in zip(stages, steps, strict=True):
            if stage.wanted:
                self.predictors.append(predictor := model.part(stage.given, stage.wanted))
                in_turns = self._any_batch and stage.given.intersection(grids)
                run = (
                    partial(_run_in_turns, predictor, sparse_inputs[0].shape[0])
                    if in_turns
                    else predictor.run
                )
                actions.append((run, predictor.takes))
            actions += [(step.run, step.inputs) for step in stage_steps]
            self.steps += stage_steps
        # Each value is dropped after its last use, and with it the rulebooks of its sites.
        self._actions: list[tuple[Action, set[str]]] = []
        kept = set(graph.outputs.values())
        for action, reads in reversed(actions):
            self._actions.insert(0, (action, set(reads) - kept))
            kept.update(reads)

    def _samples_that_fit(self, model: PaddleModel, grids: list[str]) -> int:
        graph, slots, wanted = model.graph, model.sparse_inputs[0].shape[0], model.manifest.batching.max_size
        size = sum(dense_bytes(graph.shape(grid)[1:], np.dtype(graph.values[grid].dtype)) for grid in grids)
        fit = max(slots, _MAX_DENSE_BYTES // max(size, 1))
        if fit < wanted:
            self.notes.append(
                f"A run holds {fit} sample(s), because to_dense makes {size >> 20} MiB for each."
            )
        return min(fit, wanted)

    def max_samples(self, sparse: SparseInput) -> int:
        return self._max_samples or sparse.shape[0]

    def run(self, dense: dict[str, Array], sparse: Mapping[SparseInput, Coo]) -> Mapping[str, Array]:
        samples = max(coo.shape[0] for coo in sparse.values()) if self._any_batch else None
        values: dict[str, Any] = {**dense, SAMPLES: samples}
        for source, coo in sparse.items():
            shape = source.shape if samples is None else (samples, *source.shape[1:])
            values[source.tensor] = SparseTensor.from_indices(coo.indices, source.cast(coo.values), shape)
        with np.errstate(all="ignore"):  # Infinities and NaN pass through without a word, as in Paddle.
            for action, finished in self._actions:
                values.update(action(values))
                for value in finished:
                    del values[value]
        return values


def _run_in_turns(predictor: Predictor, slots: int, values: dict[str, Any]) -> dict[str, Array]:
    """Dense ops may have the export's batch size written into them, so they always get that many rows."""

    def rows(grid: Array, start: int) -> Array:
        part = grid[start : start + slots]
        if len(part) == slots:
            return part
        filled = np.zeros((slots, *grid.shape[1:]), grid.dtype)
        filled[: len(part)] = part
        return filled

    starts = range(0, max(len(values[predictor.takes[0]]), 1), slots)
    turns = [predictor.run({grid: rows(values[grid], at) for grid in predictor.takes}) for at in starts]
    if len(turns) == 1:
        return turns[0]
    return {value: np.concatenate([turn[value] for turn in turns]) for value in predictor.gives}
