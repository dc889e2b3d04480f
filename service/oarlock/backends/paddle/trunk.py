"""A program's sparse ops alone, in Paddle, for trials on made-up clouds that need no other input."""

from collections.abc import Callable
from math import prod

import numpy as np

from oarlock.backends.paddle.engine import CannotRun
from oarlock.backends.paddle.graph import SPARSE_TENSOR
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.paddle.program import feed_sparse
from oarlock.backends.sparse import SparseTensor
from oarlock.spec.description import Shape
from oarlock.spec.tensors import Array

Clouds = dict[str, SparseTensor]


class Trunk:
    def __init__(self, model: PaddleModel) -> None:
        self._graph = graph = model.graph
        ops = [op for op in graph.needed_for(graph.outputs.values()) if graph.is_sparse(op)]
        self._builders = [op for op in ops if op.kind == SPARSE_TENSOR]
        self.exits = {op.outputs[0]: op.kind for op in ops if not graph.values[op.outputs[0]].sparse}
        given = {op.outputs[0] for op in self._builders}
        reads = {value for op in graph.needed_for(self.exits, given) for value in op.inputs}
        if not given or reads.intersection(graph.inputs.values()):
            raise CannotRun("the sparse ops cannot run apart from the others")
        self._predictor = model.part(given, list(self.exits))

    def clouds(self, place: Callable[[Shape], Array]) -> Clouds:
        """Random values for each sparse tensor that the program builds, at the indices for its grid."""
        rng, clouds = np.random.default_rng(0), {}
        for op in self._builders:
            shape, values = tuple(op.attrs["shape"]), self._graph.values[op.inputs[0]]
            dims = len(shape) - len(values.shape or ()) + 1
            indices = place(shape[:dims])
            random = rng.normal(size=(indices.shape[1], *shape[dims:])).astype(values.dtype)
            clouds[op.outputs[0]] = SparseTensor.from_indices(indices, random, shape)
        return clouds

    def run(self, clouds: Clouds) -> dict[str, Array]:
        values: dict[str, Array] = {}
        for value, cloud in clouds.items():
            values |= feed_sparse(self._graph, value, cloud.values, cloud.indices())
        return self._predictor.run(values)


def clusters(grid: Shape) -> Array:
    """Points with and without neighbours, at two corners and the centre of the first and the last sample."""
    rng, size = np.random.default_rng(0), np.array(grid)[:, None]
    box = np.minimum([1, *[5] * (len(grid) - 1)], grid)[:, None]
    near = rng.integers(0, box, (len(grid), 12 * len(grid)))
    # Paddle numbers cells in 32 bits, and is no reference for those past that.
    if prod(grid) >= 2**31:
        return near
    centre = (size - box) // 2
    centre[0] = 0
    lone = rng.integers(0, size, (len(grid), 8))
    return np.concatenate([near, near + centre, size - 1 - near, lone], axis=1)


def surface(points: int, grid: Shape) -> Array:
    """Up to so many points in the first sample, on half the cells of a wavy sheet, as in a LiDAR scan."""
    rng, space = np.random.default_rng(0), grid[1:]
    if len(space) < 3 or 4 * points > prod(space[-2:]):
        box = _box(space, 2 * points)
        cells = np.unravel_index(rng.permutation(prod(box))[:points], box) if box else ()
        return np.array([np.zeros(min(points, prod(box)), np.int64), *cells])
    box = _box(space[-2:], 2 * points)
    rows, columns = np.unravel_index(rng.permutation(prod(box))[:points], box)
    wave = np.rint(2 * np.sin(rows / 5) + 2 * np.sin(columns / 7)).astype(np.int64)
    heights = [(min(size // 2, 20) + wave) % size for size in space[:-2]]
    return np.array([0 * rows, *heights, rows, columns])


def _box(space: Shape, cells: int) -> Shape:
    """The smallest corner of the space, as near a cube as it allows, that has so many cells."""
    side = 1
    while side < max(space, default=0) and prod(min(side, size) for size in space) < cells:
        side += 1
    return tuple(min(side, size) for size in space)
