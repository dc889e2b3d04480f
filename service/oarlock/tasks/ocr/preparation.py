"""RGB pixels as the one input of a detector, a recogniser or a line-orientation model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import ceil

import numpy as np

from oarlock.spec.image_plan import ImagePlan
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, dense_bytes
from oarlock.tasks.ocr.settings import FixedSize, SideLimit

WIDEST_LINE = 3200
_BUCKETS_PER_DOUBLING = 8  # Padding then adds a sixteenth to the work, on average.


@dataclass(frozen=True, slots=True)
class Colours:
    """`mean` and `std` are in the order of the tensor's channels."""

    is_bgr: bool = True
    scale: float = 1 / 255
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.5, 0.5, 0.5)

    def tensor(self, pixels: Array, height: int, width: int, padded_width: int, limit: Limit) -> Array:
        """The pixels resized, normalised and then padded on the right with zeros."""
        import cv2

        limit.check(3 * height * padded_width * 4, f"A tensor of {padded_width} x {height} pixels")
        bands = cv2.split(cv2.resize(pixels, (width, height)))
        tensor = np.zeros((1, 3, height, padded_width), np.float32)
        for channel, band in enumerate(bands[::-1] if self.is_bgr else bands):
            table = (np.arange(256) * self.scale - self.mean[channel]) / self.std[channel]
            tensor[0, channel, :, :width] = cv2.LUT(band, table.astype(np.float32))
        return tensor

    def __str__(self) -> str:
        order = "BGR" if self.is_bgr else "RGB"
        return f"normalise {order}: scale {self.scale:.4g}, mean {list(self.mean)}, std {list(self.std)}"


class Preparation(ABC):
    @abstractmethod
    def steps(self) -> list[str]: ...

    @abstractmethod
    def of_pixels(self, pixels: Array, limit: Limit) -> Array: ...

    def of_file(self, data: bytes, limit: Limit) -> Array:
        from oarlock.codecs.images import read_rgb

        return self.of_pixels(read_rgb(data, limit), limit)


@dataclass(frozen=True)
class PagePreparation(Preparation):
    size: SideLimit | FixedSize
    colours: Colours

    def steps(self) -> list[str]:
        return [str(self.size), str(self.colours)]

    def of_pixels(self, pixels: Array, limit: Limit) -> Array:
        height, width = self.size.size_for(*pixels.shape[:2])
        return self.colours.tensor(pixels, height, width, width, limit)


@dataclass(frozen=True)
class LinePreparation(Preparation):
    """A line keeps its shape at the model's height. One that is then too wide is squeezed."""

    height: int
    least_width: int
    most_width: int
    colours: Colours

    def steps(self) -> list[str]:
        widths = f"a bucket from {self.least_width} to " if self.least_width < self.most_width else ""
        return [f"resize to height {self.height}", str(self.colours), f"pad to {widths}{self.most_width}"]

    def of_pixels(self, pixels: Array, limit: Limit) -> Array:
        width = min(ceil(self.height * pixels.shape[1] / pixels.shape[0]), self.most_width)
        return self.colours.tensor(pixels, self.height, width, self.bucket(width), limit)

    def bucket(self, width: int) -> int:
        """Padding changes a recogniser's scores, so a line's padded width follows from that line alone."""
        step = max((1 << width.bit_length() - 1) // _BUCKETS_PER_DOUBLING, 32)
        return min(max(ceil(width / step) * step, self.least_width), self.most_width)


@dataclass(frozen=True)
class PlannedPreparation(Preparation):
    """By the `image:` of model.yaml."""

    plan: ImagePlan

    def steps(self) -> list[str]:
        return ["prepare as `image:` in model.yaml says"]

    def of_pixels(self, pixels: Array, limit: Limit) -> Array:
        from oarlock.codecs.images import from_rgb

        shape = self.plan.shape_for(1, *self.plan.size_for(*pixels.shape[:2]))
        limit.check(dense_bytes(shape, self.plan.dtype), "The picture's tensor")
        return from_rgb(pixels, self.plan)

    def of_file(self, data: bytes, limit: Limit) -> Array:
        from oarlock.codecs.images import open_images

        packed = open_images([data], self.plan, limit)
        limit.check(packed.size, "The picture's tensor")
        return np.asarray(packed.unpack())
