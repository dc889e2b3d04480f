"""Open a picture file with Pillow: its pages, which way is up, and what is wrong with it."""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import count, islice
from typing import cast
from zlib import crc32

import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from oarlock.codecs.file_types import IMAGE_WORDS, file_type, why_unknown
from oarlock.errors import InvalidInput, OarlockError, TooLarge


def _avif(file: BytesIO) -> Image.Image:
    from PIL.AvifImagePlugin import AvifImageFile

    return AvifImageFile(file)


def _heic(file: BytesIO) -> Image.Image:
    from pi_heif import HeifImageFile  # It only decodes, and so holds none of pillow-heif's GPL code.

    return cast(Image.Image, HeifImageFile(file))


# Called directly, because `Image.open` would look among all of Pillow's decoders.
_DECODERS: dict[str | None, Callable[[BytesIO], Image.Image]] = {
    "JPEG": JpegImageFile,
    "PNG": PngImageFile,
    "WebP": WebPImageFile,
    "TIFF": TiffImageFile,
    "BMP": BmpImageFile,
    "GIF": GifImageFile,
    "AVIF": _avif,
    "HEIC": _heic,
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
_MAX_JPEG_SCANS = 200
_MAX_TIFF_FRAMES = 2000  # Pillow takes quadratic time to walk them.
_THUMBNAIL_OR_MASK = 0b101  # The bits of NewSubfileType that mark a TIFF frame as no page.
_PNG_DEPTH_AT = 24
_Tag = ExifTags.Base


@contextmanager
def opened(data: bytes, which: str, page: int | None = None) -> Iterator[Image.Image]:
    """The picture, still undecoded. `which` names it in errors, also in those of the block inside.

    Without a `page`, a file of several pages is refused.
    """
    with _decoder(data, which) as image:
        if isinstance(image, TiffImageFile):
            _turn_to(image, page, which)
            _check_samples(image, which)
        elif getattr(image, "is_animated", False):
            kind = file_type(data)
            raise InvalidInput(f"{which} is an animated {kind}; send each frame as a picture of its own.")
        yield image


def count_frames(data: bytes, which: str = "the image") -> int:
    """Only a TIFF has more than one."""
    with _decoder(data, which) as image:
        return len(list(_page_frames(image, which))) or 1 if isinstance(image, TiffImageFile) else 1


def frames_of(data: bytes, which: str, pages: Collection[int]) -> Iterator[tuple[int, Image.Image]]:
    """These pages, undecoded, in one walk through the file. Each holds only until the next."""
    with _decoder(data, which) as image:
        frames = list(_page_frames(image, which)) if isinstance(image, TiffImageFile) else []
        for page in pages:
            if frames:
                image.seek(frames[page])
            yield page, image


def upright_size(image: Image.Image, data: bytes) -> tuple[int, int]:
    """Width and height."""
    return image.size[::-1] if _orientation(image, data) >= 5 else image.size


def turn_upright(image: Image.Image, data: bytes) -> Image.Transpose | None:
    return _UPRIGHT.get(_orientation(image, data))


def tile_pixels(image: Image.Image) -> int:
    """A TIFF is decoded through a buffer of one tile, which may be larger than the picture."""
    if not isinstance(image, TiffImageFile):
        return 0
    return int(image.tag_v2.get(_Tag.TileWidth, 0)) * int(image.tag_v2.get(_Tag.TileLength, 0))


def as_shown(image: Image.Image, data: bytes) -> Image.Image:
    """Mend what Pillow leaves as it was stored. All 16-bit grey comes out in the mode I;16."""
    if isinstance(image, TiffImageFile) and image.mode.startswith("I;16"):
        zero_is_white = image.tag_v2.get(_Tag.PhotometricInterpretation) == 0
        grey = np.asarray(image).astype(np.uint16)
        return Image.fromarray(~grey if zero_is_white else grey)
    if image.format != "PNG" or "transparency" not in image.info:
        return image
    # Pillow scales the pixels to 8 bits, but not the colour that stands for transparent.
    depth, key = data[_PNG_DEPTH_AT], image.info["transparency"]
    if image.mode == "L" and depth < 8:
        top = 2**depth - 1
        image.info["transparency"] = (key & top) * (255 // top)
    elif image.mode == "RGB" and depth == 16:
        low_bytes = PngImageFile(BytesIO(data))
        low_bytes.tile = [tile._replace(args="RGB;16L") for tile in low_bytes.tile]
        high, low = np.divmod(key, 256)
        is_shown = ((np.asarray(image) != high) | (np.asarray(low_bytes) != low)).any(axis=2)
        return Image.fromarray(np.dstack([np.asarray(image), is_shown * np.uint8(255)]))
    return image


@contextmanager
def _decoder(data: bytes, which: str) -> Iterator[Image.Image]:
    kind = file_type(data)
    if kind not in _DECODERS:
        raise InvalidInput(f"{which} {why_unknown(data)}; expected a {IMAGE_WORDS} file.")
    # Every scan is a pass over the whole image, however few bytes it has. Other data holds a few by chance.
    if kind == "JPEG" and _count(data, b"\xff\xda") > _MAX_JPEG_SCANS + len(data) // (32 << 10):
        raise InvalidInput(f"{which} is a JPEG of more than {_MAX_JPEG_SCANS} scans.")
    try:
        with _whole_directories(kind == "TIFF"):
            image = _DECODERS[kind](BytesIO(data))
        with image:
            yield image
    except OarlockError:
        raise
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise TooLarge(f"{which} has more than the {most:,} pixels that a {kind} file may have.") from None
    except MemoryError:
        raise TooLarge(f"there is too little memory to decode {which}.") from None
    except Exception:  # Pillow has no one error for a damaged file.
        raise InvalidInput(f"{which} is a {kind} file that is damaged or cut short.") from None


@contextmanager
def _whole_directories(is_tiff: bool = True) -> Iterator[None]:
    """Where a TIFF's directory is cut, Pillow only warns, and takes the page before it for the last."""
    with warnings.catch_warnings():
        if is_tiff:
            warnings.filterwarnings("error", "(Possibly c|C)orrupt EXIF data|Truncated File Read")
        yield


def _page_frames(image: TiffImageFile, which: str) -> Iterator[int]:
    for frame in count():
        try:
            with _whole_directories():
                image.seek(frame)
        except EOFError:
            return
        if frame == _MAX_TIFF_FRAMES:
            raise TooLarge(f"{which} is a TIFF of more than {_MAX_TIFF_FRAMES} pages, which is the limit.")
        if not image.tag_v2.get(_Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
            yield frame


def _turn_to(image: TiffImageFile, page: int | None, which: str) -> None:
    frames = list(islice(_page_frames(image, which), 2 if page is None else page + 1)) or [0]
    if page is None and len(frames) > 1:
        raise InvalidInput(f"{which} is a TIFF of several pages; send each page as a picture of its own.")
    image.seek(frames[page or 0])


def _check_samples(image: TiffImageFile, which: str) -> None:
    bits = image.tag_v2.get(_Tag.BitsPerSample, (1,))[0]
    is_unsigned = image.tag_v2.get(_Tag.SampleFormat, (1,))[0] == 1
    if not is_unsigned or bits not in (1, 2, 4, 8, 16):
        kind = f"{bits}-bit" if is_unsigned else "signed or floating-point"
        raise InvalidInput(
            f"{which} is a TIFF of {kind} samples, whose black and white are unknown; "
            "save it with 8 or 16 bits, or send it as a tensor."
        )


def _count(data: bytes, marker: bytes) -> int:
    """In steps, since counting holds the GIL."""
    return sum(data.count(marker, at, at + (1 << 20) + 1) for at in range(0, len(data), 1 << 20))


def _orientation(image: Image.Image, data: bytes) -> int:
    """Read without decoding. Like a viewer, this takes damaged EXIF data to mean upright."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    if image.format == "PNG" and (at := data.rfind(b"eXIf")) > 0:
        # Pillow finds a chunk that follows the pixels only by decoding them.
        end = at + 4 + int.from_bytes(data[at - 4 : at])
        if crc32(data[at:end]).to_bytes(4) == data[end : end + 4]:
            image.info["exif"] = data[at + 4 : end]
    with suppress(Exception):
        orientation = Image.Image.getexif(image).get(_Tag.Orientation)
        if isinstance(orientation, int) and orientation in _UPRIGHT:
            return orientation
    return 1
