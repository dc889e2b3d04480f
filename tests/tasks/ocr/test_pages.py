import numpy as np
import pytest
from PIL import Image

from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.limits import NO_LIMIT, Limit
from oarlock.tasks.ocr.pages import count_pages, is_pdf, read_page
from support.ocr_pages import document, empty_pdf, encrypted_pdf, saved

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
PICTURES = [Image.new("RGB", (40 + 20 * number, 30), colour) for number, colour in enumerate(COLOURS)]
PDF, TIFF = document(PICTURES), document(PICTURES, "TIFF")
ONE_MIB = Limit.of_mib(1, "--max-tensor-mb")


def read_all(data):
    count = count_pages(data, "The file", 10, ONE_MIB)
    return [read_page(data, number, ONE_MIB) for number in range(count)]


@pytest.mark.parametrize(
    ("data", "kind"),
    [(PDF, "pdf"), (TIFF, "tiff"), (b"\xef\xbb\xbf\n" + PDF + bytes(4096), "pdf")],
    ids=range(3),
)
def test_each_page_has_its_own_size_and_colours(data, kind):
    assert (count_pages(data, "The file", 3, NO_LIMIT), is_pdf(data)) == (3, kind == "pdf")
    for pixels, picture, colour in zip(read_all(data), PICTURES, COLOURS, strict=True):
        assert pixels.shape == (picture.height, picture.width, 3)
        assert np.abs(pixels[15, 20].astype(int) - colour).max() < 5


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (encrypted_pdf(), InvalidInput, "is an encrypted PDF"),
        (PDF[:-200], InvalidInput, "PDF that is cut short"),
        (b"%PDF-1.7\nnonsense\n%%EOF", InvalidInput, "PDF that is damaged"),
        (empty_pdf([]), InvalidInput, "has no pages"),
        (empty_pdf([(9, 9)] * 11), TooLarge, r"has 11 pages, past the limit of 10 \(--max-pages\)"),
        (document(PICTURES * 4, "TIFF"), TooLarge, "has 12 pages, past the limit of 10"),
        (empty_pdf([(9, 9), (9000, 50)]), TooLarge, "Page 2 of the file, of 18000 x 100 pixels.*1 MiB"),
        (document([PICTURES[0], Image.new("1", (600, 600))], "TIFF"), TooLarge, "Page 2 .* 600 x 600"),
        (saved(Image.new("1", (600, 600))), TooLarge, "The file, of 600 x 600 pixels.*--max-tensor-mb"),
        (b"Dear Sir", InvalidInput, "is of no known type; expected a PDF, JPEG"),
        (b"", InvalidInput, "is empty"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_from_its_headers(data, error, message):
    with pytest.raises(error, match=message):
        count_pages(data, "The file", 10, ONE_MIB)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "data", [PDF, document([Image.new("L", (8, 8), 99)] * 3, "TIFF")], ids=["pdf", "tiff"]
)
def test_a_cut_file_never_loses_a_page_silently(data):
    whole = read_all(data)
    for length in range(0, len(data), 3):
        try:
            pages = read_all(data[:length])
        except InvalidInput:
            continue
        assert len(pages) == len(whole) and all(map(np.array_equal, pages, whole)), length


def test_a_pdf_that_lacks_a_page_it_counts_is_refused():
    with pytest.raises(InvalidInput, match="damaged"):
        read_all(empty_pdf([(9, 9)] * 2).replace(b"4 0 obj", b"9 0 obj"))
