"""Pages in PaddleX's terms."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from oarlock.tasks.ocr.results import Line, Page, PageResult
from oarlock.tasks.ocr.settings import LONGEST_SIDE


class WrittenPage(NamedTuple):
    json: bytes
    width: int
    height: int
    is_of_pdf: bool


def write_page(threshold: float, orients: bool, draws: bool, results: Sequence[PageResult]) -> WrittenPage:
    """It runs in the task worker, which still has the page's pixels."""
    page = results[0].page
    written: dict[str, Any] = {"prunedResult": _pruned_result(page, threshold, orients)}
    if draws:
        written["ocrImage"] = b64encode(page.draw(_kept_lines(page, threshold), ".jpg")).decode()
        written["inputImage"] = b64encode(page.draw([], ".jpg")).decode()
    return WrittenPage(orjson.dumps(written), *page.size, page.is_of_pdf)


def _kept_lines(page: Page, threshold: float) -> list[Line]:
    """Unlike /ocr, PaddleX keeps a line in which nothing was read."""
    return [line for line in (*page.in_order(), *page.dropped) if line.score >= threshold]


def _pruned_result(page: Page, threshold: float, orients: bool) -> dict[str, Any]:
    kept, found, rules = _kept_lines(page, threshold), _kept_lines(page, 0), page.rules
    turns = [-1 if line.was_turned is None else int(line.was_turned) for line in found]
    return {
        "model_settings": {"use_doc_preprocessor": False, "use_textline_orientation": orients},
        "dt_polys": [line.corners for line in found],
        "text_det_params": {
            "limit_side_len": page.side_limit and page.side_limit[0],
            "limit_type": page.side_limit and page.side_limit[1],
            "thresh": rules.pixel_threshold,
            "max_side_limit": LONGEST_SIDE,
            "box_thresh": rules.box_threshold,
            "unclip_ratio": rules.unclip_ratio,
        },
        "text_type": "general",
        **({"textline_orientation_angles": turns} if turns else {}),
        "text_rec_score_thresh": threshold,
        "return_word_box": False,
        "rec_texts": [line.text for line in kept],
        "rec_scores": [line.score for line in kept],
        "rec_polys": [line.corners for line in kept],
        "rec_boxes": [_bounds(line) for line in kept],
    }


def data_info(pages: Sequence[WrittenPage]) -> dict[str, Any]:
    sizes = [{"width": page.width, "height": page.height} for page in pages]
    if len(pages) == 1 and not pages[0].is_of_pdf:
        return {**sizes[0], "type": "image"}
    return {"numPages": len(pages), "pages": sizes, "type": "pdf" if pages[0].is_of_pdf else "tiff"}


def _bounds(line: Line) -> list[int]:
    across, down = zip(*line.corners, strict=True)
    return [min(across), min(down), max(across), max(down)]
