import numpy as np
import pytest
from PIL import Image

from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.limits import NO_LIMIT, Limit
from oarlock.tasks.ocr import pdf
from oarlock.tasks.ocr.pages import list_pages, view_of_picture
from support import documents
from support.ocr_pages import document, empty_pdf, encrypted_pdf, saved

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
PICTURES = [Image.new("RGB", (40 + 20 * number, 30), colour) for number, colour in enumerate(COLOURS)]
PDF, TIFF = document(PICTURES), document(PICTURES, "TIFF")
ONE_MIB = Limit.of_mib(1, "--max-tensor-mb")


def read_all(data):
    numbers, _ = list_pages(data, "The file", None, 10, ONE_MIB)
    if not pdf.is_pdf(data):
        return [view_of_picture(data, number, ONE_MIB).pixels for number in numbers]
    with pdf.opened(data, "The file") as opened:
        return [pdf.draw(opened[number], pdf.first_zoom(opened, number)) for number in numbers]


@pytest.mark.parametrize(
    ("data", "kind"),
    [(PDF, "pdf"), (TIFF, "tiff"), (b"\xef\xbb\xbf\n" + PDF + bytes(4096), "pdf")],
    ids=range(3),
)
def test_each_page_has_its_own_size_and_colours(data, kind):
    assert (list_pages(data, "The file", None, 3, NO_LIMIT), pdf.is_pdf(data)) == (
        ([0, 1, 2], 3),
        kind == "pdf",
    )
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
        (empty_pdf([(400, 9), (9000, 50)]), TooLarge, "Page 2 of the file, of 18000 x 100 pixels.*1 MiB"),
        (document([PICTURES[0], Image.new("1", (600, 600))], "TIFF"), TooLarge, "Page 2 .* 600 x 600"),
        (saved(Image.new("1", (600, 600))), TooLarge, "The file, of 600 x 600 pixels.*--max-tensor-mb"),
        (b"Dear Sir", InvalidInput, "is of no known type; expected a PDF, JPEG"),
        (b"", InvalidInput, "is empty"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_from_its_headers(data, error, message):
    with pytest.raises(error, match=message):
        list_pages(data, "The file", None, 10, Limit.of_mib(1, "--max-tensor-mb"))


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
        read_all(empty_pdf([(400, 9)] * 2).replace(b"4 0 obj", b"9 0 obj"))


@pytest.mark.parametrize(
    ("wanted", "numbers"), [("2", [1]), ("9-40, 1,1-2", [0, 1, 8, 9, 10]), ("10-", [9, 10])]
)
def test_a_range_picks_pages_and_only_those_count_against_the_limit(wanted, numbers):
    assert list_pages(empty_pdf([(400, 9)] * 11), "The file", wanted, 5, ONE_MIB) == (numbers, 11)


@pytest.mark.parametrize(
    ("file", "size"),
    [
        (saved(Image.new("1", (4960, 7016)), "PDF", resolution=72), (4960, 7016)),
        (saved(Image.new("1", (1200, 1680)), "PDF", resolution=2400), (1200, 1680)),
        (
            documents.pdf([documents.typeset(7, 70, "Berth", 1.2)], (59.5, 84.2), page="/UserUnit 10"),
            (1190, 1684),
        ),
    ],
    ids=["large scan", "tiny scan", "user unit"],
)
def test_a_page_of_an_odd_size_is_drawn_as_suits_its_content(file, size):
    with pdf.opened(file, "The file") as opened:
        assert pdf.size_at(opened.get_page_size(0), pdf.first_zoom(opened, 0)) == pytest.approx(size, abs=2)
