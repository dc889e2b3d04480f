"""The trial at load: whether samples give the same answers alone and together."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from oarlock.checks.varied import far_apart, groups_of_samples, magnified
from oarlock.errors import OarlockError
from oarlock.spec.comparing import Tolerance, compare, largest_in
from oarlock.spec.description import Description, OutputSpec
from oarlock.spec.merging import merge, merge_key, split
from oarlock.spec.tensors import Array, Outputs, Tensors

Run = Callable[[Tensors], Outputs]

# Relative to the largest output. The first separates rounding from dependence on real fp32 models.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 1e-2
_LEAST_SCALE = 0.1
_BOX_COLUMNS = 6


class Failed(Exception):
    """A trial has shown a dependence, or has shown nothing. The message says which."""


class _Inconclusive(Failed):
    pass


def why_never(description: Description) -> str | None:
    """What rules batching out, whatever a run would show."""
    if description.unbatchable:
        return description.unbatchable
    if not description.inputs:
        return "The model has no input."
    for spec in description.inputs:
        if spec.sparse and spec.sparse.max_samples == 1:
            return f"One run holds one sample of the sparse input {spec.name!r}."
        if spec.shape == ():
            return f"Input {spec.name!r} is a scalar."
        if spec.shape and spec.shape[0] != -1:
            return f"The first dimension of input {spec.name!r} is fixed at {spec.shape[0]}."
    return None


@dataclass(frozen=True, slots=True)
class Trial:
    run: Run
    description: Description
    precision: str
    is_slow: bool
    """Whether a run takes so long that a few samples must do."""

    def outputs(self, real: Sequence[Tensors]) -> tuple[OutputSpec, ...]:
        """How the outputs of a batch divide. `real` are inputs that are known to run. Raises `Failed`."""
        doubt = (
            "No sample input ran, so batching could not be checked; set `warmup_shape` or add a golden case."
        )
        doubts, specs = [], None
        for samples in groups_of_samples(self.description, real, few=self.is_slow):
            try:
                specs = self._compare(samples, specs)
            except _Inconclusive as error:
                doubts.append(str(error))
            if specs and self.is_slow:
                break
        if specs is None and real and not self.is_slow:
            with suppress(_Inconclusive):
                specs = self._compare(far_apart(self.description, real[0]), None)
        if specs is None:
            raise Failed([*doubts, doubt][0])
        return specs

    def alone(self, candidates: Sequence[Tensors]) -> tuple[list[Tensors], list[Outputs]]:
        """The samples that run and fit into one batch, with each one's answer when run alone."""
        sources = [spec.sparse for spec in self.description.inputs if spec.sparse]
        room = min((source.max_samples for source in sources), default=1 << 30)
        samples, answers = [], []
        for sample in candidates:
            rows, key = merge_key(sample)
            if key is not None and rows <= room:
                with suppress(OarlockError):  # Made-up values may mean nothing to this model.
                    answers.append(self.run(sample))
                    samples.append(sample)
                    room -= rows
        if len(samples) < 2:
            raise _Inconclusive(
                "Fewer than two samples with one first dimension ran, so batching could not be checked."
            )
        if all(_same(outputs, answers[0]) for outputs in answers):
            raise _Inconclusive(
                "Unlike samples gave the same answer, so batching could not be checked; add two golden cases."
            )
        return samples, answers

    def together(self, samples: Sequence[Tensors], specs: Sequence[OutputSpec]) -> list[Outputs]:
        try:
            outputs = self.run(merge(samples))
        except OarlockError:
            raise Failed("Samples that run alone fail when they run together.") from None
        if shares := split(outputs, specs, [merge_key(sample)[0] for sample in samples]):
            return shares
        raise Failed("An output does not have one row for each input row.")

    def expect_same(self, alone: Sequence[Outputs], shares: Sequence[Outputs]) -> None:
        scales = {name: max(largest_in(outputs[name]) for outputs in alone) for name in alone[0]}
        for own, share in zip(alone, shares, strict=True):
            if reason := _difference(own, share, self.precision, scales):
                raise Failed(reason)

    def _compare(
        self, candidates: list[Tensors], specs: tuple[OutputSpec, ...] | None
    ) -> tuple[OutputSpec, ...]:
        samples, alone = self.alone(candidates)
        # Another shape has passed already, and at run time a batch that does not divide is run singly.
        if specs:
            try:
                shares = self.together(samples, specs)
            except Failed:
                return specs
            self.expect_same(alone, shares)
            return specs
        specs = _with_counted_lists(self.description, samples, alone)
        self.expect_same(alone, self.together(samples, specs))
        # A batch-wide term can cancel for tame values, as the maximum in a hand-written softmax does.
        if outlier := magnified(self.description.inputs, samples[0]):
            try:
                shares = self.together([outlier, *samples[1:3]], specs)
            except Failed:
                return specs  # A batch that raises or loses rows is taken apart at run time.
            self.expect_same(alone, [alone[0], *shares[1:], *alone[3:]])
        return specs


def _with_counted_lists(
    description: Description, samples: Sequence[Tensors], answers: Sequence[Outputs]
) -> tuple[OutputSpec, ...]:
    """A detector lists the boxes of all pictures in one output, and counts each picture's in another."""
    runs = [(merge_key(sample)[0], outputs) for sample, outputs in zip(samples, answers, strict=True)]
    counts = [
        spec.name
        for spec in description.outputs
        if "int" in spec.dtype and all(outputs[spec.name].shape == (rows,) for rows, outputs in runs)
    ]
    specs = []
    for spec in description.outputs:
        lengths = [outputs[spec.name].shape[:1] for outputs in answers]
        fitting = (name for name in counts if lengths == [(outputs[name].sum(),) for outputs in answers])
        count = next(fitting, None) if spec.split == "rows" else None
        if lengths != [(rows,) for rows, _ in runs]:
            spec = replace(spec, split="counted", pair=count) if count else spec
        elif (
            count
            and answers[0][spec.name].shape[1:] == (_BOX_COLUMNS,)
            and "classes" not in description.details
        ):
            raise _Inconclusive(
                "Every sample gave one box, so batching could not be checked; add a golden case."
            )
        elif spec.split == "rows" and spec.shape:
            spec = replace(spec, shape=(-1, *spec.shape[1:]))  # LightGBM's exports declare a single label.
        specs.append(spec)
    return tuple(specs)


def _same(left: Outputs, right: Outputs) -> bool:
    """Row by row, since the samples have unequal numbers of rows."""
    for name, array in left.items():
        other = right[name]
        if array.ndim and other.ndim and array.shape[1:] == other.shape[1:]:
            other = np.broadcast_to(other[:1], array.shape) if len(array) != len(other) > 0 else other
        if not compare(array, other, Tolerance()).agrees:
            return False
    return True


def disagreement(alone: Outputs, batched: Outputs, precision: str) -> str | None:
    """How a request's share of a batch differs from its answer alone, if by more than rounding."""
    # One answer can be near 0 by chance, and its rounding error is then still that of the larger terms.
    scales = {name: max(largest_in(array), _LEAST_SCALE) for name, array in alone.items()}
    return _difference(alone, batched, precision, scales)


def _difference(alone: Outputs, batched: Outputs, precision: str, scales: dict[str, float]) -> str | None:
    for name, array in alone.items():
        if array.shape != batched[name].shape:
            return f"The shape of output {name!r} depends on a request's batch mates."
    for name, array in alone.items():
        if array.dtype.kind == "f":
            halved = precision in ("fp16", "bf16") or array.dtype == np.float16
            tolerance = Tolerance(scales[name] * (_HALF_PRECISION_TOLERANCE if halved else _TOLERANCE))
            found = compare(batched[name], array, tolerance)
        else:
            untied = ~_ties(array.shape, alone, batched)
            found = compare(batched[name][untied], array[untied], Tolerance())
        if not found.agrees:
            worst = found.largest
            return f"Output {name!r} depends on a request's batch mates: it changed by up to {worst:.3g}."
    return None


def _ties(shape: tuple[int, ...], alone: Outputs, batched: Outputs) -> Array:
    """Where a label of this shape may change, because the model's own scores have another winner.

    Those scores are compared too, so they pass only if the two winners were within rounding of each other.
    """
    ties = np.zeros(shape, bool)
    for name, scores in alone.items():
        if scores.dtype.kind == "f" and scores.size and shape in (scores.shape[:-1], (*scores.shape[:-1], 1)):
            ties |= np.reshape(scores.argmax(-1) != batched[name].argmax(-1), shape)
    return ties
