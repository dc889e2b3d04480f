"""The four-conv net and its point clouds. Only NumPy is imported, because spconv's environment reads this."""

import math
from typing import NamedTuple

import numpy as np

GRID, FEATURES = (41, 1600, 1408), 4
SHAPE = (1, *GRID, FEATURES)


class Layer(NamedTuple):
    """A convolution without bias, followed by ReLU. With a stride of 1 it is submanifold."""

    weight: np.ndarray  # [3, 3, 3, input channels, output channels]
    stride: int
    key: str | None  # Layers with one key share a rulebook.


def layers():
    rng = np.random.default_rng(0)
    plan = ((FEATURES, 16, 1, "full"), (16, 16, 1, "full"), (16, 32, 2, None), (32, 32, 1, "half"))
    return [
        Layer(rng.normal(0, (3 * ins) ** -0.5, (3, 3, 3, ins, outs)).astype(np.float32), stride, key)
        for ins, outs, stride, key in plan
    ]


def cloud(voxels):
    """Sorted `[4, voxels]` indices and their values: half of the cells of a square of rolling ground.

    The square grows with the count, so that a voxel has as many neighbours at every size.
    """
    rng = np.random.default_rng(voxels)
    side = math.ceil(math.sqrt(2 * voxels))
    y, x = np.divmod(rng.choice(side * side, voxels, replace=False), side)
    z = np.rint(20 + 6 * np.sin(x / 11) * np.cos(y / 14)).astype(int)
    indices = np.stack([np.zeros_like(z), z, y + 500, x + 400])[:, np.lexsort((x, y, z))]
    return np.ascontiguousarray(indices, np.int32), rng.normal(size=(voxels, FEATURES)).astype(np.float32)


def scan(voxels):
    """A .bin file with three points in each voxel of that cloud, in no order. A voxel is one unit wide."""
    rng = np.random.default_rng(voxels)
    corners = rng.permutation(cloud(voxels)[0][::-1].T.repeat(3, axis=0))  # x, y, z, and 0 for reflectance.
    return (corners + rng.uniform(0.1, 0.9, corners.shape)).astype("<f4").tobytes()
