"""Opening a PDF with PDFium, and drawing its pages at a size that suits what they hold."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from math import ceil, hypot, sqrt
from pathlib import Path
from typing import Any

import numpy as np
import pypdfium2
from pypdfium2 import raw

from oarlock.codecs.file_types import file_type
from oarlock.errors import InvalidInput
from oarlock.spec.limits import MIB, Limit
from oarlock.spec.tensors import Array
from oarlock.tasks.pictures.steps import Size

USUAL_ZOOM = 2
"""From points to the reply's coordinates, which are pixels at 144 dots an inch."""
BYTES_PER_PIXEL = 4
_MARGIN = 1024  # Readers look this far for a PDF's first and last marks.
_TINY_POINTS, _HUGE_POINTS, _A4_PIXELS = 400, 1700, 1684
_STREAM = re.compile(rb">>\s*stream\r?\n")
_PACKING = re.compile(rb"/Filter\s*\[?\s*/(Flate|DCT)Decode")
_FLUSH_MARK = b"\0\0\xff\xff"  # Some writers end a stream with it, and no last block.
_MOST_GROWTH = 30  # Of what is unpacked for the check, over the file's size.


def is_pdf(data: bytes) -> bool:
    kind = file_type(data)
    return kind == "PDF" or (kind is None and b"%PDF-" in data[:_MARGIN] and not data.startswith(b"--"))


def check_is_whole(data: bytes, which: str) -> None:
    """PDFium mends what it can of a cut file, and would draw the lost pages blank."""
    if b"%%EOF" not in data.rstrip(b"\0\r\n\t ")[-_MARGIN:]:
        raise InvalidInput(f"{which} is a PDF that is cut short: it does not end in %%EOF.")


def check_streams(data: bytes, which: str) -> None:
    """PDFium draws nothing for a page's content or a scan that it cannot unpack, and reports no error."""
    budget = _MOST_GROWTH * len(data)
    for found in _STREAM.finditer(data):
        keys = data[max(found.start() - _MARGIN, 0) : found.start()].rpartition(b"obj")[2]
        if not (packing := _PACKING.search(keys)) or (end := data.find(b"endstream", found.end())) < 0:
            continue
        content = data[found.end() : end]
        try:
            if packing[1] == b"DCT" and b"\xff\xd8" not in content[:64]:
                raise zlib.error
            # An attached PDF may hold the word endstream, and is not drawn.
            if packing[1] == b"Flate" and content.strip() and b"/EmbeddedFile" not in keys:
                budget -= _unpacked_size(content, budget)
        except zlib.error:
            raise InvalidInput(f"{which} is a PDF that is damaged, at about byte {found.end()}.") from None


def _unpacked_size(content: bytes, most: int) -> int:
    """Raises `zlib.error` for a stream that is cut or changed. Some writers leave out the checksum."""
    unpacker, checksum, size = zlib.decompressobj(-zlib.MAX_WBITS), zlib.adler32(b""), 0
    is_left_open = (whole := content.rstrip()).endswith(_FLUSH_MARK) or len(whole) == 2
    content = (whole if is_left_open else content)[2:]
    while size < most and (piece := unpacker.decompress(content, 4 * MIB)):
        checksum, size, content = zlib.adler32(piece, checksum), size + len(piece), unpacker.unconsumed_tail
        if unpacker.eof:
            break
    stated = unpacker.unused_data[:4]
    is_changed = len(stated) == 4 and not stated.isspace() and stated != checksum.to_bytes(4)
    if size < most and (is_changed or not (unpacker.eof or is_left_open)):
        raise zlib.error
    return size


@contextmanager
def opened(data: bytes | Path, which: str) -> Iterator[Any]:
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise InvalidInput(
                    f"{which} is a dynamic XFA form, whose pages hold only a notice; print it to a PDF first."
                )
            yield document
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InvalidInput(f"{which} is an encrypted PDF; send it without its password.") from None
        raise InvalidInput(f"{which} is a PDF that is damaged, or has no pages.") from None


def is_encrypted(document: Any) -> bool:
    """One that only forbids printing or copying opens without a password."""
    return bool(raw.FPDF_GetSecurityHandlerRevision(document) != -1)


def size_at(points: Sequence[float], zoom: float) -> Size:
    return ceil(points[0] * zoom), ceil(points[1] * zoom)


def first_zoom(document: Any, number: int) -> float:
    """Pixels to a point. Scanners and /UserUnit make pages of odd sizes, which say nothing of their text."""
    longest = max(document.get_page_size(number))
    if _TINY_POINTS <= longest <= _HUGE_POINTS:
        return USUAL_ZOOM
    with closing(document[number]) as page:
        scanned = _zoom_of_a_scan(page)
    if longest < _TINY_POINTS:
        return max(min(scanned or np.inf, _A4_PIXELS / longest), USUAL_ZOOM)
    return min(scanned or np.inf, USUAL_ZOOM)


def _zoom_of_a_scan(page: Any) -> float | None:
    """That of its pictures' own pixels, if it holds nothing else but invisible text."""
    zooms = []
    for each in page.get_objects(max_depth=1):
        if each.type == raw.FPDF_PAGEOBJ_IMAGE:
            matrix = each.get_matrix()
            zooms.append(each.get_px_size()[0] / (hypot(matrix.a, matrix.b) or np.inf))
        elif raw.FPDFTextObj_GetTextRenderMode(each) != raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            return None
    return max(zooms, default=None)


def within(zoom: float, page: Any, limit: Limit) -> float:
    """This zoom, or the largest at which the page fits the limit."""
    width, height = page.get_size()
    return min(zoom, sqrt(limit.size / BYTES_PER_PIXEL / ((width + 1) * (height + 1))))


def draw(page: Any, zoom: float) -> Array:
    return np.array(page.render(scale=zoom, rev_byteorder=True).to_numpy()[..., :3])
