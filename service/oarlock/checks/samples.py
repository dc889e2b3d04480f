"""Made-up inputs for a model, for want of real ones."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from oarlock.spec.description import InputSpec, Shape
from oarlock.spec.tensors import DTYPES, Array, Coo, Tensor

Shapes = dict[str, Shape]

_GUESSED_SIZES = (32, 8, 64, 224, 1)  # Detection models need multiples of 32.
_MOST_GUESSED_ELEMENTS = 1 << 24
# Statistics over a batch differ from those of one row only where the rows are unlike.
_FLOAT_RANGES = ((0.0, 1.0), (-2.0, 2.0), (-0.5, 8.0))
_SHARES_OF_A_RANGE = ((0.0, 1.0), (0.0, 0.3), (0.5, 0.9))
_WORDS = ("oar", "lock", "row boat", "Keel", "stern", "bow")
_CLUSTER_SIDE, _CLUSTER_POINTS = 5, 24
VARIANTS = len(_FLOAT_RANGES)


def shapes_are_known(inputs: Iterable[InputSpec]) -> bool:
    return all(spec.warmup_shape or (spec.shape is not None and -1 not in spec.shape[1:]) for spec in inputs)


def guess_shapes(inputs: Iterable[InputSpec]) -> Iterator[Shapes]:
    """The likeliest first: one row, then a first dimension like the others, as a list of points has."""
    specs, seen = list(inputs), []
    for rows, size in [*((1, size) for size in _GUESSED_SIZES), *((size, size) for size in _GUESSED_SIZES)]:
        shapes = {spec.name: _guess(spec, rows, size) for spec in specs}
        guessed = [shapes[spec.name] for spec in specs if not shapes_are_known([spec]) and not spec.sparse]
        if shapes not in seen and (size == 1 or sum(map(prod, guessed)) <= _MOST_GUESSED_ELEMENTS):
            seen.append(shapes)
            yield shapes


def _guess(spec: InputSpec, rows: int, size: int) -> Shape:
    if spec.warmup_shape is not None:
        return spec.warmup_shape
    shape = (-1, -1) if spec.shape is None else spec.shape
    first = 1 if spec.sparse else rows
    return tuple(fixed if fixed != -1 else size if axis else first for axis, fixed in enumerate(shape))


def make_sample(inputs: Iterable[InputSpec], shapes: Shapes, variant: int = 0) -> dict[str, Tensor]:
    """The same for the same arguments, and unlike for each of the `VARIANTS`."""
    rng = np.random.default_rng(variant)
    return {
        spec.name: (_cluster if spec.sparse else _values)(spec, shapes[spec.name], variant, rng)
        for spec in inputs
    }


def _values(spec: InputSpec, shape: Shape, variant: int, rng: np.random.Generator) -> Array:
    dtype = DTYPES[spec.dtype]
    if dtype.hasobject:
        return np.array(np.array(_WORDS)[rng.integers(len(_WORDS), size=shape)], object)
    if dtype.kind == "f":
        if spec.range is None:
            # Rounded, so that they read well as the model's example request.
            return np.array(np.round(rng.uniform(*_FLOAT_RANGES[variant], shape), 2), dtype)
        return np.array(rng.uniform(*_share_of(spec.range, variant), shape), dtype)
    if spec.range is None or dtype.kind == "b":
        # Anything more could be past a table's end.
        bits = np.array(rng.integers(2, size=shape), dtype)
        bits.reshape(-1)[:1] = variant != 1
        return bits
    lowest, highest = _share_of(spec.range, variant)
    lowest = max(int(np.ceil(lowest)), np.iinfo(dtype).min)
    highest = min(max(int(highest), lowest), np.iinfo(dtype).max, int(spec.range[1]))
    return np.array(rng.integers(min(lowest, highest), highest, shape, dtype, endpoint=True))


def _share_of(bounds: tuple[int | float, int | float], variant: int) -> tuple[float, float]:
    start, end = _SHARES_OF_A_RANGE[variant]
    return bounds[0] + (bounds[1] - bounds[0]) * start, bounds[0] + (bounds[1] - bounds[0]) * end


def _cluster(spec: InputSpec, shape: Shape, variant: int, rng: np.random.Generator) -> Coo:
    """Points close enough to have neighbours, without which a convolution is only a matmul."""
    assert spec.sparse is not None
    dims = spec.sparse.dims
    sides = [shape[0], *(min(size, _CLUSTER_SIDE) for size in shape[1:dims])]
    corner = [(size - side) // 2 for size, side in zip(shape, sides, strict=False)]
    sites = np.unique(rng.integers(prod(sides), size=_CLUSTER_POINTS))
    indices = np.array(np.unravel_index(sites, sides), np.int64) + np.array(corner)[:, None]
    return Coo(indices, _values(spec, (len(sites), *shape[dims:]), variant, rng), shape)
