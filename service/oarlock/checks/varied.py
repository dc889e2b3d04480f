"""Samples for the trial at load. A dependence on batch mates shows only where the mates are unlike."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from oarlock.spec.description import Description, InputSpec
from oarlock.spec.merging import merge_key
from oarlock.spec.samples import VARIANTS, Shapes, make_sample, shapes_of, with_words
from oarlock.spec.tensors import Coo, Tensors

_MOST_REAL_SAMPLES, _MOST_GROUPS = 4, 3
_MOST_ELEMENTS_TO_DOUBLE = 1 << 16
_LARGER_INTEGERS = (9, 99)  # An integer may be a count of something, so they stay modest.
_MAGNIFICATION, _FAR_APART_SAMPLES = 1000, 12


def groups_of_samples(
    description: Description, real: Sequence[Tensors], few: bool
) -> Iterator[list[Tensors]]:
    """Each group has one shape, and the cheapest comes first. `real` are inputs that are known to run."""
    by_shape: dict[Hashable, list[Tensors]] = {}
    for sample in sorted(real, key=_row_size):
        by_shape.setdefault(merge_key(sample)[1], []).append(sample)
    groups = list(by_shape.values())[:_MOST_GROUPS]
    for position, group in enumerate(groups):
        shapes = shapes_of(group[0])
        samples = unlike_samples(description, shapes)
        if few:
            yield [samples[0], samples[VARIANTS - 1], *group[:2]]
        else:
            yield [*samples[: VARIANTS if position else None], *group[:_MOST_REAL_SAMPLES]]
    if len(groups) == 1 and _row_size(first := groups[0][0]) <= _MOST_ELEMENTS_TO_DOUBLE:
        shapes = {spec.name: _longer(spec, first[spec.name].shape) for spec in description.inputs}
        if any(shape != first[name].shape for name, shape in shapes.items()):
            yield unlike_samples(description, shapes)[:VARIANTS]


def _row_size(sample: Tensors) -> int:
    return sum(prod(tensor.shape[1:]) for tensor in sample.values())


def _longer(spec: InputSpec, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The last dimension is a text's length, or a picture's width."""
    is_free = len(shape) > 1 and not spec.sparse and (spec.shape is None or spec.shape[-1] == -1)
    return (*shape[:-1], shape[-1] * 2) if is_free else shape


def unlike_samples(description: Description, shapes: Shapes) -> list[Tensors]:
    """The first `VARIANTS` have the model's own ids and words, where its graph shows them."""
    inputs, hints = description.inputs, description.graph.hints
    plain = []
    for variant in range(VARIANTS):
        # Unequal numbers of rows show an output whose rows are in another order.
        rows = 2 if variant == VARIANTS - 1 else 1
        own = {name: (rows, *shape[1:]) if shape else () for name, shape in shapes.items()}
        plain.append(_unmasked(make_sample(inputs, own, variant), variant))
    samples = [with_words(sample, inputs, hints, variant) for variant, sample in enumerate(plain)]
    return [*samples, *_other_integers(description, samples[0]), *_phrases(samples[0], samples[1])]


def _unmasked(sample: Tensors, variant: int) -> Tensors:
    """Attention with every token masked magnifies rounding, which would pass for dependence."""
    masks = {}
    for name, tensor in sample.items():
        if "mask" in name.lower() and len(tensor.shape) == 2:
            masks[name] = mask = np.ones(tensor.shape, tensor.dtype)
            if variant == 1:
                mask[:, (mask.shape[1] + 1) // 2 :] = 0
    return {**sample, **masks}


def _other_integers(description: Description, sample: Tensors) -> Iterator[Tensors]:
    """Random 0s and 1s all have one minimum and one maximum, so here are 0s, 1s and larger ones."""
    free = {
        spec.name: sample[spec.name]
        for spec in description.inputs
        if spec.range is None and not spec.stays_sparse and sample[spec.name].dtype.kind in "biu"
        if "mask" not in spec.name.lower()
    }
    for value in (0, 1) if free else ():
        yield {**sample, **{name: np.full(like.shape, value, like.dtype) for name, like in free.items()}}
    hints, rng = description.graph.hints, np.random.default_rng(0)
    unknown = {name: like for name, like in free.items() if not (name in hints and hints[name].words)}
    for top in _LARGER_INTEGERS if unknown else ():
        drawn = {name: rng.integers(2, top, like.shape).astype(like.dtype) for name, like in unknown.items()}
        yield {**sample, **drawn}


def _phrases(first: Tensors, second: Tensors) -> list[Tensors]:
    """Texts of several words, for a model that splits them itself."""
    texts = {
        name: array + " " + np.asarray(second[name]) + " " + array
        for name, array in first.items()
        if isinstance(array, np.ndarray) and array.dtype.hasobject and array.ndim
    }
    return [{**first, **texts}] if texts else []


def far_apart(description: Description, like: Tensors) -> list[Tensors]:
    """Values of many magnitudes, for a model that answers all small ones alike, such as trees on prices."""
    first, *_ = unlike_samples(description, shapes_of(like))
    rng = np.random.default_rng(0)
    samples: list[Tensors] = []
    for _ in range(_FAR_APART_SAMPLES):
        samples.append(sample := dict(first))
        for spec in description.inputs:
            if spec.dtype in ("float32", "float64") and not (spec.range or spec.stays_sparse):
                shape = first[spec.name].shape
                values = 10 ** rng.uniform(0, 7, shape) * rng.choice([1, 1, 1, -1], shape)
                sample[spec.name] = np.array(values, spec.dtype)
    return samples


def magnified(inputs: Sequence[InputSpec], sample: Tensors) -> Tensors | None:
    """Only the largest float input grows: a small one beside it is often a size or a scale factor."""
    floats = {spec.name: sample[spec.name] for spec in inputs if "float" in spec.dtype and not spec.sparse}
    name = max(floats, key=lambda name: prod(floats[name].shape), default=None)
    if name is None or any(spec.name == name and spec.range for spec in inputs):
        return None
    with np.errstate(over="ignore"):
        if isinstance(tensor := floats[name], Coo):
            return {**sample, name: replace(tensor, values=tensor.values * _MAGNIFICATION)}
        return {**sample, name: tensor * _MAGNIFICATION}
