"""Picture files as arrays. Importing this takes a while, so do it on first use, in a thread."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from oarlock.codecs.image_files import as_shown, opened, tile_pixels, turn_upright, upright_size
from oarlock.codecs.packed import Packed
from oarlock.errors import InvalidInput
from oarlock.spec.image_plan import ImagePlan, as_nchw
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, dense_bytes

_BYTES_PER_PIXEL = 4
_LEAST_SIDE = 8  # Each row and column has a cost of its own, which a sliver's area would hide.
_STRIP_PIXELS = 1 << 20


def read_rgb(data: bytes, limit: Limit, page: int | None = None) -> Array:
    """An upright picture as read-only `[height, width, 3]` bytes, with what is transparent laid on white.

    `page` counts from 0. Without it, a file of several pages is refused.
    """
    with opened(data, f"page {page + 1}" if page else "the image", page) as image:
        width, height = upright_size(image, data)
        limit.check(_decoded_bytes(image, width, height), f"an image of {width} x {height} pixels")
        turn = turn_upright(image, data)
        (colours,) = _layers(as_shown(image, data), 3)
        if colours.mode == "I;16":
            colours = Image.fromarray(np.rint(np.asarray(colours) / np.float32(257)).astype(np.uint8))
        return np.asarray(_in_mode(colours if turn is None else colours.transpose(turn), "RGB"))


def read_size(data: bytes) -> tuple[int, int]:
    """The upright picture's width and height, from its header."""
    with opened(data, "the image") as image:
        return upright_size(image, data)


def from_rgb(rgb: Array, plan: ImagePlan) -> Array:
    """The tensor of one picture that is decoded already."""
    size = plan.size_for(*rgb.shape[:2])
    tensor = np.empty(plan.shape_for(1, *size), plan.dtype)
    _normalise(_pixels(Image.fromarray(rgb), b"", plan.channels, size), plan, as_nchw(tensor, plan.axes)[0])
    return tensor


def open_images(files: Sequence[bytes], plan: ImagePlan, limit: Limit) -> Packed:
    """The files are the rows of one batch."""
    if len(files) > 1 and "N" not in plan.axes:
        raise InvalidInput(f"it has no batch dimension, so it takes one image, not {len(files)}.")
    sizes, pixel_bytes = [], 0
    for number, data in enumerate(files):
        with opened(data, _which(number, len(files))) as image:
            width, height = upright_size(image, data)
            sizes.append(plan.size_for(height, width))
            # Resizing passes through an image of the new width and the old height.
            pixel_bytes += _decoded_bytes(image, max(width, sizes[-1][1]), height)
        what = f"{len(sizes)} decoded images" if number else f"an image of {width} x {height} pixels"
        limit.check(pixel_bytes, what)
        if sizes[-1] != sizes[0]:
            raise InvalidInput(
                f"image 1 has the size {list(sizes[0])} and image {number + 1} has {list(sizes[-1])}; "
                "send them apart, or set a full `size` under `image:` in model.yaml."
            )
    shape = plan.shape_for(len(files), *sizes[0])

    def unpack() -> Array:
        tensor = np.empty(shape, plan.dtype)
        for number, planes in enumerate(as_nchw(tensor, plan.axes)):
            with opened(files[number], _which(number, len(files))) as image:
                pixels = _pixels(image, files[number], plan.channels, sizes[0])
            _normalise(pixels, plan, planes)
        return tensor

    return Packed(dense_bytes(shape, plan.dtype), unpack, pixel_bytes)


def _which(number: int, count: int) -> str:
    return f"image {number + 1}" if count > 1 else "the image"


def _decoded_bytes(image: Image.Image, width: int, height: int) -> int:
    return max(max(width, _LEAST_SIDE) * max(height, _LEAST_SIDE), tile_pixels(image)) * _BYTES_PER_PIXEL


def _pixels(image: Image.Image, data: bytes, channels: int, size: tuple[int, int]) -> list[Array]:
    """A plane of 8 or 16 bits for each band of grey, RGB or RGBA."""
    turn = turn_upright(image, data)
    planes: list[Array] = []
    for layer in _layers(as_shown(image, data), channels):
        upright = layer if turn is None else layer.transpose(turn)
        resized = (
            upright if upright.size == size[::-1] else upright.resize(size[::-1], Image.Resampling.BILINEAR)
        )
        planes.extend(np.moveaxis(np.atleast_3d(np.asarray(resized)), 2, 0))
    return planes[:1] * (channels - len(planes)) + planes  # Grey stands for all three colours.


def _layers(image: Image.Image, channels: int) -> list[Image.Image]:
    """The colours, and for four channels the alpha apart, since Pillow would weight the colours by it."""
    if image.mode == "I;16":  # Pillow's conversions clip this mode, and do not scale it.
        grey = np.asarray(image)
        is_shown = grey != image.info.get("transparency", -1)
        if channels == 4:
            return [image, Image.fromarray(is_shown * np.uint8(255))]
        return [image if is_shown.all() else Image.fromarray(np.where(is_shown, grey, np.uint16(65535)))]
    if channels == 4:
        image = _in_mode(image, "RGBA")
        return [image.convert("RGB"), image.getchannel("A")]
    if image.has_transparency_data:
        shown = _in_mode(image, "RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(shown, mask=shown)
    return [_in_mode(image, "L" if channels == 1 or image.mode in ("1", "L") else "RGB")]


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _normalise(pixels: list[Array], plan: ImagePlan, planes: Array) -> None:
    rows = max(_STRIP_PIXELS // planes.shape[2], 1)
    for channel, band in enumerate(plan.bands):
        table = plan.table(channel, 256 ** pixels[band].itemsize)
        for at in range(0, planes.shape[1], rows):
            planes[channel, at : at + rows] = table.take(pixels[band][at : at + rows])
