"""Regions, crops, buckets, reading order and CTC, with no model."""

import cv2
import numpy as np
import pytest

from oarlock.errors import TooLarge
from oarlock.spec.description import Description, InputSpec
from oarlock.spec.limits import NO_LIMIT
from oarlock.tasks.ocr import ctc, pdf_lines
from oarlock.tasks.ocr.order import paragraphs
from oarlock.tasks.ocr.paddle_ocr import _line_preparation
from oarlock.tasks.ocr.regions import cut_out, direction_of, find_regions
from oarlock.tasks.ocr.settings import RECOGNIZE, RegionRules
from oarlock.tasks.ocr.sizing import LINEAR, PadToBucket, SideLimit


def box(left, top, right, bottom):
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.int32)


@pytest.mark.parametrize(
    ("limit", "page", "size"),
    [
        (SideLimit(LINEAR, 960, "max"), (1754, 1240), (960, 672)),
        (SideLimit(LINEAR, 960, "max"), (100, 300), (96, 288)),
        (SideLimit(LINEAR, 736, "min"), (100, 300), (736, 2208)),
        (SideLimit(LINEAR, 736, "min"), (10, 3000), (32, 4000)),
        (SideLimit(LINEAR, 640, "resize_long"), (100, 300), (224, 640)),
    ],
)
def test_a_page_is_sized_by_its_rule(limit, page, size):
    assert limit.size_after(*page[::-1]) == size[::-1]


def test_a_region_is_grown_and_scaled_to_the_page_and_faint_or_thin_ones_are_dropped():
    scores = np.zeros((100, 200), np.float32)
    scores[20:31, 50:151], scores[50:60, 50:150], scores[80:82, 50:150] = 0.9, 0.5, 0.9
    (region,) = find_regions(scores, 400, 300, RegionRules(unclip_ratio=1.1))  # 1000 * 1.1 / 220 is 5.
    assert region.tolist() == box(90, 45, 310, 105).tolist()


def test_regions_past_the_limit_are_refused_and_specks_do_not_count():
    scores = np.zeros((100, 200), np.float32)
    scores[60::2, ::2] = 1
    scores[10:20, 10:90] = scores[10:20, 110:190] = 1
    assert len(find_regions(scores, 200, 100, RegionRules(max_regions=2))) == 2
    with pytest.raises(TooLarge, match=r"more than 1 pieces.*max_candidates"):
        find_regions(scores, 200, 100, RegionRules(max_regions=1))


@pytest.mark.parametrize("degrees", [0, 10, -20])
def test_a_crop_is_level_and_holds_nothing_but_its_region(degrees):
    pixels = np.zeros((300, 300, 3), np.uint8)
    region = np.rint(cv2.boxPoints(((150, 150), (200, 40), degrees))).astype(np.int32)
    cv2.fillPoly(pixels, [region], (255, 255, 255))
    crop, angle = cut_out(pixels, region), direction_of([region])
    assert crop.shape[:2] == pytest.approx((40, 200), abs=1)
    assert crop[2:-2, 2:-2].min() > 200
    assert np.degrees(angle) == pytest.approx(degrees, abs=0.5)


def test_a_line_is_cut_from_a_page_of_any_length():
    assert cut_out(np.ones((40_000, 60, 3), np.uint8), box(0, 39_980, 60, 40_000)).shape == (20, 60, 3)


LONG = "a line of ordinary prose"


def column(left, top, rows, text=LONG, width=200, pitch=14):
    return [((left, top + pitch * row, left + width, top + pitch * row + 12), text) for row in range(rows)]


def by_rows(*columns):
    return [line for row in zip(*columns, strict=True) for line in row]


PAGES = {
    "columns": [*column(0, 0, 9), *column(215, 0, 9), *column(430, 0, 2)],
    "columns out of step": [*column(0, 0, 9), *column(215, 7, 9)],
    "a figure above the left column": [*column(0, 70, 5), *column(215, 0, 10)],
    "headings across": [
        *column(100, 0, 1), *column(0, 20, 4), *column(215, 20, 4),
        *column(100, 80, 1), *column(0, 100, 4), *column(215, 100, 4),
    ],
    "a centred heading that only reaches into the gutter": [
        *column(0, 0, 4), *column(230, 0, 4), *column(210, 70, 1), *column(0, 95, 4), *column(230, 95, 4),
    ],
    "a short title and a page number": [
        ((250, 0, 380, 20), "Title"), *column(0, 26, 5), *column(215, 26, 5), *column(430, 26, 5),
        *column(0, 160, 1, "7", 10),
    ],
    "a receipt": by_rows(column(0, 0, 6), column(300, 0, 6, "12.50", 40)),
    "a table with long cells": by_rows(column(0, 0, 6, "17", 20), column(40, 0, 6), column(260, 0, 6)),
    "a form": by_rows(column(0, 0, 5, "The name of the boat's owner:"), column(215, 0, 5)),
    "scattered notes": by_rows(column(0, 0, 5, pitch=200), column(500, 0, 5, pitch=200)),
    "a sidebar": [*column(0, 0, 6, "Pier 7", 50, 18), *column(80, 5, 9)],
}  # fmt: skip


@pytest.mark.parametrize("name", PAGES)
def test_prose_is_read_by_columns_and_cells_by_rows(name):
    shuffled = np.random.default_rng(0).permutation(len(PAGES[name]))
    boxes, texts = zip(*(PAGES[name][at] for at in shuffled), strict=True)
    order = [at for paragraph in paragraphs(np.array(boxes, float), texts) for row in paragraph for at in row]
    assert shuffled[order].tolist() == list(range(len(boxes)))


def test_buckets_are_few_and_waste_little():
    pad = PadToBucket(3200, 48, narrowest=320)
    buckets = {width: pad.size_after(width, 48)[0] for width in range(1, 3201)}
    assert len(set(buckets.values())) <= 30
    assert all(max(width, 320) <= bucket <= max(width * 1.125, 320) for width, bucket in buckets.items())


def test_a_line_is_normalised_as_bgr_before_it_is_padded_and_squeezed_when_too_long():
    preparation = _line_preparation(Description("cpu", (InputSpec("x", "float32", None),), ()), {}, RECOGNIZE)
    tensor = preparation.of_pixels(np.full((24, 50, 3), (255, 0, 0), np.uint8), NO_LIMIT)[0]
    assert tensor.shape == (1, 3, 48, 320)
    assert tensor[0, :, 0, 99].tolist() == [-1, -1, 1]
    assert not tensor[..., 100:].any()
    assert preparation.of_pixels(np.zeros((10, 2000, 3), np.uint8), NO_LIMIT)[0].shape == (1, 3, 48, 3200)


def test_repeats_merge_before_blanks_are_dropped():
    scores = np.eye(4, dtype=np.float32)[[1, 1, 0, 1, 3, 2, 2, 0]] * np.arange(8, 0, -1)[:, np.newaxis] / 8
    reading = ctc.best_path(ctc.best_classes({"y": scores[np.newaxis]}, {}))
    assert ctc.spell(reading, "ab") == "aa b"
    assert reading.score == pytest.approx((8 + 5 + 4 + 3) / 8 / 4)
    assert ctc.best_path(ctc.best_classes({"y": np.eye(4)[np.newaxis, [0, 0]]}, {})) == ctc.Reading((), 0, 4)


def test_arabic_is_put_in_written_order_and_its_numbers_are_not():
    word = "\N{ARABIC LETTER SEEN}\N{ARABIC LETTER AIN}\N{ARABIC LETTER REH}"
    assert ctc.in_written_order(f"12.50 {word[::-1]}") == f"{word} 12.50"
    assert ctc.in_written_order("Pier 7, left") == "Pier 7, left"


def test_a_sidebar_that_is_level_with_its_prose_is_a_column():
    prose = [
        "The gate was opened before the tide and",
        "the crew carried oars down. Then they",
        "rowed to the bridge, where boats lay",
    ]
    boxes = [
        [x, 20 * row, x + width, 20 * row + 16] for x, width in ((0, 50), (120, 300)) for row in range(3)
    ]
    for words, rows in (
        (["Skills", "Rowing", "French"], [[0], [1], [2], [3], [4], [5]]),
        (["1.50", "2.25", "3"], [[0, 3], [1, 4], [2, 5]]),
    ):
        assert [row for each in paragraphs(np.array(boxes), words + prose) for row in each] == rows


def test_right_to_left_text_is_spelt_by_its_places_whatever_order_the_pdf_has():
    seen = "12 (םלוע) םולש"
    places = [at for at in np.random.default_rng(0).permutation(len(seen)) if seen[at] != " "]
    texts, cells = [seen[at] for at in places], np.array([[6 * at, 0, 6 * at + 6, 12] for at in places])
    order = pdf_lines.left_to_right(texts, cells, sizes := np.full(len(texts), 12))
    assert pdf_lines.spell([texts[at] for at in order], cells[order], sizes) == "שלום (עולם) 12"
