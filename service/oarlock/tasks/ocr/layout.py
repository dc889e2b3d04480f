"""A page's lines as blocks in reading order, with the labels of a layout model where there is one."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from oarlock.spec.limits import Limit
from oarlock.spec.runs import Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.ctc import has_right_to_left
from oarlock.tasks.ocr.ink import paper_colour
from oarlock.tasks.ocr.order import Rows, paragraphs, rows_of
from oarlock.tasks.ocr.regions import axes_at, direction_of
from oarlock.tasks.ocr.results import Line, TextBlock
from oarlock.tasks.ocr.tables import TableReader
from oarlock.tasks.ocr.view import View
from oarlock.tasks.pictures.boxes import areas, corners, far_corner, hull_of, hulls, ious, shared_areas
from oarlock.tasks.pictures.detect import Detect
from oarlock.tasks.pictures.steps import size_of

# As in PaddleX's PP-StructureV3.
_THRESHOLDS, _USUAL_THRESHOLD = {"text": 0.4, "paragraph_title": 0.3, "formula": 0.3, "seal": 0.45}, 0.5
_FIGURES = ("image", "figure", "chart", "seal")
_LEAST_SKEW = np.radians(0.3)


@dataclass(frozen=True, slots=True)
class LayoutArea:
    """What the layout model has found."""

    label: str
    box: Array
    order: int | None

    @property
    def is_one_piece(self) -> bool:
        """Whether it takes its place in the reading order as a whole, and not line by line."""
        return self.label.lower() in ("table", *_FIGURES)


def find_blocks(
    view: View, lines: list[Line], layout: Detect | None, table: TableReader | None, limit: Limit
) -> Runs[list[TextBlock]]:
    """Every line is in exactly one."""
    polygons = view.from_page(np.array([line.polygon for line in lines]).reshape(-1, 4, 2))
    skew = direction_of(list(polygons))
    skew = skew if _LEAST_SKEW < abs(skew) < np.pi / 4 else 0
    centre, axes = np.divide(size_of(view.pixels), 2), axes_at(skew)
    boxes, texts = hulls((polygons - centre) @ axes + centre), [line.text for line in lines]
    found: list[LayoutArea] = []
    if layout is not None:
        pixels = _levelled(view.pixels, axes, centre) if skew else view.pixels
        least = min(_THRESHOLDS.values())
        found = _areas((yield from layout.objects(*layout.feeding.of_pixels(pixels, limit), least)), pixels)

    blocks = []
    for area, rows in _in_order(found, boxes, texts):
        members, html = [at for row in rows for at in row], None
        own = [*boxes[members], *([area.box] if area else [])]
        box = hull_of(np.array(own))
        if area and area.label.lower() == "table" and table and members:
            left, top, right, bottom = (box + np.array([-2, -2, 3, 3])).clip(0).astype(int)
            inside, cells = boxes[members] - [left, top, left, top], [texts[at] for at in members]
            if read := (yield from table.read(pixels[top:bottom, left:right], inside, cells, limit)):
                html, rows = read[0], [[members[at] for at in read[1]]]
        on_page = hulls(view.to_page((corners(box) - centre) @ axes.T + centre)[None])[0].clip(
            0, far_corner(view.size)
        )
        blocks.append(TextBlock(area.label if area else "text", on_page, rows, html))
    return blocks


def as_one_block(view: View, lines: list[Line]) -> list[TextBlock]:
    """Row by row across the whole page."""
    polygons = view.from_page(np.array([line.polygon for line in lines]).reshape(-1, 4, 2))
    boxes = hulls(polygons @ axes_at(direction_of(list(polygons))))
    return [TextBlock("text", np.array([0, 0, *view.size]), rows_of(boxes, range(len(lines))), None)]


def _levelled(pixels: Array, axes: Array, centre: Array) -> Array:
    matrix = np.column_stack([axes.T, centre - centre @ axes])
    return np.asarray(
        cv2.warpAffine(
            np.ascontiguousarray(pixels), matrix, size_of(pixels), borderValue=paper_colour(pixels)
        )
    )


def _areas(objects: list[dict[str, Any]], pixels: Array) -> list[LayoutArea]:
    """The best first, without those that repeat a better one, or call the whole page a picture."""
    kept: list[LayoutArea] = []
    for each in objects:
        area = LayoutArea(each["label"], np.array(each["box"]), each.get("order"))
        is_the_page = area.label.lower() in _FIGURES and areas(area.box) > 0.82 * pixels[..., 0].size
        repeats = any(ious(area.box[None], other.box[None]).item() > 0.6 for other in kept)
        if each["score"] > _THRESHOLDS.get(area.label.lower(), _USUAL_THRESHOLD) and not (
            is_the_page or repeats
        ):
            kept.append(area)
    return kept


def _in_order(
    found: list[LayoutArea], boxes: Array, texts: list[str]
) -> list[tuple[LayoutArea | None, Rows]]:
    owners, area_boxes = np.full(len(boxes), -1), np.array([area.box for area in found]).reshape(-1, 4)
    if found:
        # A model's box may clip a line. Of those that hold it, a table wins, or else the one with most.
        shares = shared_areas(boxes, area_boxes) / areas(boxes)[:, None].clip(1)
        is_table = [area.label.lower() == "table" for area in found]
        owners = np.where(
            shares.max(axis=1) > 0.3, (shares.round(1) + is_table * (shares > 0.5)).argmax(axis=1), -1
        )
    if sum(map(has_right_to_left, texts)) > len(texts) / 2:
        boxes, area_boxes = (each[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] for each in (boxes, area_boxes))

    wholes = [at for at, area in enumerate(found) if area.is_one_piece]
    loose = np.flatnonzero(~np.isin(owners, wholes)).tolist()
    pieces = paragraphs(
        np.vstack([boxes[loose], area_boxes[wholes]]), [*(texts[at] for at in loose), *[None] * len(wholes)]
    )
    blocks: dict[object, tuple[LayoutArea | None, Rows]] = {}
    for number, paragraph in enumerate(pieces):
        for row in paragraph:
            begun, first = set(), next((owners[loose[at]] for at in row if at < len(loose)), -1)
            for at in row:
                if at >= len(loose):
                    owner = wholes[at - len(loose)]
                    blocks[owner] = found[owner], rows_of(boxes, np.flatnonzero(owners == owner).tolist())
                    continue
                owner, text = owners[loose[at]], texts[loose[at]]
                if owner < 0 or sum(map(str.isalpha, text)) < len(text) / 2:
                    owner = first  # A price stays in its row, whatever the model has made of its column.
                key = owner if owner >= 0 else ("paragraph", number)
                rows = blocks.setdefault(key, (found[owner] if owner >= 0 else None, []))[1]
                if key not in begun:
                    begun.add(key)
                    rows.append([])
                rows[-1].append(loose[at])
    return _by_the_models_order(list(blocks.values()))


def _by_the_models_order(
    blocks: list[tuple[LayoutArea | None, Rows]],
) -> list[tuple[LayoutArea | None, Rows]]:
    """Where the model gives one. Lines outside its blocks stay behind the block that they followed."""
    ranks, rank = [], -1
    for area, _ in blocks:
        ranks.append(rank := rank if area is None or area.order is None else area.order)
    return [blocks[at] for at in np.argsort(ranks, kind="stable")]
