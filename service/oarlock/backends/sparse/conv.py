"""Sparse and submanifold convolution."""

from collections.abc import Sequence

import numpy as np

from oarlock.backends.sparse.rulebook import rulebook_for
from oarlock.backends.sparse.tensor import SparseTensor
from oarlock.backends.sparse.window import Window
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array


class Conv:
    """Paddle's Conv2D, Conv3D, SubmConv2D and SubmConv3D. Build it once and call it on each tensor.

    `weight` is `[*kernel, input channels, output channels]`, and `bias` is added at active sites only.
    `strides`, `paddings` and `dilations` hold one number per axis of the kernel, or `ValueError` is raised.
    As in Paddle, `subm` replaces the strides with 1 and the paddings with `kernel // 2`.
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
    ) -> None:
        self._window = Window.of(weight.shape[:-2], strides, paddings, dilations, subm)
        self._weight = np.ascontiguousarray(weight).reshape(-1, *weight.shape[-2:])
        self._bias = bias

    @property
    def mixes_samples(self) -> bool:
        """Whether a sample's result depends on its position in the batch and on the other samples.

        A submanifold convolution with an even or dilated kernel changes the grid's size in Paddle, which then
        keeps the output cells whose *row-major number* is that of an input site. This class does the same.
        """
        return self._window.subm and not self._window.keeps_sites

    def __call__(self, x: SparseTensor) -> SparseTensor:
        _, channels_in, channels_out = self._weight.shape
        if x.values.shape[1:] != (channels_in,):
            raise InvalidInput(
                f"A sparse convolution over {channels_in} channels was given values "
                f"of shape {list(x.values.shape)}."
            )
        sites, blocks = rulebook_for(x.sites, self._window)
        values = np.ascontiguousarray(x.values)
        weights = list(self._weight.astype(values.dtype, copy=False))
        longest = max((len(block.sources) for block in blocks), default=0)
        gathered = np.empty((longest, channels_in), values.dtype)
        products = np.empty((longest, channels_out), values.dtype)
        output = np.empty((len(sites), channels_out), values.dtype)
        for block in blocks:
            size = len(block.sources)
            # The rows are in range; "clip" only spares the copy that the default mode makes of `out`.
            values.take(block.sources, axis=0, out=gathered[:size], mode="clip")
            for tap, pairs in block.taps:
                gathered[pairs].dot(weights[tap], out=products[pairs])
            sums = block.scatter @ products[:size]
            if self._bias is None:
                output[block.rows] = sums
            else:
                np.add(sums, self._bias, out=output[block.rows])
        return SparseTensor(sites, output)
