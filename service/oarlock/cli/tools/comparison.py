"""Two models on the same inputs: how far apart their answers are, and how fast each is."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import inf, sqrt
from pathlib import Path
from statistics import median

import numpy as np

from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import Sample, gather_samples
from oarlock.cli.tools.selection import Selection, without_golden
from oarlock.errors import LoadError, OarlockError
from oarlock.spec.comparing import Tolerance, differences, magnitudes
from oarlock.spec.comparing import compare as compare_arrays
from oarlock.spec.manifest import Golden
from oarlock.spec.tensors import Array, Tensors

_TIMING_ROUNDS, _SECONDS_A_ROUND, _MOST_RUNS_A_ROUND = 3, 0.25, 100
_PADDLE_SPIN_SECONDS = 0.25  # Its threads spin for 0.2 s after a run, and would slow the other model.


@dataclass(slots=True)
class OutputDifference:
    output: str
    largest: float = 0.0
    worst_input: str | None = None
    relative: float = 0.0
    """The norm of all differences over the norm of all reference values."""
    within_tolerance: bool = True


@dataclass(frozen=True, slots=True)
class ModelComparison:
    inputs: list[str]
    rtol: float
    atol: float
    outputs: list[OutputDifference]

    @property
    def ok(self) -> bool:
        return all(found.within_tolerance for found in self.outputs)


@dataclass(frozen=True, slots=True)
class Speed:
    """The median time of one run in the worker."""

    input_shapes: dict[str, tuple[int, ...]]
    original_ms: float
    new_ms: float
    speedup: float


@dataclass(slots=True)
class Tally:
    """One output's differences over many inputs."""

    difference: OutputDifference
    rules: Golden
    wrong_squares: float = 0.0
    reference_squares: float = 0.0

    def add(self, label: str, actual: Array, expected: Array) -> None:
        found, distance, sizes = self.difference, differences(actual, expected), magnitudes(expected)
        if (largest := float(distance.max(initial=0))) > found.largest:
            found.largest, found.worst_input = largest, label
        found.within_tolerance &= compare_arrays(
            actual, expected, Tolerance(self.rules.atol, self.rules.rtol)
        ).agrees
        reference = expected.astype(np.float64) if expected.dtype.kind in "biu" else sizes
        with np.errstate(over="ignore"):
            self.wrong_squares += float(np.square(distance).sum())
            self.reference_squares += float(np.square(reference).sum())
        wrong, whole = self.wrong_squares, self.reference_squares
        found.relative = sqrt(wrong / whole) if whole else inf if wrong else 0.0


async def compare_selections(
    ours: Selection, theirs: Selection, files: Sequence[Path], rules: Golden, progress: Progress
) -> ModelComparison:
    """Neither has to pass its golden cases: a comparison is how to find out why one does not."""
    source, other_source = ours.only(), theirs.only()
    async with load_one(ours, without_golden(source), progress) as reference:
        samples = await gather_samples(files, source, reference)
        async with load_one(theirs, without_golden(other_source), progress) as other:
            return await compare(reference, other, samples, rules, progress)


async def compare(
    reference: LocalClient, other: LocalClient, samples: Sequence[Sample], rules: Golden, progress: Progress
) -> ModelComparison:
    """Raises `LoadError` where the two cannot be compared at all."""
    inputs = _pair("inputs", reference.signature.inputs, other.signature.inputs)
    outputs = _pair("outputs", reference.signature.outputs, other.signature.outputs)
    tallies = {name: Tally(OutputDifference(name), rules) for name in outputs}
    compared = []
    for sample in progress.through("Comparing", samples):
        if (expected := await sample.run_on(reference)) is None:
            continue
        try:
            actual = await other.run({inputs[name]: tensor for name, tensor in sample.tensors.items()})
        except OarlockError as error:
            raise LoadError(f"Only {reference.source.name} runs {sample.name}. {error}") from None
        for name, theirs in outputs.items():
            if actual[theirs].shape != expected[name].shape:
                raise LoadError(
                    f"On {sample.name}, output {name!r} has shape {list(expected[name].shape)} from "
                    f"{reference.source.name} and {list(actual[theirs].shape)} from {other.source.name}."
                )
            tallies[name].add(sample.name, actual[theirs], expected[name])
        compared.append(sample.name)
    if not compared:
        raise LoadError(f"No made-up input runs on {reference.source.name}; give input files.")
    return ModelComparison(compared, rules.rtol, rules.atol, [tally.difference for tally in tallies.values()])


def _pair(side: str, ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """By name, and those that are left by position."""
    if len(ours) != len(theirs):
        raise LoadError(f"The models have different {side}: {list(ours)} and {list(theirs)}.")
    left = (name for name in theirs if name not in ours)
    return {name: name if name in theirs else next(left) for name in ours}


async def race(original: LocalClient, new: LocalClient, tensors: Tensors, progress: Progress) -> Speed:
    """Time both models in turns, so that a busy moment of the machine slows both."""
    times: dict[LocalClient, list[float]] = {original: [], new: []}
    for _ in progress.through("Timing", range(_TIMING_ROUNDS)):
        for model, taken in times.items():
            turn = [await model.time(tensors)]
            while sum(turn) < _SECONDS_A_ROUND and len(turn) < _MOST_RUNS_A_ROUND:
                turn.append(await model.time(tensors))
            taken += turn
            if model.source.backend == "paddle":
                await asyncio.sleep(_PADDLE_SPIN_SECONDS)
    before, after = (median(taken) * 1000 for taken in times.values())
    return Speed({name: tensor.shape for name, tensor in tensors.items()}, before, after, before / after)
