"""How pixels become an input's tensor: the `image:` settings, completed from the input's shape and dtype."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, LoadError
from oarlock.spec.casting import cast
from oarlock.spec.description import InputSpec, Shape
from oarlock.spec.manifest import ImageOptions
from oarlock.spec.tensors import DTYPES, Array

# The sizes that a channel dimension can have, likeliest first: [-1, 3, 4, 4] is three channels of 4 x 4.
_CHANNEL_SIZES = ((1, 3), (4,), (-1,))


class _Unfit(Exception):
    """The key under `image:` that is at fault, or "", and why."""


@dataclass(frozen=True, slots=True)
class ImagePlan:
    axes: str
    """NCHW, NHWC, CHW, HWC or NHW."""
    channels: int
    size: tuple[int, int]
    """Height and width; -1 follows the image."""
    dtype: np.dtype[Any]
    options: ImageOptions

    @property
    def bands(self) -> tuple[int, ...]:
        """For each channel of the tensor, its place in grey, RGB or RGBA. The mapping is its own inverse."""
        is_swapped = self.options.color == "BGR" and self.channels > 1
        return ((2, 1, 0, 3) if is_swapped else (0, 1, 2, 3))[: self.channels]

    def terms(self, channel: int) -> tuple[float, float, float]:
        """The channel's scale, mean and std."""
        mean, std = (
            term[channel % len(term)] if isinstance(term, tuple) else term
            for term in (self.options.mean, self.options.std)
        )
        return self.options.scale or (1 / 255 if self.dtype.kind == "f" else 1), mean, std

    @property
    def takes_16_bits(self) -> bool:
        """Whether a 16-bit picture's values go to the model as they are."""
        return self.dtype == np.uint16 and not self.options.model_fields_set & {"scale", "mean", "std"}


@lru_cache(maxsize=64)
def normalised_levels(scale: float, mean: float, std: float, dtype: str, levels: int = 256) -> Array:
    """A tensor's value for each level of a pixel. A pixel runs from 0 to 255, whatever its depth."""
    values = (np.linspace(0, 255, levels) * scale - mean) / std
    return cast(values if DTYPES[dtype].kind == "f" else np.rint(values), DTYPES[dtype])


def as_nchw(array: Array, axes: str) -> Array:
    """A view of an array that is laid out as `axes`."""
    missing = "".join(axis for axis in "NC" if axis not in axes)
    return array[(np.newaxis,) * len(missing)].transpose([(missing + axes).index(axis) for axis in "NCHW"])


def axes_of(shape: Shape, layout: str | None = None) -> list[str]:
    """The likeliest ways to read a shape as images: none, one, or two where it is ambiguous."""
    if len(shape) not in (3, 4):
        return []
    if len(shape) == 3 and shape[0] not in (3, 4) and shape[2] not in (1, 3, 4, -1):
        return ["NHW"]
    readings = [axes[-len(shape) :] for axes in ([layout] if layout else ["NCHW", "NHWC"])]
    for sizes in _CHANNEL_SIZES:
        if fitting := [axes for axes in readings if shape[axes.index("C")] in sizes]:
            return fitting
    return []


def plan_for(spec: InputSpec) -> ImagePlan:
    try:
        return _plan(spec)
    except _Unfit as unfit:
        raise InvalidInput(f"it cannot take an image: {unfit.args[1]}") from None


def check_image_settings(spec: InputSpec, key: str) -> InputSpec:
    """At load: `key` is where the input stands in its settings file."""
    try:
        if spec.image is not None:
            _plan(spec)
    except _Unfit as unfit:
        raise LoadError(f"{key}.image{unfit.args[0] and '.'}{unfit.args[0]}: {unfit.args[1]}") from None
    return spec


def _plan(spec: InputSpec) -> ImagePlan:
    options, dtype = spec.image or ImageOptions(), DTYPES[spec.dtype]
    if dtype.kind not in "iuf":
        raise _Unfit("", f"pixels are numbers, and the input's dtype is {spec.dtype}.")
    shape = (-1, -1, -1, -1) if spec.shape is None else spec.shape
    axes = _axes(shape, options)
    sizes = dict(zip(axes, shape, strict=True))
    size = _size((sizes["H"], sizes["W"]), options)
    plan = ImagePlan(axes, _channels(sizes.get("C", 1), options), size, dtype, options)
    for channel in range(plan.channels):
        try:
            normalised_levels(*plan.terms(channel), spec.dtype)
        except InvalidInput:
            raise _Unfit(
                "",
                f"(pixel * scale - mean) / std does not fit {spec.dtype} for every pixel from 0 to 255; "
                "set `scale`, `mean` or `std` under `image:` in model.yaml.",
            ) from None
    return plan


def _axes(shape: Shape, options: ImageOptions) -> str:
    if len(shape) not in (3, 4):
        raise _Unfit("", f"images have 3 or 4 dimensions, and the input's shape is {list(shape)}.")
    readings = axes_of(shape, options.layout)
    if len(readings) > 1:
        raise _Unfit(
            "layout",
            f"shape {list(shape)} may be NCHW or NHWC; set `layout` under `image:` in model.yaml.",
        )
    if not readings and options.layout:
        raise _Unfit("layout", f"as {options.layout}, shape {list(shape)} does not have 1, 3 or 4 channels.")
    if not readings:
        raise _Unfit("", f"shape {list(shape)} does not have 1, 3 or 4 channels, as NCHW or as NHWC.")
    return readings[0]


def _channels(channels: int, options: ImageOptions) -> int:
    for key in ("mean", "std"):
        term = getattr(options, key)
        if not isinstance(term, tuple) or len(term) == 1:
            continue
        if channels == -1 and len(term) in (3, 4):
            channels = len(term)
        if len(term) != channels:
            wanted = "3 or 4" if channels == -1 else channels
            raise _Unfit(key, f"it lists {len(term)} values; give one, or one for each channel ({wanted}).")
    return 3 if channels == -1 else channels


def _size(fixed: tuple[int, int], options: ImageOptions) -> tuple[int, int]:
    size = options.size or fixed
    if 0 in fixed:
        raise _Unfit("", f"the input's height and width are {list(fixed)}, which leaves no room for a pixel.")
    if any(own not in (-1, given) for own, given in zip(fixed, size, strict=True)):
        raise _Unfit("size", f"{list(size)} does not fit the input's height and width, {list(fixed)}.")
    if -1 in size and options.fit != "stretch":
        raise _Unfit("fit", f"{options.fit} needs a `size` with both height and width.")
    if -1 not in size and any(side % options.multiple_of for side in size):
        raise _Unfit(
            "multiple_of", f"the size is {list(size)}, which is no multiple of {options.multiple_of}."
        )
    return size
