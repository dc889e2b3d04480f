"""JPEG, PNG and WebP files as a tensor. Importing this takes a while, so do it on first use, in a thread."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from zlib import crc32

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from oarlock.codecs.file_types import file_type, why_unknown
from oarlock.codecs.packed import Packed
from oarlock.errors import InvalidInput, OarlockError, TooLarge
from oarlock.spec.image_plan import ImagePlan, as_nchw
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, dense_bytes

# Called directly, because `Image.open` would look among all of Pillow's decoders.
_DECODERS: dict[str | None, Callable[[BytesIO], Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_BYTES_PER_PIXEL = 4
_LEAST_SIDE = 8  # Each row and column has a cost of its own, which a sliver's area would hide.
_MAX_JPEG_SCANS = 200
_STRIP_PIXELS = 1 << 20


def open_images(files: Sequence[bytes], plan: ImagePlan, limit: Limit) -> Packed:
    """The files are the rows of one batch."""
    if len(files) > 1 and "N" not in plan.axes:
        raise InvalidInput(f"it has no batch dimension, so it takes one image, not {len(files)}.")
    sizes, pixel_bytes = [], 0
    for number, data in enumerate(files):
        with _opened(data, number, len(files)) as image:
            width, height = image.size[::-1] if _orientation(image, data) >= 5 else image.size
        sizes.append(plan.size_for(height, width))
        # Resizing passes through an image of the new width and the old height.
        pixel_bytes += max(width, sizes[-1][1], _LEAST_SIDE) * max(height, _LEAST_SIDE) * _BYTES_PER_PIXEL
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
            with _opened(files[number], number, len(files)) as image:
                pixels = _pixels(image, files[number], plan.channels, sizes[0])
            _normalise(pixels, plan, planes)
        return tensor

    return Packed(dense_bytes(shape, plan.dtype), unpack, pixel_bytes)


@contextmanager
def _opened(data: bytes, number: int, count: int) -> Iterator[Image.Image]:
    which, kind = f"image {number + 1}" if count > 1 else "the image", file_type(data)
    if kind not in _DECODERS:
        raise InvalidInput(f"{which} {why_unknown(data)}; expected a JPEG, PNG or WebP file.")
    # Every scan is a pass over the whole image, however few bytes it has. Other data holds a few by chance.
    if kind == "JPEG" and _count(data, b"\xff\xda") > _MAX_JPEG_SCANS + len(data) // (32 << 10):
        raise InvalidInput(f"{which} is a JPEG of more than {_MAX_JPEG_SCANS} scans.")
    try:
        with _DECODERS[kind](BytesIO(data)) as image:
            yield image
    except OarlockError:
        raise
    except MemoryError:
        raise TooLarge(f"there is too little memory to decode {which}.") from None
    except Exception:  # Pillow has no one error for a damaged file.
        raise InvalidInput(f"{which} is a {kind} file that is damaged or cut short.") from None


def _count(data: bytes, marker: bytes) -> int:
    """In steps, since counting holds the GIL."""
    return sum(data.count(marker, at, at + (1 << 20) + 1) for at in range(0, len(data), 1 << 20))


def _orientation(image: Image.Image, data: bytes) -> int:
    """Read without decoding. Like a viewer, this takes damaged EXIF data to mean upright."""
    if image.format == "PNG" and (at := data.rfind(b"eXIf")) > 0:
        # Pillow finds a chunk that follows the pixels only by decoding them.
        end = at + 4 + int.from_bytes(data[at - 4 : at])
        if crc32(data[at:end]).to_bytes(4) == data[end : end + 4]:
            image.info["exif"] = data[at + 4 : end]
    with suppress(Exception):
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if isinstance(orientation, int) and orientation in _UPRIGHT:
            return orientation
    return 1


def _pixels(image: Image.Image, data: bytes, channels: int, size: tuple[int, int]) -> list[Array]:
    """A plane of 8 or 16 bits for each band of grey, RGB or RGBA."""
    turn = _UPRIGHT.get(_orientation(image, data))
    planes: list[Array] = []
    for layer in _layers(image, channels):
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
