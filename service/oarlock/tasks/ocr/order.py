"""Reading order from the lines alone: column by column in prose, and row by row in receipts and tables.

The page is cut into bands that no line crosses. Neighbouring bands that share an empty gutter form a
section, which a heading across it ends. A section of prose is read a column at a time, each cut likewise.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from unicodedata import east_asian_width

import numpy as np

from oarlock.spec.tensors import Array

Rows = list[list[int]]
"""A paragraph or a table: its rows, and the lines along each."""

_PROSE_CHARACTERS = 20
_SENTENCE_END = re.compile(r"[^\W\d]{3}[.?!]( [A-Z]|$)")
# In the page's usual distance from one line to the next.
_NEW_SECTION, _BEFORE_A_HEADING, _NEW_PARAGRAPH = 2.6, 1.8, 1.35
_HEADING_HEIGHT = 1.25


def paragraphs(boxes: Array, texts: Sequence[str | None]) -> list[Rows]:
    """`boxes` are on the page turned level. One without a text is a whole table or figure."""
    return _Page(boxes, texts).arrange(list(range(len(boxes)))) if len(boxes) else []


def rows_of(boxes: Array, members: Sequence[int]) -> Rows:
    middle, height, rows = boxes[:, [1, 3]].mean(axis=1), boxes[:, 3] - boxes[:, 1], Rows()
    for at in sorted(members, key=middle.__getitem__):
        # By the smaller of the two, so that a large heading or logo does not join the rows beside it.
        if rows and middle[at] - middle[last := rows[-1][-1]] < min(height[at], height[last]) / 2:
            rows[-1].append(at)
        else:
            rows.append([at])
    return [sorted(row, key=lambda at: boxes[at, 0]) for row in rows]


class _Page:
    def __init__(self, boxes: Array, texts: Sequence[str | None]) -> None:
        self._boxes, self._texts = boxes, texts
        self._left, self._top, self._right, self._bottom = boxes.T
        self._middle, self._heights = (self._top + self._bottom) / 2, self._bottom - self._top
        lines = [at for at, text in enumerate(texts) if text is not None] or list(range(len(texts)))
        self._height = float(np.median(self._heights[lines]))
        self._pitch = self._usual_pitch(lines)

    def _usual_pitch(self, lines: list[int]) -> float:
        distances = []
        for at in lines[:: len(lines) // 200 + 1]:
            below = (
                self._middle[(self._left < self._right[at]) & (self._right > self._left[at])]
                - self._middle[at]
            )
            distances += sorted(below[below > self._height / 2])[:1]
        return float(np.percentile(distances, 40)) if distances else self._height

    def arrange(self, members: list[int]) -> list[Rows]:
        bands = self._clusters(members, self._top, self._bottom, 0.3, 0)
        found, done, at = list[Rows](), 0, 0
        while at < len(bands):
            start, end = self._section_at(bands, at, done)
            if len(columns := self._columns(_joined(bands[start:end]))) > 1:
                found += self._split(_joined(bands[done:start]))
                found += [paragraph for column in columns for paragraph in self.arrange(column)]
                done = end
            at = end
        return found + self._split(_joined(bands[done:]))

    def _clusters(self, members: list[int], starts: Array, ends: Array, inset: float, gap: float) -> Rows:
        """Along one axis. A detector's boxes are larger than their text, so each is first made smaller."""
        clusters, reach = Rows(), -np.inf
        insets = np.minimum(np.minimum(self._heights, 2 * self._height) * inset, (ends - starts) * 0.45)
        for at in sorted(members, key=(starts + insets).__getitem__):
            if starts[at] + insets[at] > reach + gap:
                clusters.append([])
            clusters[-1].append(at)
            reach = max(reach, ends[at] - insets[at])
        return clusters

    def _strips(self, members: list[int]) -> Rows:
        return self._clusters(members, self._left, self._right, 0.25, self._height / 2)

    def _section_at(self, bands: Rows, at: int, first: int) -> tuple[int, int]:
        """The bands around this one, from `first` on, that leave a gutter free."""
        start, end, covered = at, at + 1, bands[at]

        def takes(band: int, above: int) -> bool:
            nonlocal covered
            strips = self._strips(covered + bands[band])
            if len(strips) < 2 or self._is_a_break(bands, above):
                return False
            covered = _joined(strips)
            return True

        while end < len(bands) and takes(end, end - 1):
            end += 1
        while end - at > 1 and start > first and takes(start - 1, start - 1):
            start -= 1
        return start, end

    def _is_a_break(self, bands: Rows, above: int) -> bool:
        """Whether the section ends below this band: at a wide gap, or around a heading that stands alone."""

        def distance(upper: int) -> float:
            white = self._top[bands[upper + 1]].min() - self._bottom[bands[upper]].max()
            return float(white + self._height) / self._pitch

        def is_heading(band: int) -> bool:
            line, *others = bands[band]
            is_large = self._texts[line] is not None and self._heights[line] > _HEADING_HEIGHT * self._height
            is_set_off = not band or distance(band - 1) > _BEFORE_A_HEADING
            below = self._strips(_joined(bands[band + 1 : band + 3]))
            # A detector's heights are rough, but a centred heading also begins where no column does.
            indents = [(self._left[line] - self._left[strip].min()) / self._height for strip in below]
            is_centred = not any(-1 < indent < 2 for indent in indents)
            return (is_large or is_centred) and not others and is_set_off and len(below) > 1

        return distance(above) > _NEW_SECTION or is_heading(above) or is_heading(above + 1)

    def _columns(self, members: list[int]) -> Rows:
        strips = self._strips(members)
        rows = [rows_of(self._boxes, strip) for strip in strips]
        is_prose, most = list(map(self._is_prose, rows)), max(map(len, rows))
        has_cells = any(
            not prose and len(own) >= 0.8 * most for prose, own in zip(is_prose, rows, strict=True)
        )
        columns = strips[:1]
        for at in range(1, len(strips)):
            # The column may begin with a strip of bullets or numbers.
            are_both_prose = is_prose[at - 1] and any(is_prose[at : at + 2]) and most >= 3 and not has_cells
            if (
                are_both_prose
                or self._stand_side_by_side(*rows[at - 1 : at + 1])
                or (any(is_prose[at - 1 : at + 1]) and self._are_out_of_step(*rows[at - 1 : at + 1]))
            ):
                columns.append([])
            columns[-1] = columns[-1] + strips[at]
        return columns

    def _is_prose(self, rows: Rows) -> bool:
        """Its rows are long, closely set, and fill their column."""
        texts = [self._texts[at] for row in rows for at in row]
        if None in texts and len(texts) < 3:
            return True
        lengths = [sum(_width_of(self._texts[at]) for at in row) for row in rows]
        widths = [self._right[row].max() - self._left[row].min() for row in rows]
        labels = sum(text.rstrip().endswith((":", "\N{FULLWIDTH COLON}")) for text in texts if text)
        is_close = (
            len(rows) < 2 or np.median(np.diff(self._top[[row[0] for row in rows]])) < 2.3 * self._height
        )
        is_long = is_close and np.percentile(lengths, 60) >= _PROSE_CHARACTERS
        return bool(is_long and np.percentile(widths, 60) > 0.55 * max(widths) and labels < len(rows) / 2)

    def _stand_side_by_side(self, *sides: Rows) -> bool:
        """Whether one side's sentences run on from row to row, beside words that are set as closely."""
        texts = [[" ".join(self._texts[at] or "" for at in row) for row in rows] for rows in sides]
        if min(map(len, sides)) < 2 or any(
            sum(map(str.isalpha, "".join(own))) < len("".join(own)) / 2 for own in texts
        ):
            return False
        pitches = [np.diff(self._middle[[row[0] for row in rows]]) for rows in sides]
        is_close = max(np.percentile(own, 75) for own in pitches) < 1.3 * min(map(np.median, pitches))
        return bool(is_close) and any(
            self._is_prose(rows) and _runs_on(own) for rows, own in zip(sides, texts, strict=True)
        )

    def _are_out_of_step(self, *sides: Rows) -> bool:
        """As a sidebar is beside its text, though both are set closely. The cells of a table are level."""
        fewer, more = sorted((self._middle[[row[0] for row in rows]] for rows in sides), key=len)
        if len(fewer) < 4 or np.median(np.diff(fewer)) > 1.6 * np.median(np.diff(more)):
            return False
        return bool((np.abs(fewer[:, None] - more).min(axis=1) < 0.15 * self._height).mean() < 0.6)

    def _split(self, members: list[int]) -> list[Rows]:
        """Rows into paragraphs: at a gap, an indent or another size, and where rows of cells begin or end."""
        rows = rows_of(self._boxes, members)
        found = [rows[:1]] if rows else []
        for above, row in pairwise(rows):
            heights = self._heights[above].max(), self._heights[row].max()
            distance = (self._middle[row].mean() - self._middle[above].mean()) / self._pitch
            is_indented = (
                self._left[row[0]] > self._left[above[0]] + 0.6 * self._height
                and self._right[row[-1]] > self._right[above[-1]] + 2 * self._height
            )
            if len(above) > 1 and len(row) > 1:
                begins = distance > _NEW_SECTION
            else:
                is_unlike = len(above) != len(row) or max(heights) > 1.5 * min(heights)
                begins = is_unlike or is_indented or distance > _NEW_PARAGRAPH
            if begins:
                found.append([])
            found[-1].append(row)
        return found


def _runs_on(rows: list[str]) -> bool:
    going_on = sum(row[:1].islower() and not above.endswith(".") for above, row in pairwise(rows))
    return going_on >= 0.6 * (len(rows) - 1) and any(_SENTENCE_END.search(row) for row in rows)


def _joined(groups: Rows) -> list[int]:
    return [at for group in groups for at in group]


def _width_of(text: str | None) -> int:
    """In Latin letters."""
    if text is None:
        return _PROSE_CHARACTERS
    return len(text) if text.isascii() else sum(1 + (east_asian_width(each) in "WF") for each in text)
