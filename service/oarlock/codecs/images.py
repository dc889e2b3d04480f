"""Picture files as arrays. Importing this takes a while, so do it on first use, in a thread."""

import numpy as np
from PIL import Image

from oarlock.codecs.image_files import as_shown, opened, tile_pixels, turn_upright, upright_size
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array

_BYTES_PER_PIXEL = 4
_LEAST_SIDE = 8  # Each row and column has a cost of its own, which a sliver's area would hide.


def read_rgb(data: bytes, limit: Limit) -> Array:
    """An upright picture as read-only `[height, width, 3]` bytes, with what is transparent laid on white."""
    with opened(data, "the image") as image:
        width, height = upright_size(image, data)
        limit.check(decoded_bytes(image, width, height), f"an image of {width} x {height} pixels")
        return pixels_of(image, data)


def decoded_bytes(image: Image.Image, width: int, height: int) -> int:
    return max(max(width, _LEAST_SIDE) * max(height, _LEAST_SIDE), tile_pixels(image)) * _BYTES_PER_PIXEL


def pixels_of(
    image: Image.Image,
    data: bytes,
    channels: int = 3,
    keeps_depth: bool = False,
    resize: tuple[tuple[int, int], str] | None = None,
    ground: int = 255,
) -> Array:
    """Upright grey, RGB or RGBA, as `[height, width, channels]`. 16 bits become 8, unless it `keeps_depth`.

    `resize` is a size and one of Pillow's filters. Done here, it saves two copies of a large photo.
    What is transparent is laid on the grey level `ground`.
    """
    turn, layers = turn_upright(image, data), []
    for layer in _layers(as_shown(image, data), channels, ground):
        if layer.mode == "I;16" and not keeps_depth:
            layer = Image.fromarray(np.rint(np.asarray(layer) / np.float32(257)).astype(np.uint8))
        if turn is not None:
            layer = layer.transpose(turn)
        if resize and resize[0] != layer.size:
            layer = layer.resize(resize[0], Image.Resampling[resize[1].upper()])
        layers.append(np.atleast_3d(np.asarray(layer)))
    colours, *alpha = layers
    if colours.shape[2] < min(channels, 3):  # Grey stands for all three colours.
        colours = colours.repeat(3, axis=2)
    if not alpha:
        return colours
    return np.dstack([colours, alpha[0] * np.uint16(257) if colours.itemsize == 2 else alpha[0]])


def _layers(image: Image.Image, channels: int, ground: int) -> list[Image.Image]:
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
        image = Image.new("RGB", image.size, (ground,) * 3)
        image.paste(shown, mask=shown)
    return [_in_mode(image, "L" if channels == 1 or image.mode in ("1", "L") else "RGB")]


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)
