"""Whether a PDF's fonts map their glyphs to the right characters, as the recogniser sees them.

A sample of each font shows one that is garbled as a whole. Then each different Latin glyph is read, since
a font may have a single wrong one, such as the joined "ti" that Word writes as "Ɵ".
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby

import cv2
import numpy as np

from oarlock.spec.limits import Limit
from oarlock.spec.runs import Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.ocr.parts import Recogniser
from oarlock.tasks.ocr.pdf_layer import Layer
from oarlock.tasks.ocr.recognition import read_crops

_SAMPLE_CHARACTERS = 12
_MOST = 0.75  # The share of a sample that counts as most of it.
_SCORE_AGAINST_A_SCRIPT, _SCORE_AGAINST_A_GLYPH = 0.98, 0.9
# Digits, then the signs and the Cyrillic and Greek letters that are drawn like Latin ones.
_LOOKALIKES = str.maketrans(
    "oli|\xd7\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u03b1\u03bd\u03bf\u03c1\u03c7", "0111xae0pcyxav0px"
)
_LAST_LATIN = "\u024f"
_LETTER_SIDES = (0.3, 0.4)  # The least width and height of a sign that may be a letter, in sizes of the font.
_SPECIMEN_GLYPHS, _SPECIMEN_HEIGHT, _SPECIMEN_GAP = 20, 48, 3

Glyph = list[tuple[int, Array]]
"""Each place where one drawing stands for one text, with the line of that place."""


def truthful_lines(
    layer: Layer, lines: list[Array], recogniser: Recogniser, limit: Limit
) -> Runs[list[Array]]:
    """Those with no wrongly mapped character."""
    samples = _samples(layer, lines)
    readings = yield from read_crops(recogniser, list(map(layer.crop, samples)), limit)
    garbled = [
        layer.fonts[sample[0]]
        for sample, reading in zip(samples, readings, strict=True)
        if not _agrees(layer.text_of(sample), reading.text, reading.score, recogniser)
    ]
    lines = [line for line in lines if not np.isin(layer.fonts[line], garbled).any()]
    doubtful = yield from _unconfirmed(layer, _latin_glyphs(layer, lines), recogniser, limit)
    wrong = yield from _contradicted(layer, doubtful, recogniser, limit)
    places = {at for glyph in wrong for at, _ in glyph}
    return [line for line in lines if places.isdisjoint(line.tolist())]


def _samples(layer: Layer, lines: list[Array]) -> list[Array]:
    """For each font, the few characters in a row that have the most different letters, or digits."""
    windows: dict[int, list[list[int]]] = defaultdict(list)
    for line in lines:
        for font, run in groupby(line.tolist(), layer.fonts.item):
            places = list(run)
            starts = range(0, max(len(places) - _SAMPLE_CHARACTERS // 2, 1), _SAMPLE_CHARACTERS // 2)
            windows[font] += [places[start : start + _SAMPLE_CHARACTERS] for start in starts]
    samples = set()
    for own in windows.values():
        texts = [set("".join([layer.texts[at] for at in window])) for window in own]
        for kind in (str.isalpha, str.isdigit):
            counts = [sum(map(kind, text)) for text in texts]
            if max(counts):
                samples.add(tuple(own[int(np.argmax(counts))]))
    return list(map(np.array, sorted(samples)))


def _agrees(claimed: str, read: str, score: float, recogniser: Recogniser) -> bool:
    claimed, read = (
        "".join(filter(str.isalnum, unicodedata.normalize("NFKC", each))) for each in (claimed, read)
    )
    if sum(map(recogniser.dictionary.__contains__, claimed)) < len(claimed) * _MOST:
        # The recogniser lacks this script. If it reads the glyphs clearly even so, they are of another.
        return score < _SCORE_AGAINST_A_SCRIPT or len(read) < len(claimed) * _MOST
    digits = [character for character in claimed if character.isdigit()]
    claimed, read, number = (each.lower().translate(_LOOKALIKES) for each in (claimed, read, "".join(digits)))
    in_read = iter(read)
    has_the_digits = all(digit in in_read for digit in number)
    return has_the_digits and SequenceMatcher(None, claimed, read).ratio() >= _MOST


def _latin_glyphs(layer: Layer, lines: list[Array]) -> list[Glyph]:
    """PDFium does not name a glyph, so the size of its ink tells two apart that are mapped to one text."""
    sides = (layer.ink[:, 2:] - layer.ink[:, :2]) / layer.sizes[:, None].clip(1)
    is_large, keys = (sides > _LETTER_SIDES).all(axis=1), np.rint(sides * 100).tolist()
    is_plain = [text.isascii() and text.strip().isalnum() for text in layer.texts]
    glyphs: dict[object, Glyph] = defaultdict(list)
    for line in lines:
        for at in line.tolist():
            text = layer.texts[at].strip()
            if text[1:] and text[0] == "_":  # A drawn underscore is no part of the glyph.
                continue
            if text <= _LAST_LATIN:
                is_checked = text.isalnum() or is_large[at]
            else:  # Amid Latin letters, one of another script is suspect.
                is_checked = (
                    text.isalnum() and line[0] < at < line[-1] and is_plain[at - 1] and is_plain[at + 1]
                )
            if is_checked:
                glyphs[layer.fonts[at], text, *keys[at]].append((at, line))
    return list(glyphs.values())


def _unconfirmed(
    layer: Layer, glyphs: list[Glyph], recogniser: Recogniser, limit: Limit
) -> Runs[list[Glyph]]:
    """Those that read as something else when all are set side by side, which is the cheap way to see them."""
    rows = [glyphs[at : at + _SPECIMEN_GLYPHS] for at in range(0, len(glyphs), _SPECIMEN_GLYPHS)]
    firsts = [[glyph[0][0] for glyph in row] for row in rows]
    readings = yield from read_crops(recogniser, [_specimen(layer, places) for places in firsts], limit)
    return [
        row[index]
        for row, places, reading in zip(rows, firsts, readings, strict=True)
        for index in _misreadings([layer.texts[at] for at in places], reading.text)
    ]


def _specimen(layer: Layer, places: list[int]) -> Array:
    """These characters in a row, black on white, at one height."""
    drawn, blank, pieces = layer.view.pixels, layer.ground, []
    for at in places:
        both = np.array([layer.ink[at], layer.cells[at]])
        left, top = np.floor([both[0, 0], both[:, 1].min()]).clip(0).astype(int)
        right, bottom = np.ceil([both[0, 2], both[:, 3].max()]).astype(int)
        ink = cv2.absdiff(drawn[top:bottom, left:right], blank[top:bottom, left:right])
        size = max(round(ink.shape[1] * _SPECIMEN_HEIGHT / len(ink)), 1), _SPECIMEN_HEIGHT
        pieces.append(np.pad(cv2.resize(ink, size), ((0, 0), (_SPECIMEN_GAP,) * 2, (0, 0))))
    return ~np.hstack(pieces)


def _contradicted(
    layer: Layer, glyphs: list[Glyph], recogniser: Recogniser, limit: Limit
) -> Runs[list[Glyph]]:
    """Those that clearly read as other letters within their lines, where they first stand and where last."""
    for end in (0, -1):
        windows = [
            line[np.abs(line - at) <= _SAMPLE_CHARACTERS // 2] for at, line in (each[end] for each in glyphs)
        ]
        readings = yield from read_crops(recogniser, list(map(layer.crop, windows)), limit)
        suspects, glyphs = glyphs, []
        for glyph, window, reading in zip(suspects, windows, readings, strict=True):
            texts, index = [layer.texts[at].strip() for at in window], glyph[end][0] - window[0]
            seen = _misreadings(texts, reading.text).get(index, "")
            if reading.score > _SCORE_AGAINST_A_GLYPH and _is_another(texts[index], seen, recogniser):
                glyphs.append(glyph)
    return glyphs


def _misreadings(texts: Sequence[str], read: str) -> dict[int, str]:
    """What was read in place of each text that differs. An extra letter counts against both neighbours."""
    owners = [index for index, text in enumerate(texts) for _ in _plain(text)]
    claimed, read, found = "".join(map(_plain, texts)), _plain(read), dict[int, str]()
    for change, start, end, first, last in SequenceMatcher(None, claimed, read).get_opcodes():
        if change == "insert":
            start, end = max(start - 1, 0), end + 1
        if change != "equal":
            found |= dict.fromkeys(owners[start:end], read[first:last])
    return found


def _plain(text: str) -> str:
    """Without what a recogniser mixes up: spaces, accents, case, and letters that look like digits."""
    parts = unicodedata.normalize("NFKD", text).lower().translate(_LOOKALIKES)
    return "".join(each for each in parts if not each.isspace() and not unicodedata.combining(each))


def _is_another(claimed: str, seen: str, recogniser: Recogniser) -> bool:
    """Any other reading tells against an ASCII character.

    A rarer one is often read as a common letter, so only a digit or a ligature of f or t tells against it.
    """
    if claimed.isascii() and claimed in recogniser.dictionary:
        return bool(seen)
    return bool(re.fullmatch("[2-9]|[ft][a-z01]{1,2}", seen))
