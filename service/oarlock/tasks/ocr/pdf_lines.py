"""A line of a PDF's characters as text, by where they lie: its spaces, its superscripts and its direction."""

from collections.abc import Sequence
from unicodedata import combining

import numpy as np

from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.ctc import has_right_to_left, in_written_order

GUESSED_SPACE = "\t"
"""Stands before a character where the PDF has no space, and PDFium has taken a gap for one."""
_RAISED = str.maketrans("0123456789+-\N{MINUS SIGN}", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")


def left_to_right(texts: Sequence[str], cells: Array, sizes: Array) -> Array:
    """The characters' places, with each right-to-left line as it is seen. PDFium lists those in any order."""
    places = np.arange(len(texts))
    if not has_right_to_left("".join(set(texts))):
        return places
    rises = np.abs(np.diff(cells[:, [1, 3]].mean(axis=1)))
    for line in np.split(places.copy(), np.flatnonzero(rises > 0.6 * sizes[1:]) + 1):
        if has_right_to_left("".join(texts[at] for at in line)):
            middles = cells[line][:, [0, 2]].mean(axis=1)
            is_mark = np.array([any(map(combining, texts[at])) for at in line])
            if not is_mark.all():  # A vowel sign goes just left of its letter, so that it is read after it.
                nearest = np.abs(middles[is_mark, None] - middles[~is_mark]).argmin(axis=1)
                middles[is_mark] = middles[~is_mark][nearest] - 0.01
            places[line] = line[np.argsort(middles, kind="stable")]
    return places


def spell(texts: list[str], cells: Array, sizes: Array) -> str:
    """Each of `texts` may have a space in front."""
    size = sizes.max()
    gaps = np.append(0, cells[1:, 0] - np.maximum.accumulate(cells[:-1, 2])) / size
    if sizes.min() < 0.9 * size:
        is_raised = (sizes < 0.9 * size) & (cells[:, 3] < cells[sizes.argmax(), 3] - 0.25 * size)
        texts = [text.translate(_RAISED) if up else text for text, up in zip(texts, is_raised, strict=True)]
    line = "".join(texts).strip()
    if has_right_to_left(line):
        # Where PDFium knows only a glyph's ink, its cell is smaller, and the gaps within words are wider.
        spaces = (gaps > np.where(cells[:, 3] - cells[:, 1] < 0.9 * size, 0.3, 0.2)).tolist()
        return in_written_order("".join(" " * gap + t.strip() for t, gap in zip(texts, spaces, strict=True)))
    if GUESSED_SPACE in line and _is_letter_spaced(texts, usual := float(np.median(gaps[1:]))):
        line = "".join(
            t.lstrip(GUESSED_SPACE) if gap < usual + 0.1 else t for t, gap in zip(texts, gaps, strict=True)
        )
    return line.replace(GUESSED_SPACE, " ").strip()


def _is_letter_spaced(texts: list[str], usual_gap: float) -> bool:
    """As headings often are. Single digits that stand so are more likely the cells of a row."""
    return 0.05 < usual_gap < 0.35 and sum(text.strip().isalpha() for text in texts) > max(len(texts) / 2, 3)
