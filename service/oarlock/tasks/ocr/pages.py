"""The pages of a picture, a TIFF or a PDF."""

from typing import Any

import numpy as np
from PIL import Image

from oarlock.codecs.file_types import IMAGE_TYPES, IMAGE_WORDS, file_type, why_unknown
from oarlock.codecs.image_files import count_frames, frames_of, opened, upright_size
from oarlock.codecs.images import decoded_bytes, pixels_of
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr import pdf
from oarlock.tasks.ocr.settings import page_ranges
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.steps import LINEAR, Size, resize

_GROUNDS = (255, 0, 128, 192, 64)
_LEAST_CONTRAST = 60
_LEAST_STRETCH, _MOST_STRETCH = 1.2, 4.5


def list_pages(data: bytes, which: str, wanted: str | None, most: int, limit: Limit) -> tuple[list[int], int]:
    """The pages to read, from 0, and how many the file has. It checks their sizes, and draws none."""

    def choose(count: int) -> list[int]:
        numbers: set[int] = set()
        for first, last in page_ranges(wanted) if wanted else [(1, count)]:
            if first > count:
                raise InvalidInput(f"Page {first} is asked for, and {which.lower()} has {count}.")
            numbers.update(range(first - 1, min(last, count)))
        if len(numbers) > most:
            raise TooLarge(
                f"{which} has {len(numbers)} pages, past the limit of {most} (--max-pages); "
                "choose fewer with `pages`."
            )
        return sorted(numbers)

    def check(page: str, width: int, height: int) -> None:
        limit.check(width * height * pdf.BYTES_PER_PIXEL, f"{page}, of {width} x {height} pixels,")

    if pdf.is_pdf(data):
        pdf.check_is_whole(data, which)
        with pdf.opened(data, which) as document:
            numbers = choose(len(document))
            if not pdf.is_encrypted(document):
                pdf.check_streams(data, which)
            for number in numbers:
                size = pdf.size_at(document.get_page_size(number), pdf.first_zoom(document, number))
                check(f"Page {number + 1} of {which.lower()}", *size)
            return numbers, len(document)
    if file_type(data) not in IMAGE_TYPES:
        raise InvalidInput(f"{which} {why_unknown(data)}; expected a PDF, {IMAGE_WORDS} file.")
    numbers = choose(count := count_frames(data, which))
    for number, image in frames_of(data, which, numbers):
        check(f"Page {number + 1} of {which.lower()}" if count > 1 else which, *_square_size(image, data))
    return numbers, count


def view_of_picture(data: bytes, number: int, limit: Limit) -> View:
    with opened(data, f"page {number + 1}" if number else "the image", number) as image:
        size, square = upright_size(image, data), _square_size(image, data)
        limit.check(decoded_bytes(image, *size), "an image of {} x {} pixels".format(*size))
        pixels = pixels_of(image, data, ground=_ground_for(image))
    return View(resize(pixels, square, LINEAR), size)


def _square_size(image: Any, data: bytes) -> Size:
    """A fax has twice as many dots across as down, so it is stretched to what its sender saw."""
    (width, height), (across, down) = upright_size(image, data), map(float, image.info.get("dpi", (1, 1)))
    if (width, height) != image.size:
        across, down = down, across
    if min(across, down) > 0 and _LEAST_STRETCH < max(across, down) / min(across, down) < _MOST_STRETCH:
        return round(width * max(down / across, 1)), round(height * max(across / down, 1))
    return width, height


def _ground_for(image: Image.Image) -> int:
    """The grey to lay a transparent picture on: the first that hides next to nothing of what is drawn."""
    if not image.has_transparency_data or image.mode == "I;16":
        return _GROUNDS[0]
    grey, alpha = image.convert("RGBA").convert("LA").split()
    counts: Array = np.array(grey.histogram(alpha.point(lambda level: 255 * (level > 127))))
    hidden = [
        counts[max(ground - _LEAST_CONTRAST, 0) : ground + _LEAST_CONTRAST].sum() for ground in _GROUNDS
    ]
    return next(
        ground
        for ground, count in zip(_GROUNDS, hidden, strict=True)
        if count <= min(hidden) + counts.sum() / 100
    )
