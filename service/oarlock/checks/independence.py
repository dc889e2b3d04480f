"""Whether batching leaves answers unchanged. A dynamic first dimension does not prove it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from oarlock.checks.differences import differences, magnitudes
from oarlock.checks.samples import VARIANTS, make_sample
from oarlock.errors import OarlockError
from oarlock.spec.description import Description, InputSpec
from oarlock.spec.merging import merge, merge_key, split
from oarlock.spec.tensors import Array, Outputs, Tensors

Run = Callable[[Tensors], Outputs]

# Relative to the largest output. The first separates rounding from dependence on real fp32 models.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 1e-2
_LEAST_SCALE = 0.1
_MOST_REAL_SAMPLES = 2
_MAGNIFICATION = 1000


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


def why_not(run: Run, description: Description, real: Sequence[Tensors], precision: str) -> str | None:
    """Run unlike samples alone and together. `real` are inputs that are known to run."""
    if not real:
        return (
            "No sample input ran, so batching could not be checked; set `warmup_shape` or add a golden case."
        )
    room = min((spec.sparse.max_samples for spec in description.inputs if spec.sparse), default=1 << 30)
    samples, alone = [], []
    for sample in _unlike_samples(description.inputs, real):
        rows, key = merge_key(sample)
        if key is not None and rows <= room:
            with suppress(OarlockError):  # Made-up values may mean nothing to this model.
                alone.append(run(sample))
                samples.append(sample)
                room -= rows
    if len(samples) < 2:
        return "Fewer than two samples with one first dimension ran, so batching could not be checked."
    if all(_same(outputs, alone[0]) for outputs in alone):
        return "Unlike samples gave the same answer, so batching could not be checked; add two golden cases."
    try:
        together = run(merge(samples))
    except OarlockError:
        return "Samples that run alone fail when they run together."
    counts = [merge_key(sample)[0] for sample in samples]
    shares = split(together, description.outputs, counts)
    if shares is None:
        return "An output does not have one row for each input row."
    if reason := _dependence(alone, shares, precision):
        return reason
    # A batch-wide term can cancel for tame values, as the maximum in a hand-written softmax does.
    if outlier := _magnified(description.inputs, samples[0]):
        with suppress(OarlockError):  # A batch that raises or loses rows is taken apart at run time.
            if shares := split(run(merge([outlier, *samples[1:]])), description.outputs, counts):
                return _dependence(alone, [alone[0], *shares[1:]], precision)
    return None


def _magnified(inputs: Sequence[InputSpec], sample: Tensors) -> Tensors | None:
    """Only the largest float input grows: a small one beside it is often a size or a scale factor."""
    floats = {
        spec.name: array
        for spec in inputs
        if isinstance(array := sample[spec.name], np.ndarray) and array.dtype.kind == "f"
    }
    name = max(floats, key=lambda name: floats[name].size, default=None)
    if name is None or any(spec.name == name and spec.range for spec in inputs):
        return None
    with np.errstate(over="ignore"):
        return {**sample, name: floats[name] * _MAGNIFICATION}


def _unlike_samples(inputs: Sequence[InputSpec], real: Sequence[Tensors]) -> list[Tensors]:
    key = merge_key(real[0])[1]
    samples: list[Tensors] = []
    for variant in range(VARIANTS):
        # Unequal numbers of rows show an output whose rows are in another order.
        rows = 2 if variant == VARIANTS - 1 else 1
        shapes = {name: (rows, *tensor.shape[1:]) if tensor.shape else () for name, tensor in real[0].items()}
        samples.append(make_sample(inputs, shapes, variant))
    samples += _without_mixed_bits(inputs, samples[0])
    samples += [sample for sample in real if merge_key(sample)[1] == key][:_MOST_REAL_SAMPLES]
    return [sample for sample in samples if merge_key(sample)[1] == key]


def _without_mixed_bits(inputs: Sequence[InputSpec], sample: Tensors) -> list[Tensors]:
    """Random 0s and 1s all have one minimum and one maximum, so here are only 0s, and only 1s."""
    bits = {
        spec.name: sample[spec.name]
        for spec in inputs
        if spec.range is None and not spec.sparse and sample[spec.name].dtype.kind in "biu"
    }
    # Attention with every token masked magnifies rounding, which would pass for dependence.
    masks = [name for name in bits if "mask" in name.lower()]
    zeros = {name: np.full(like.shape, name in masks, like.dtype) for name, like in bits.items()}
    ones = {name: np.ones(like.shape, like.dtype) for name, like in bits.items()}
    return [{**sample, **zeros}, {**sample, **ones}] if bits else []


def _same(left: Outputs, right: Outputs) -> bool:
    """Row by row, since the samples have unequal numbers of rows."""
    for name, array in left.items():
        other = right[name]
        if array.ndim and other.ndim and array.shape[1:] == other.shape[1:]:
            other = np.broadcast_to(other[:1], array.shape) if len(array) != len(other) > 0 else other
        if array.shape != other.shape or differences(array, other).any():
            return False
    return True


def disagreement(alone: Outputs, batched: Outputs, precision: str) -> str | None:
    """How a request's share of a batch differs from its answer alone, if by more than rounding."""
    # One answer can be near 0 by chance, and its rounding error is then still that of the larger terms.
    scales = {name: max(_largest(array), _LEAST_SCALE) for name, array in alone.items()}
    return _difference(alone, batched, precision, scales)


def _dependence(alone: list[Outputs], shares: list[Outputs], precision: str) -> str | None:
    scales = {name: max(_largest(outputs[name]) for outputs in alone) for name in alone[0]}
    found = (_difference(own, share, precision, scales) for own, share in zip(alone, shares, strict=True))
    return next(filter(None, found), None)


def _largest(array: Array) -> float:
    return float(magnitudes(array).max(initial=0))


def _difference(alone: Outputs, batched: Outputs, precision: str, scales: dict[str, float]) -> str | None:
    for name, array in alone.items():
        if array.shape != batched[name].shape:
            return f"The shape of output {name!r} depends on a request's batch mates."
    for name, array in alone.items():
        apart = differences(batched[name], array)
        if array.dtype.kind == "f":
            halved = precision in ("fp16", "bf16") or array.dtype == np.float16
            allowed = scales[name] * (_HALF_PRECISION_TOLERANCE if halved else _TOLERANCE)
        else:
            allowed, apart = 0, np.where(_ties(array.shape, alone, batched), 0, apart)
        if (worst := apart.max(initial=0)) > allowed:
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
