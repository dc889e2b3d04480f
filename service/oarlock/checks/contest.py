"""The inputs on which runtimes are compared and timed, and whether one's answers match another's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from oarlock.checks.independence import Run, why_never
from oarlock.checks.varied import unlike_samples
from oarlock.errors import LoadError, OarlockError
from oarlock.spec.comparing import Tolerance, compare, largest_in
from oarlock.spec.description import Description, InputSpec, Shape
from oarlock.spec.samples import Shapes, shapes_of, variants
from oarlock.spec.tensors import Outputs, Tensors, total_bytes

# Of each element, and of an output's largest on any sample. bf16 is about a hundred times further off.
_RELATIVE, _OF_THE_SCALE = 1e-3, 1e-4
_LEAST_SCALE = 0.01  # A sigmoid's output can be all but 0 on every sample, and is then mostly rounding.
# What a picture's model is likely to be sent, by the rank of its output: a page, a line of text, an object.
_PICTURE_SIZES = {4: ((640, 640), (256, 256)), 3: ((48, 320), (32, 320), (640, 640))}
_OBJECT_SIZE, _TOKENS = (224, 224), 64
_ODD_SIZES = (3, 37)
_ODD_INTEGERS = (-1, 1_000_003)
_MOST_REAL_SAMPLES = 8
_LEAST_SHARE_OF_A_GUESS = 1 / 8  # A task's examples are small, so that models load quickly.
_MOST_ELEMENTS_TO_VARY = 1 << 17


@dataclass(frozen=True, slots=True)
class Reference:
    """Sample inputs with the native runtime's outputs, which other runtimes must match."""

    samples: list[Tensors]
    answers: list[Outputs | None]
    """None where it refused the sample."""
    timed: list[Tensors]
    """They take turns, since a change of shape costs some runtimes more than others."""


def make_reference(run: Run, description: Description, real: Sequence[Tensors]) -> Reference:
    """`real` are inputs that are known to run."""
    reference = Reference([], [], [])

    def runs(sample: Tensors) -> bool:
        reference.samples.append(sample)
        try:
            reference.answers.append(run(sample))
        except OarlockError:
            reference.answers.append(None)
        return reference.answers[-1] is not None

    real = [sample for sample in real[:_MOST_REAL_SAMPLES] if runs(sample)]
    if not real:
        raise LoadError("No sample input ran; set `warmup_shape` or add a golden case.")
    largest = max(real, key=total_bytes)
    guesses = (_samples(description, shapes)[0] for shapes in _likely_shapes(description, largest))
    usual = next(filter(runs, guesses), largest)
    is_known = any(spec.warmup_shape for spec in description.inputs)
    if not is_known and total_bytes(largest) >= total_bytes(usual) * _LEAST_SHARE_OF_A_GUESS:
        usual = largest
    reference.timed.append(usual)
    is_light = max(prod(tensor.shape) for tensor in usual.values()) <= _MOST_ELEMENTS_TO_VARY
    shapes = shapes_of(usual if is_light else min(real, key=total_bytes))
    for sample in (
        *_samples(description, shapes),
        *_printed(description, usual),
        *_odd_samples(description, shapes),
    ):
        runs(sample)
    shorter = {spec.name: _shorter(spec, shapes[spec.name]) for spec in description.inputs}
    if shorter != shapes and runs(sample := _samples(description, shorter)[0]) and is_light:
        reference.timed.append(sample)
    return reference


def largest_difference(run: Run, reference: Reference) -> float:
    """Between a runtime's answers and those of the reference. Raises `LoadError` where they do not match."""
    scales: dict[str, float] = {}
    for name, array in (item for answer in reference.answers for item in (answer or {}).items()):
        scales[name] = max(scales.get(name, _LEAST_SCALE), largest_in(array))
    largest = 0.0
    for sample, expected in zip(reference.samples, reference.answers, strict=True):
        shapes = shown(shapes_of(sample))
        try:
            actual = run(sample)
        except OarlockError as error:
            if expected is None:
                continue
            raise LoadError(f"It fails on {shapes}. {error}") from None
        if expected is None:
            raise LoadError(f"It answers an input that the model's own runtime refuses, {shapes}.")
        for name, array in expected.items():
            if (actual[name].shape, actual[name].dtype) != (array.shape, array.dtype):
                raise LoadError(f"Output {name!r} has another shape or dtype on {shapes}.")
            found = compare(actual[name], array, Tolerance(_OF_THE_SCALE * scales[name], _RELATIVE))
            largest = max(largest, found.largest)
            if not found.agrees:
                raise LoadError(f"Output {name!r} differs by up to {found.largest:.3g} on {shapes}.")
    return largest


def shown(shapes: Shapes) -> str:
    """The shape of the largest input, for people to read."""
    name = max(shapes, key=lambda name: prod(shapes[name]))
    return f"{name} {list(shapes[name])}"


def _samples(description: Description, shapes: Shapes) -> list[Tensors]:
    if not why_never(description):
        return unlike_samples(description, shapes)
    return variants(description.inputs, shapes, description.graph.hints)


def _likely_shapes(description: Description, like: Tensors) -> Iterator[Shapes]:
    rank = max(len(spec.shape or ()) for spec in description.outputs)
    for picture in (*_PICTURE_SIZES.get(rank, ()), _OBJECT_SIZE):
        yield {
            spec.name: spec.warmup_shape or _resized(spec, like[spec.name].shape, picture, _TOKENS)
            for spec in description.inputs
        }


def _resized(spec: InputSpec, shape: Shape, picture: tuple[int, int], length: int) -> Shape:
    """With other sizes in the dynamic dimensions, apart from the rows and a picture's channels."""
    declared = spec.shape or (-1,) * len(shape)
    if len(shape) != 4:
        sizes = dict.fromkeys(range(1, min(len(shape), 3)), length)
    else:
        sizes = dict(zip((1, 2) if declared[3] in (1, 3, 4) else (2, 3), picture, strict=True))
    return tuple(sizes.get(axis, size) if declared[axis] == -1 else size for axis, size in enumerate(shape))


def _shorter(spec: InputSpec, shape: Shape) -> Shape:
    is_free = len(shape) > 1 and (spec.shape is None or spec.shape[-1] == -1)
    return (*shape[:-1], max(shape[-1] // 2, 1)) if is_free else shape


def _printed(description: Description, like: Tensors) -> Iterator[Tensors]:
    """A picture with lines of dark strokes. A detector finds nothing in noise, on whatever runtime."""
    for spec in description.inputs:
        shape = like[spec.name].shape
        if len(shape) == 4 and shape[1] in (1, 3) and spec.dtype == "float32" and not spec.range:
            rows, columns = np.indices(shape[2:])
            strokes = np.random.default_rng(0).random(shape[2:])[rows // 6, columns // 3] < 0.45
            is_dark = strokes & (rows % 48 >= 12) & (rows % 48 < 30)
            yield {**like, spec.name: np.broadcast_to(np.where(is_dark, -1, 1), shape).astype(np.float32)}


def _odd_samples(description: Description, shapes: Shapes) -> Iterator[Tensors]:
    """Inputs that the model may well refuse. Then so must any runtime that stands in for its own."""
    inputs = description.inputs
    for size in _ODD_SIZES:
        odd = {spec.name: _resized(spec, shapes[spec.name], (size, size + 16), size) for spec in inputs}
        if odd != shapes:
            yield _samples(description, odd)[0]
    usual = _samples(description, shapes)[0]
    for spec in inputs:
        # A mask's other values only magnify rounding.
        if spec.dtype in ("int32", "int64") and not spec.range and spec.name != description.graph.mask:
            for value in _ODD_INTEGERS:
                changed = np.array(usual[spec.name])
                changed.flat[-1:] = value
                yield {**usual, spec.name: changed}
