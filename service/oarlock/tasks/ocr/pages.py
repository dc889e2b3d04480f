"""The pages of a picture, a TIFF or a PDF, one at a time."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import ceil
from typing import Any

import numpy as np

from oarlock.codecs.file_types import IMAGE_TYPES, IMAGE_WORDS, file_type, why_unknown
from oarlock.codecs.image_files import count_frames, opened, upright_size
from oarlock.codecs.images import read_rgb
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array

_PDF_ZOOM = 2  # From points to 144 dots an inch.
_PDF_MARGIN = 1024  # Readers look this far for a PDF's first and last marks.
_BYTES_PER_PIXEL = 4


def count_pages(data: bytes, which: str, max_pages: int, limit: Limit) -> int:
    """Check a file against the limits, from its headers alone. `which` names it in errors."""

    def check_count(count: int) -> int:
        if count > max_pages:
            raise TooLarge(f"{which} has {count} pages, past the limit of {max_pages} (--max-pages).")
        return count

    def check_size(number: int, width: int, height: int) -> None:
        page = f"Page {number + 1} of {which.lower()}" if count > 1 or is_pdf(data) else which
        limit.check(width * height * _BYTES_PER_PIXEL, f"{page}, of {width} x {height} pixels,")

    if is_pdf(data):
        with _pdf(data, which) as document:
            count = check_count(len(document))
            for number in range(count):
                check_size(number, *(ceil(side * _PDF_ZOOM) for side in document.get_page_size(number)))
        return count
    if file_type(data) not in IMAGE_TYPES:
        raise InvalidInput(f"{which} {why_unknown(data)}; expected a PDF, {IMAGE_WORDS} file.")
    count = check_count(count_frames(data, which))
    for number in range(count):
        with opened(data, which, number) as image:
            check_size(number, *upright_size(image, data))
    return count


def read_page(data: bytes, number: int, limit: Limit) -> Array:
    """`[height, width, 3]` bytes of RGB. `count_pages` must have passed the file."""
    if not is_pdf(data):
        return read_rgb(data, limit, number)
    with _pdf(data, f"Page {number + 1} of the file") as document:
        document.init_forms()  # Or what has been typed into a form is not drawn.
        bitmap = document[number].render(scale=_PDF_ZOOM, rev_byteorder=True)
        return np.array(bitmap.to_numpy()[..., :3])


def is_pdf(data: bytes) -> bool:
    kind = file_type(data)
    return kind == "PDF" or (kind is None and b"%PDF-" in data[:_PDF_MARGIN] and not data.startswith(b"--"))


@contextmanager
def _pdf(data: bytes, which: str) -> Iterator[Any]:
    import pypdfium2

    # PDFium mends what it can of a cut file, and would draw the lost pages blank.
    if b"%%EOF" not in data.rstrip(b"\0\r\n\t ")[-_PDF_MARGIN:]:
        raise InvalidInput(f"{which} is a PDF that is cut short: it does not end in %%EOF.")
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            yield document
    except pypdfium2.PdfiumError as error:
        locked = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        if error.err_code in locked:
            raise InvalidInput(f"{which} is an encrypted PDF; send it without its password.") from None
        raise InvalidInput(f"{which} is a PDF that is damaged, or has no pages.") from None
