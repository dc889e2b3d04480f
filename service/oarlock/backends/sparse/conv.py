"""Sparse and submanifold convolution."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from oarlock.backends.sparse.compiler import compiled, read_only
from oarlock.backends.sparse.rulebook import PAIR_TYPES, RowBlock, rulebook_for
from oarlock.backends.sparse.tensor import SparseTensor
from oarlock.backends.sparse.threads import share
from oarlock.backends.sparse.window import Window
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array

_CACHE_LINE = 64
_BIAS_ROWS = 16


class Conv:
    """Paddle's Conv2D, Conv3D, SubmConv2D and SubmConv3D. Build it once and call it on each tensor.

    `weight` is `[*kernel, input channels, output channels]`, and `bias` is added at active sites only.
    `strides`, `paddings` and `dilations` hold one number per axis of the kernel, or `ValueError` is raised.
    As in Paddle, `subm` replaces the strides with 1 and the paddings with `kernel // 2`.
    `relu` applies that activation while the rows are still in cache. The weight's dtype is that of the sums.
    """

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        strides: Sequence[int] | None = None,
        paddings: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        subm: bool = False,
        relu: bool = False,
        threads: int = 1,
    ) -> None:
        from oarlock.backends.sparse.products import STRIP_BYTES, convolve  # This imports Numba.

        self._window = Window.of(weight.shape[:-2], strides, paddings, dilations, subm)
        self._relu, self._threads = relu, threads
        self._channels_in, self._channels_out = weight.shape[-2:]
        dtype, lanes = weight.dtype, STRIP_BYTES // weight.itemsize
        # The kernel computes whole strips of output channels, so the last is filled up with zeros.
        filler = (0, -self._channels_out % lanes)
        bias = np.pad(np.zeros(self._channels_out) if bias is None else bias, filler).astype(dtype)
        self._width, self._bias = len(bias), np.tile(bias, _BIAS_ROWS)
        by_tap = np.pad(weight.reshape(-1, *weight.shape[-2:]), [(0, 0), (0, 0), filler])
        strips = by_tap.reshape(*by_tap.shape[:2], -1, lanes).swapaxes(1, 2)
        self._weight = _aligned_empty(strips.shape, dtype)
        self._weight[:] = strips
        constants = (read_only(dtype, 2), read_only(dtype, 4), read_only(dtype), "boolean")
        self._convolve = compiled(convolve, *constants, *PAIR_TYPES, f"{dtype}[:, ::1]")

    @property
    def mixes_samples(self) -> bool:
        """Whether a sample's result depends on its position in the batch and on the other samples.

        A submanifold convolution with an even or dilated kernel changes the grid's size in Paddle, which then
        keeps the output cells whose *row-major number* is that of an input site. This class does the same.
        """
        return self._window.subm and not self._window.keeps_sites

    def __call__(self, x: SparseTensor) -> SparseTensor:
        if x.values.shape[1:] != (self._channels_in,):
            raise InvalidInput(
                f"A sparse convolution over {self._channels_in} channels was given values "
                f"of shape {list(x.values.shape)}."
            )
        values = np.require(x.values, self._weight.dtype, ["C", "A"])
        sites, blocks = rulebook_for(x.sites, self._window, self._threads)
        output = _aligned_empty((len(sites), self._width), values.dtype)

        def fill(block: RowBlock) -> None:
            rows, *pairs = block
            self._convolve(values, self._weight, self._bias, self._relu, *pairs, output[rows])

        share(fill, blocks, self._threads)
        return SparseTensor(sites, np.ascontiguousarray(output[:, : self._channels_out], x.values.dtype))


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """NumPy aligns to 16 bytes only, and a vector that straddles two cache lines takes two loads."""
    size = prod(shape) * dtype.itemsize
    spare = np.empty(size + _CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % _CACHE_LINE
    return spare[start : start + size].view(dtype).reshape(shape)
