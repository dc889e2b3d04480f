"""A table's structure from SLANet, and its lines put into the cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.order import rows_of
from oarlock.tasks.ocr.parts import OcrPart
from oarlock.tasks.ocr.settings import TABLE
from oarlock.tasks.pictures.boxes import hulls, ious
from oarlock.tasks.pictures.steps import size_of

TOKEN = re.compile(r'</?t(head|body|r|d)>|<td></td>|<td|>| (col|row)span="\d+"')
_CELLS = ("<td>", "<td", "<td></td>")
_START, _END = "sos", "eos"


@dataclass(frozen=True)
class TableReader(OcrPart):
    role = TABLE

    tokens: Sequence[str]
    """Without those for the start and the end."""
    scales_by_long_side: bool

    def steps(self) -> list[str]:
        return [*self.preparation.said(), f"decode the table's structure with {len(self.tokens)} tokens"]

    def read(
        self, crop: Array, boxes: Array, texts: Sequence[str], limit: Limit
    ) -> Runs[tuple[str, list[int]] | None]:
        """The HTML, and the lines in the order of its cells. `boxes` are the lines', in the crop's pixels.

        None where the model has not found the table's end, or its rows are not those of the lines.
        """
        [outputs] = yield [Run(self.tensors(crop, limit), role=self.role)]
        places, scores = sorted((array[0] for array in outputs.values()), key=lambda array: array.shape[-1])
        vocabulary = [_START, *self.tokens, _END]
        if scores.shape[-1] != len(vocabulary):
            raise ModelError(f"The table model gave {scores.shape[-1]} classes for {len(vocabulary)} tokens.")
        tokens = [vocabulary[index] for index in scores.argmax(axis=1)]
        if _END not in tokens[1:]:
            return None
        tokens = tokens[: tokens.index(_END, 1)]
        steps = [at for at, token in enumerate(tokens) if token in _CELLS]
        if not steps:
            return None
        scale = max(size_of(crop)) if self.scales_by_long_side else size_of(crop)
        owners = _owners(boxes, hulls(places[steps].reshape(len(steps), -1, 2) * scale))
        contents = [rows_of(boxes, np.flatnonzero(owners == cell).tolist()) for cell in range(len(steps))]
        if not _fits(tokens, steps, contents, boxes):
            return None
        cells = [[at for row in rows for at in row] for rows in contents]
        html = _html(tokens, [" ".join(texts[at] for at in cell) for cell in cells])
        return html, [at for cell in cells for at in cell]


def _owners(boxes: Array, cells: Array) -> Array:
    """For each line, the cell that it overlaps most, or else the nearest."""
    apart = np.abs(boxes[:, None] - cells).reshape(len(boxes), -1, 2, 2).sum(axis=3)
    return np.asarray(np.lexsort((apart.sum(axis=2) + apart.min(axis=2), -ious(boxes, cells)))[:, 0])


def _fits(tokens: list[str], steps: list[int], contents: list[list[list[int]]], boxes: Array) -> bool:
    """A model that loses a row or a column puts the lines of two cells into one."""
    if any(len(row) > 1 and _widest_gap(boxes[row]) > 1.5 for rows in contents for row in rows):
        return False
    row_of_step, by_row = np.cumsum([token == "<tr>" for token in tokens]), dict[int, list[list[list[int]]]]()
    for step, rows in zip(steps, contents, strict=True):
        by_row.setdefault(row_of_step[step], []).append(rows)
    for cells in by_row.values():
        filled = [rows for rows in cells if rows]
        starts = [boxes[rows[0][0], 0] for rows in filled]
        if starts != sorted(starts) or (
            len(filled) > 2 and all(len(rows) > 1 for rows in filled) and _are_apart(filled, boxes)
        ):
            return False
    return True


def _widest_gap(row: Array) -> float:
    """In line heights."""
    return float((row[1:, 0] - row[:-1, 2]).max() / (row[:, 3] - row[:, 1]).mean())


def _are_apart(cells: list[list[list[int]]], boxes: Array) -> bool:
    """Whether each cell's first two lines are further apart than those of wrapped text."""
    pairs = np.array([(boxes[rows[0][0]], boxes[rows[1][0]]) for rows in cells])
    return bool((pairs[:, 1, 1] - pairs[:, 0, 3] > 0.2 * (pairs[:, 0, 3] - pairs[:, 0, 1])).all())


def _html(tokens: list[str], texts: list[str]) -> str:
    pieces, waiting, text = ["<table>"], iter(texts), ""
    for token in tokens:
        if token in _CELLS:
            text = escape(next(waiting))
        if token.endswith("</td>"):
            pieces += [token.removesuffix("</td>"), text, "</td>"]
            text = ""
        elif token != _START:
            pieces.append(token)
    return "".join([*pieces, "</table>"])
