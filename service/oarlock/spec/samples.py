"""Made-up inputs for a model, for want of real ones."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from oarlock.spec.description import EVERY_COLUMN, Hint, InputSpec, Shape
from oarlock.spec.tensors import DTYPES, Array, Coo, Ragged, Tensor, Tensors, blank

Shapes = dict[str, Shape]

_GUESSED_SIZES = (32, 8, 64, 224, 384, 1)  # Detection models need multiples of 32.
_MOST_GUESSED_ELEMENTS = 1 << 24
# Statistics over a batch differ from those of one row only where the rows are unlike.
_FLOAT_RANGES = ((0.0, 1.0), (-2.0, 2.0), (-0.5, 8.0))
_SHARES_OF_A_RANGE = ((0.0, 1.0), (0.0, 0.3), (0.5, 0.9))
_WORDS = ("oar", "lock", "row boat", "Keel", "stern", "bow")
_CLUSTER_SIDE, _CLUSTER_POINTS = 5, 24
_ENTRIES_IN_A_WIDE_ROW = 30
VARIANTS = len(_FLOAT_RANGES)


def guess_shapes(inputs: Iterable[InputSpec], hints: Mapping[str, Hint] | None = None) -> Iterator[Shapes]:
    """The likeliest first: one row, then a first dimension like the others, as a list of points has."""
    specs, seen = [_narrowed(spec, (hints or {}).get(spec.name, Hint())) for spec in inputs], []
    for rows, size in [*((1, size) for size in _GUESSED_SIZES), *((size, size) for size in _GUESSED_SIZES)]:
        for channels in (3, size):
            shapes = {spec.name: _guess(spec, rows, size, channels) for spec in specs}
            guessed = [shapes[spec.name] for spec in specs if not _shape_is_known(spec) and not spec.sparse]
            if shapes not in seen and (size == 1 or sum(map(prod, guessed)) <= _MOST_GUESSED_ELEMENTS):
                seen.append(shapes)
                yield shapes


def _narrowed(spec: InputSpec, hint: Hint) -> InputSpec:
    if not spec.shape or len(hint.sizes) != len(spec.shape):
        return spec
    rest = (demanded if own == -1 else own for own, demanded in zip(spec.shape, hint.sizes, strict=True))
    return replace(spec, shape=(spec.shape[0], *tuple(rest)[1:]))


def _shape_is_known(spec: InputSpec) -> bool:
    return bool(spec.warmup_shape) or (spec.shape is not None and -1 not in spec.shape[1:])


def _guess(spec: InputSpec, rows: int, size: int, channels: int) -> Shape:
    if spec.warmup_shape is not None:
        return spec.warmup_shape
    shape = (-1, -1) if spec.shape is None else spec.shape
    if shape[1:] == (-1, -1, -1):
        shape = (shape[0], channels, -1, -1)
    first = 1 if spec.sparse else rows
    return tuple(fixed if fixed != -1 else size if axis else first for axis, fixed in enumerate(shape))


def make_sample(inputs: Iterable[InputSpec], shapes: Shapes, variant: int = 0) -> dict[str, Tensor]:
    """The same for the same arguments, and unlike for each of the `VARIANTS`."""
    specs, rng = list(inputs), np.random.default_rng(variant)
    sample: dict[str, Tensor] = {spec.name: _made_up(spec, shapes[spec.name], variant, rng) for spec in specs}
    return sample | _voxel_places(specs, shapes)


def _made_up(spec: InputSpec, shape: Shape, variant: int, rng: np.random.Generator) -> Tensor:
    if spec.ragged:
        # Not random, because inputs that share their offsets need the same lengths.
        lengths = 2 + (3 * np.arange(shape[0]) + 2 * variant) % 5
        return Ragged.of(_values(spec, (int(lengths.sum()), *shape[1:]), variant, rng), lengths)
    if spec.product_width:
        cells = np.unique(rng.integers(prod(shape), size=shape[0] * _ENTRIES_IN_A_WIDE_ROW))
        return Coo(np.array(np.divmod(cells, shape[1])), _values(spec, cells.shape, variant, rng), shape)
    return (_cluster if spec.sparse else _values)(spec, shape, variant, rng)


def plain_inputs(specs: Iterable[InputSpec], rows: int) -> dict[str, Tensor]:
    """For a run that asks about another input. Floats are 1, which is a safe divisor, and integers 0."""
    inputs: dict[str, Tensor] = {}
    for spec in specs:
        declared = (-1, -1) if spec.shape is None else spec.shape
        shape = tuple(size if size != -1 else 1 if axis else rows for axis, size in enumerate(declared))
        dtype = DTYPES[spec.dtype]
        array = np.ones(shape, dtype) if dtype.kind == "f" else blank(shape, dtype)
        inputs[spec.name] = Ragged.of(array.repeat(2, axis=0), np.full(rows, 2)) if spec.ragged else array
    return inputs


def shapes_of(sample: Tensors) -> Shapes:
    return {name: tensor.shape for name, tensor in sample.items()}


def variants(inputs: Iterable[InputSpec], shapes: Shapes, hints: Mapping[str, Hint] = {}) -> list[Tensors]:
    """One sample of each variant, with the model's own ids and words where `hints` has them."""
    specs = list(inputs)
    return [with_words(make_sample(specs, shapes, each), specs, hints, each) for each in range(VARIANTS)]


def with_words(
    sample: Tensors, inputs: Iterable[InputSpec], hints: Mapping[str, Hint], variant: int
) -> Tensors:
    """With ids and words from the model's own tables in place of made-up ones."""
    rng, changed = np.random.default_rng(variant), dict(sample)
    for spec in inputs:
        array = sample[spec.name]
        if spec.name not in hints or not isinstance(array, np.ndarray) or not array.ndim:
            continue
        changed[spec.name] = array = array.copy()
        for column, words in sorted(hints[spec.name].words.items()):
            usable = [word for word in words if _takes(spec, word)]
            part = array if column == EVERY_COLUMN else array[..., column : column + 1]
            if usable:
                part[...] = np.array(usable, array.dtype)[rng.integers(len(usable), size=part.shape)]
                # Even where there is room for one word only, each variant has another.
                part.flat[:1] = usable[(0, -1, len(usable) // 2)[variant]]
    return changed


def _takes(spec: InputSpec, word: int | str) -> bool:
    dtype = DTYPES[spec.dtype]
    if isinstance(word, str) or dtype.kind in "Ob":
        return isinstance(word, str) and dtype.hasobject
    lowest, highest = spec.range or (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind != "f" else (word, word)
    )
    return lowest <= word <= highest


def _voxel_places(inputs: list[InputSpec], shapes: Shapes) -> dict[str, Tensor]:
    """A model with a voxel encoder takes voxels `[V, P, C]`, counts `[V]` and coordinates `[V, 3 or 4]`.

    Random bits would give it empty voxels, the same voxel twice, and a sample that its batch does not have.
    """
    by_rank = {len(shapes[spec.name]): spec for spec in inputs if not spec.stays_sparse}
    if len(inputs) != 3 or by_rank.keys() != {1, 2, 3} or "float" not in by_rank[3].dtype:
        return {}
    counts, places = by_rank[1], by_rank[2]
    if (
        "int" not in places.dtype
        or (places.shape or ())[1:] not in ((3,), (4,))
        or counts.range
        or places.range
    ):
        return {}
    coordinates = np.zeros(shapes[places.name], places.dtype)
    coordinates[:, -2], coordinates[:, -1] = np.divmod(np.arange(len(coordinates)), _CLUSTER_SIDE)
    return {counts.name: np.ones(shapes[counts.name], DTYPES[counts.dtype]), places.name: coordinates}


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
