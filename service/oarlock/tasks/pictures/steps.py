"""What is done to a picture before a model sees it. Pixels are `[height, width, channels]` throughout.

Toolkits differ in how they round a side and in the library that resizes, and both show in the answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import ceil
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat
from pydantic.dataclasses import dataclass

from oarlock.errors import InvalidInput
from oarlock.spec.image_plan import normalised_levels
from oarlock.spec.tensors import Array

Size = tuple[int, int]
"""Width and height."""
Side = Annotated[int, Field(ge=1, le=1 << 16)]
PerChannel = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Filter = tuple[Literal["OpenCV", "Pillow"], str]
"""A library, and a filter by that library's name for it."""
LINEAR: Filter = ("OpenCV", "linear")
_STRIP_PIXELS = 1 << 18


class Step(ABC):
    def size_after(self, width: int, height: int) -> Size:
        return width, height

    def shift(self, width: int, height: int) -> Size:
        """How far it moves the picture to the right and down."""
        return 0, 0

    @abstractmethod
    def apply(self, pixels: Array) -> Array: ...

    @abstractmethod
    def __str__(self) -> str: ...


@dataclass(frozen=True)
class Resize(Step):
    filter: Filter

    def apply(self, pixels: Array) -> Array:
        return resize(pixels, self.size_after(*size_of(pixels)), self.filter)

    def _said(self, what: str) -> str:
        return f"resize {what} ({' '.join(self.filter)})"


@dataclass(frozen=True)
class Stretch(Resize):
    width: Side
    height: Side

    def size_after(self, width: int, height: int) -> Size:
        return self.width, self.height

    def __str__(self) -> str:
        return self._said(f"to {self.width} x {self.height}")


@dataclass(frozen=True)
class ShortSide(Resize):
    """Paddle's way, which rounds the sides. The long one keeps within `longest`."""

    shortest: Side
    longest: Side | None = None
    multiple_of: Side = 1

    def size_after(self, width: int, height: int) -> Size:
        zoom = self.shortest / min(width, height)
        if self.longest:
            zoom = min(zoom, self.longest / max(width, height))
        return _up_to(round(width * zoom), self.multiple_of), _up_to(round(height * zoom), self.multiple_of)

    def __str__(self) -> str:
        cap = f", the long one to at most {self.longest}" if self.longest else ""
        multiple = f", each up to a multiple of {self.multiple_of}" if self.multiple_of > 1 else ""
        return self._said(f"the short side to {self.shortest}{cap}{multiple}")


@dataclass(frozen=True)
class ShortSideTruncated(ShortSide):
    """The way of torchvision and Hugging Face, which drops the long side's fraction."""

    def size_after(self, width: int, height: int) -> Size:
        short, long = sorted((width, height))
        wanted: float = self.shortest
        if self.longest and long / short * wanted > self.longest:
            wanted = self.longest * short / long
        if round(wanted) != short:
            short, long = max(round(wanted), 1), int(wanted * long / short)
        return (short, long) if width < height else (long, short)


@dataclass(frozen=True)
class Fit(Resize):
    """Keeps the picture's shape, and makes it just fit into a size, or just cover it."""

    width: Side
    height: Side
    covers: bool = False

    def size_after(self, width: int, height: int) -> Size:
        zoom = (max if self.covers else min)(self.width / width, self.height / height)
        return max(round(width * zoom), 1), max(round(height * zoom), 1)

    def __str__(self) -> str:
        return self._said(f"to {'cover' if self.covers else 'fit'} {self.width} x {self.height}")


@dataclass(frozen=True)
class Follow(Resize):
    """A side of -1 follows the picture's shape, to the nearest `multiple_of`."""

    width: int
    height: int
    multiple_of: int = 1

    def size_after(self, width: int, height: int) -> Size:
        zoom = self.height / height if self.height > 0 else self.width / width if self.width > 0 else 1

        def side(wanted: int, own: int) -> int:
            return (
                wanted if wanted > 0 else max(int(own * zoom / self.multiple_of + 0.5), 1) * self.multiple_of
            )

        return side(self.width, width), side(self.height, height)

    def __str__(self) -> str:
        free = f"a multiple of {self.multiple_of}" if self.multiple_of > 1 else "any"
        return self._said(
            "to {} x {}".format(*(side if side > 0 else free for side in (self.width, self.height)))
        )


@dataclass(frozen=True)
class Crop(Step):
    width: Side
    height: Side
    pads: bool = False
    """A picture that is too small gets a black border, and is not refused."""

    def size_after(self, width: int, height: int) -> Size:
        return self.width, self.height

    def apply(self, pixels: Array) -> Array:
        width, height = size_of(pixels)
        if width < self.width or height < self.height:
            if not self.pads:
                raise InvalidInput(
                    f"the image has {width} x {height} pixels where the export crops "
                    f"{self.width} x {self.height}; send a larger one."
                )
            lacking = (max(self.height - height, 0), max(self.width - width, 0), 0)
            return self.apply(np.pad(pixels, [(gap - gap // 2, gap // 2) for gap in lacking]))
        left, top = (-each for each in self.shift(width, height))
        return pixels[top : top + self.height, left : left + self.width]

    def shift(self, width: int, height: int) -> Size:
        return -((width - self.width) // 2), -((height - self.height) // 2)

    def __str__(self) -> str:
        return f"crop the middle {self.width} x {self.height}"


@dataclass(frozen=True)
class CropRounded(Crop):
    """torchvision's way, which rounds half a pixel to the even one."""

    def shift(self, width: int, height: int) -> Size:
        return -round((width - self.width) / 2), -round((height - self.height) / 2)


@dataclass(frozen=True)
class Letterbox(Step):
    """Pads on all sides to at least a size. An odd pixel goes right or below."""

    width: Side
    height: Side
    fill: tuple[FiniteFloat, ...]
    """From 0 to 255, for all channels or for each."""
    stride: Side | None = None
    """With one, whole strides of the padding are left out."""

    def size_after(self, width: int, height: int) -> Size:
        def side(own: int, wanted: int) -> int:
            lacking = max(wanted - own, 0)
            return own + (lacking % self.stride if self.stride else lacking)

        return side(width, self.width), side(height, self.height)

    def shift(self, width: int, height: int) -> Size:
        padded = self.size_after(width, height)
        return (padded[0] - width) // 2, (padded[1] - height) // 2

    def apply(self, pixels: Array) -> Array:
        width, height = size_of(pixels)
        left, top = self.shift(width, height)
        canvas = np.empty((*self.size_after(width, height)[::-1], pixels.shape[2]), pixels.dtype)
        canvas[0] = np.multiply(self.fill, 257 if pixels.dtype == np.uint16 else 1)
        canvas[1:] = canvas[0]
        canvas[top : top + height, left : left + width] = pixels
        return canvas

    def __str__(self) -> str:
        size = f"a multiple of {self.stride}" if self.stride else f"{self.width} x {self.height}"
        return f"pad on all sides with {', '.join(f'{level:g}' for level in self.fill)} to {size}"


@dataclass(frozen=True)
class Normalise(Step):
    scale: FiniteFloat
    mean: tuple[FiniteFloat, ...]
    std: tuple[FiniteFloat, ...]
    """Like `mean`, one for each channel."""
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if 0 in self.std:
            raise ValueError("std cannot be 0")

    def apply(self, pixels: Array) -> Array:
        # Channel by channel, since NumPy is slow over a last axis of 3, and most models want planes anyway.
        planes = np.empty((len(self.mean), *pixels.shape[:2]), self.dtype)
        self.write(pixels, planes)
        return planes.transpose(1, 2, 0)

    def write(self, pixels: Array, planes: Array) -> None:
        rows = max(_STRIP_PIXELS // pixels.shape[1], 1)  # `take` makes an index of 8 bytes of each pixel.
        for plane, band, mean, std in zip(
            planes, pixels.transpose(2, 0, 1), self.mean, self.std, strict=True
        ):
            if band.dtype.kind == "f":
                plane[:] = (band * self.scale - mean) / std
                continue
            table = normalised_levels(self.scale, mean, std, self.dtype, 256**band.itemsize)
            for at in range(0, len(band), rows):
                table.take(band[at : at + rows], out=plane[at : at + rows], mode="wrap")

    def __str__(self) -> str:
        return f"normalise: (pixel * {self.scale:.6g} - {list(self.mean)}) / {list(self.std)}"


@dataclass(frozen=True)
class Pad(Step):
    """At the right and below, to a whole number of `width` and of `height`."""

    width: Side
    height: Side
    fill: PerChannel = (0, 0, 0)

    def size_after(self, width: int, height: int) -> Size:
        return _up_to(width, self.width), _up_to(height, self.height)

    def apply(self, pixels: Array) -> Array:
        width, height = size_of(pixels)
        canvas = np.empty((3, *self.size_after(width, height)[::-1]), np.float32).transpose(1, 2, 0)
        canvas[height:] = canvas[:, width:] = self.fill
        canvas[:height, :width] = pixels
        return canvas

    def __str__(self) -> str:
        return f"pad right and below with {list(self.fill)} to a multiple of {self.width} x {self.height}"


@dataclass(frozen=True)
class ToBgr(Step):
    def apply(self, pixels: Array) -> Array:
        return pixels[:, :, [2, 1, 0, 3]] if pixels.shape[2] == 4 else pixels[:, :, ::-1]

    def __str__(self) -> str:
        return "reorder to BGR"


def resize(pixels: Array, size: Size, how: Filter) -> Array:
    library, name = how
    if size == size_of(pixels):
        return pixels
    if library == "Pillow":
        from PIL import Image

        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling[name.upper()]))
    import cv2

    resized = cv2.resize(pixels, size, interpolation=getattr(cv2, f"INTER_{name.upper()}"))
    return np.asarray(resized).reshape(*size[::-1], *pixels.shape[2:])  # OpenCV drops an axis of one channel.


def resize_to_cover(how: Filter, width: int, height: int) -> Step:
    """Before a centre crop, as torchvision and timm do it."""
    return ShortSideTruncated(how, width) if width == height else Fit(how, width, height, covers=True)


def size_after(steps: Sequence[Step], size: Size) -> Size:
    for step in steps:
        size = step.size_after(*size)
    return size


def per_channel(term: Any) -> Any:
    """Exporters give one number for all channels, or a list."""
    values = term if isinstance(term, list | tuple) else [term]
    if len(values) not in (1, 3):
        raise ValueError(f"{len(values)} numbers for 3 channels")
    return tuple(values) * (3 // len(values))


def size_of(pixels: Array) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _up_to(side: int, multiple: int) -> int:
    return max(ceil(side / multiple), 1) * multiple
