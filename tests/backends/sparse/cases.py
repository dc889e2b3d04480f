"""Seeded random clouds and layers."""

from dataclasses import dataclass
from math import prod

import numpy as np

from oarlock.backends.sparse import SparseTensor


@dataclass
class Layer:
    weight: np.ndarray
    strides: list[int]
    paddings: list[int]
    dilations: list[int]

    @property
    def kernel(self):
        return list(self.weight.shape[:-2])

    @property
    def channels(self):
        return self.weight.shape[-2]

    @property
    def geometry(self):
        return {"strides": self.strides, "paddings": self.paddings, "dilations": self.dilations}

    def random_grid(self, rng):
        """One to three samples on a grid barely larger than the kernel, so that most sites touch a border."""
        reach = (np.array(self.kernel) - 1) * self.dilations + 1
        return (int(rng.integers(1, 4)), *(reach + rng.integers(0, 5, len(reach))).tolist())


def random_layer(rng, rank, dtype="float32", kernel=None, channels=None, dilations=None):
    plain = rng.random() < 0.5  # Odd and undilated, as most real layers are.
    kernel = kernel or rng.choice([1, 3, 3, 5] if plain else [1, 2, 3, 4], rank).tolist()
    dilations = dilations or rng.choice([1] if plain else [1, 1, 2, 3], rank).tolist()
    weight = rng.normal(size=(*kernel, channels or rng.integers(1, 5), rng.integers(1, 5))).astype(dtype)
    return Layer(weight, rng.integers(1, 4, rank).tolist(), rng.integers(0, 4, rank).tolist(), dilations)


def random_cloud(rng, grid, channels, dtype="float32", count=None):
    """Unless `count` is given, anything from one site to a full grid or 150 sites."""
    if count is None:
        count = rng.integers(1, min(prod(grid), 150) + 1)
    indices = np.array(np.unravel_index(rng.choice(prod(grid), count, replace=False), grid))
    values = rng.normal(size=(count, channels)).astype(dtype)
    return SparseTensor.from_indices(indices, values, (*grid, channels))


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = 100 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
