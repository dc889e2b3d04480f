"""A line of a PDF's characters as text, by where they lie: its spaces, its superscripts and its direction."""

import re
from collections.abc import Sequence
from itertools import groupby
from unicodedata import combining, normalize

import numpy as np

from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.ctc import has_right_to_left, in_written_order

GUESSED_SPACE = "\t"
"""Stands before a character where the PDF has no space, and PDFium has taken a gap for one."""
_RAISED = str.maketrans("0123456789+-\N{MINUS SIGN}", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_NUMBERS = re.compile(r"\.?[-+\N{MINUS SIGN}\N{EN DASH}\d\s,*†‡()\[\]]+")
_ACCENTS = dict(
    zip(
        "`\xb4\u02c6\u02dc\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
"""Each accent's combining form."""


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
        texts = _with_superscripts(texts, is_raised, gaps)
    texts = _with_accents_joined(texts, cells)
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


def _with_superscripts(texts: list[str], is_raised: Array, gaps: Array) -> list[str]:
    """Raised numbers, such as exponents and marks of footnotes. Smaller words beside a title stay plain."""
    texts = list(texts)
    for is_up, run in groupby(range(len(texts)), is_raised.item):
        places = list(run)
        raised = "".join(texts[at] for at in places).strip()
        starts_a_word = not places[0] and len(places) < len(gaps) and gaps[len(places)] < 0.2
        if is_up and (_NUMBERS.fullmatch(raised) or starts_a_word):
            for at in places:
                texts[at] = texts[at].translate(_RAISED)
        elif is_up and places[0] and gaps[places[0]] < 0.2 and raised != raised.translate(_RAISED):
            texts[places[0]] = f"^({texts[places[0]].strip()}"
            texts[places[-1]] += ")"
    return texts


def _with_accents_joined(texts: list[str], cells: Array) -> list[str]:
    """TeX draws an accent as a character of its own, over the next letter or under the last."""
    texts = list(texts)
    for at in [at for at, text in enumerate(texts) if text.strip() in _ACCENTS]:
        middle, accent = cells[at, [0, 2]].mean(), texts[at].strip()
        for base in (at + 1, at - 1):
            if (
                0 <= base < len(texts)
                and texts[base][-1:].isalpha()
                and cells[base, 0] < middle < cells[base, 2]
            ):
                letter = texts[base].replace("\N{LATIN SMALL LETTER DOTLESS I}", "i") + _ACCENTS[accent]
                texts[base] = normalize("NFC", letter.strip() if base > at else letter)
                texts[at] = texts[at].removesuffix(accent) if base > at else ""
                break
    return texts


def _is_letter_spaced(texts: list[str], usual_gap: float) -> bool:
    """As headings often are. Single digits that stand so are more likely the cells of a row."""
    return 0.05 < usual_gap < 0.35 and sum(text.strip().isalpha() for text in texts) > max(len(texts) / 2, 3)
