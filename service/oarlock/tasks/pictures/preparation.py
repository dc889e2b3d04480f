"""A picture as one input's tensor, by a list of steps. Exporters' files and `image:` each give one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oarlock.codecs.input_files import Files, about, lone_input
from oarlock.errors import InvalidInput
from oarlock.spec.description import InputSpec
from oarlock.spec.image_plan import as_nchw, plan_for
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import ImageOptions
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Array, Tensor
from oarlock.tasks.pictures.steps import (
    CropRounded,
    Filter,
    Fit,
    Follow,
    Letterbox,
    Normalise,
    Pad,
    Resize,
    Size,
    Step,
    ToBgr,
    resize_to_cover,
    size_after,
    size_of,
)


class Frame(NamedTuple):
    """A picture's sizes on its way to the model, by which a task takes its results back to the picture."""

    sent: Size
    resized: Size
    """After the last resize, before any padding."""
    fed: Size
    origin: Size
    """Where the resized picture begins in the model's input."""

    @property
    def zoom(self) -> Array:
        """From the model's input to the picture as it was sent, across and down."""
        return np.asarray(np.divide(self.sent, self.resized))

    def to_sent(self, points: Array) -> Array:
        """From the model's input to the picture as it was sent. The last axis holds x and y in turn."""
        pairs = points.shape[-1] // 2
        return np.asarray((points - self.origin * pairs) * np.tile(self.zoom, pairs))


@dataclass(frozen=True, slots=True)
class Preparation:
    steps: Sequence[Step]
    axes: str = "NCHW"
    dtype: str = "float32"
    channels: int = 3
    """Grey, RGB or RGBA."""
    keeps_depth: bool = False
    """Whether a picture of 16 bits is not first cut to the 8 that exporters' toolkits read."""

    def said(self) -> list[str]:
        colours = {1: "grey", 3: "RGB", 4: "RGBA"}[self.channels]
        return [f"decode to {colours}", *map(str, self.steps)]

    def of_file(self, data: bytes, limit: Limit) -> tuple[Array, Frame]:
        frame, _ = self.measure(data, limit, "the image")
        return self.of_files([data], frame.fed), frame

    def of_files(self, files: Sequence[bytes], fed: Size) -> Array:
        """The rows of one batch. They have been measured, and each comes out at the size `fed`."""
        from oarlock.codecs.image_files import opened, upright_size

        tensor = self._empty(len(files), fed)
        for at, planes in enumerate(as_nchw(tensor, self.axes)):
            with opened(files[at], _which(at, files)) as image:
                pixels, steps = self._decode(image, files[at], upright_size(image, files[at]))
            _write(pixels, steps, planes)
        return tensor

    def of_pixels(self, rgb: Array, limit: Limit) -> tuple[Array, Frame]:
        frame, steps = self._frame(size_of(rgb), limit), self.steps
        if self.channels != 3:
            from PIL import Image

            rgb, steps = self._decode(Image.fromarray(rgb), b"", frame.sent)
        tensor = self._empty(1, frame.fed)
        _write(rgb, steps, as_nchw(tensor, self.axes)[0])
        return tensor, frame

    def _decode(self, image: Any, data: bytes, sent: Size) -> tuple[Array, Sequence[Step]]:
        """Its pixels, and the steps that are left. Pillow takes a first resize of its own on the way."""
        from oarlock.codecs.images import pixels_of

        steps, resize = self.steps, None
        if steps and isinstance(first := steps[0], Resize) and first.filter[0] == "Pillow":
            steps, resize = steps[1:], (first.size_after(*sent), first.filter[1])
        return pixels_of(image, data, self.channels, self.keeps_depth, resize), steps

    def measure(self, data: bytes, limit: Limit, which: str) -> tuple[Frame, int]:
        """From the file's header alone, its sizes and the bytes that decoding it takes."""
        from oarlock.codecs.image_files import opened, upright_size
        from oarlock.codecs.images import decoded_bytes

        with opened(data, which) as image:
            width, height = sent = upright_size(image, data)
            # Pillow resizes through an image of the new width and the old height.
            size = decoded_bytes(image, max(width, size_after(self.steps[:1], sent)[0]), height)
        limit.check(size, f"an image of {width} x {height} pixels")
        return self._frame(sent, limit), size

    def _frame(self, sent: Size, limit: Limit) -> Frame:
        """A sliver grows enormous when its short side is brought up to size, so each step's is checked."""
        size = resized = sent
        depth, left, top = 1, 0, 0
        for step in self.steps:
            right, down = step.shift(*size)
            left, top = left + right, top + down
            width, height = size = step.size_after(*size)
            resized = size if isinstance(step, Resize) else resized
            depth = DTYPES[self.dtype].itemsize if isinstance(step, Normalise | Pad) else depth
            limit.check(
                width * height * self.channels * depth, f"the image, prepared at {width} x {height} pixels,"
            )
        limit.check(self.tensor_bytes(size), "the image's tensor")
        return Frame(sent, resized, size, (left, top))

    def tensor_bytes(self, size: Size) -> int:
        return size[0] * size[1] * self.channels * DTYPES[self.dtype].itemsize

    def _empty(self, count: int, size: Size) -> Array:
        sizes = {"N": count, "C": self.channels, "W": size[0], "H": size[1]}
        return np.empty([sizes[axis] for axis in self.axes], self.dtype)


def _write(pixels: Array, steps: Sequence[Step], planes: Array) -> None:
    """A last normalisation writes straight into the tensor, so that a large one is never held twice."""
    for step in steps[:-1]:
        pixels = step.apply(pixels)
    if steps and isinstance(steps[-1], Normalise):
        steps[-1].write(pixels, planes)
    else:
        planes[:] = (steps[-1].apply(pixels) if steps else pixels).transpose(2, 0, 1)


def from_settings(spec: InputSpec) -> Preparation:
    """By the input's `image:` in model.yaml, or the defaults of that."""
    plan = plan_for(spec)
    steps = _resizing(plan.options, *plan.size[::-1])
    if plan.bands[0]:
        steps.append(ToBgr())
    if not plan.takes_16_bits:
        scales, mean, std = zip(*map(plan.terms, range(plan.channels)), strict=True)
        steps.append(Normalise(scales[0], mean, std, spec.dtype))
    return Preparation(steps, plan.axes, spec.dtype, plan.channels, keeps_depth=True)


def _resizing(options: ImageOptions, width: int, height: int) -> list[Step]:
    name = options.filter.removeprefix("opencv-")
    how: Filter = ("Pillow" if name == options.filter else "OpenCV", name)
    if options.fit == "crop":
        larger = (int(side / options.crop_pct) for side in (width, height))
        return [resize_to_cover(how, *larger), CropRounded(width, height)]
    if options.fit == "letterbox":
        return [Fit(how, width, height), Letterbox(width, height, (options.fill,))]
    is_needed = (width, height) != (-1, -1) or options.multiple_of > 1
    return [Follow(how, width, height, options.multiple_of)] if is_needed else []


def read_pictures(files: Files, signature: Signature, limit: Limit, beside: int = 0) -> dict[str, Tensor]:
    """Each input's files as the rows of a batch. `beside` is the size of the request's other tensors.

    Every size is checked before any picture is decoded.
    """
    batches: dict[str, tuple[Preparation, list[bytes], Size]] = {}
    decoded = count = 0
    for name, group in files.items():
        spec = signature.input(lone_input(signature) if name is None else name)
        with about(spec.name):
            preparation, sizes = from_settings(spec), []
            if len(group) > 1 and "N" not in preparation.axes:
                raise InvalidInput(f"it has no batch dimension, so it takes one image, not {len(group)}.")
            for at, data in enumerate(group):
                frame, size = preparation.measure(data, limit, _which(at, group))
                limit.check(decoded := decoded + size, f"{(count := count + 1)} decoded images")
                sizes.append(list(frame.fed[::-1]))
                if sizes[-1] != sizes[0]:
                    raise InvalidInput(
                        f"image 1 has the size {sizes[0]} and image {at + 1} has {sizes[-1]}; "
                        "send them apart, or set a full `size` under `image:` in model.yaml."
                    )
                beside += preparation.tensor_bytes(frame.fed)
        batches[spec.name] = preparation, group, frame.fed
    limit.check(beside, "The request's tensors")
    tensors: dict[str, Tensor] = {}
    for name, (preparation, group, fed) in batches.items():
        with about(name):
            tensors[name] = preparation.of_files(group, fed)
    return tensors


def _which(at: int, group: Sequence[bytes]) -> str:
    return f"image {at + 1}" if len(group) > 1 else "the image"
