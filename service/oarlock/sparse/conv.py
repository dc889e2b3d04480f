"""Sparse and submanifold convolution."""

from collections.abc import Sequence

import numpy as np

from oarlock.errors import InvalidInput
from oarlock.sparse.rulebook import rulebook_for
from oarlock.sparse.tensor import SparseTensor
from oarlock.sparse.window import Window
from oarlock.tensors import Array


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
        rulebook = rulebook_for(x.sites, self._window)
        sites = x.sites if rulebook.sites is None else rulebook.sites
        output = np.zeros((len(sites), channels_out), x.values.dtype)
        for weight, (sources, targets) in zip(self._weight, rulebook.pairs, strict=True):
            output[targets] += x.values[sources] @ weight
        if self._bias is not None:
            output += self._bias
        return SparseTensor(sites, output)
