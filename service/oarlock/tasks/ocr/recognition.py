"""Reading a page's lines, and finding out which way up the page and each line is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from math import ceil

import numpy as np

from oarlock.spec.limits import Limit
from oarlock.spec.runs import Reduce, Run, Runs
from oarlock.spec.tensors import Array, Outputs, total_bytes
from oarlock.tasks.ocr import ctc
from oarlock.tasks.ocr.parts import OcrPart, Orienter, Recogniser

_CLEAR_PAGE, _CLEAR_LINE = 0.95, 0.9
_GARBLED = 0.8
_PROBED_LINES = 4
_TIE = 0.25  # Such as 6 against 9, where the line goes the way of its page.
_TALL, _VERTICAL = 1.5, 2.5  # A crop's height over its width.
_MOST_SQUEEZE = 1.2
_BYTES_AT_ONCE = 32 << 20


@dataclass(frozen=True, slots=True)
class Read:
    text: str
    score: float

    @property
    def evidence(self) -> float:
        """The score alone would not do: a wrong way up often gives one sure character out of many."""
        return len(self.text.replace(" ", "")) * max(self.score - 0.5, 0)


@dataclass(frozen=True, slots=True)
class Readings:
    is_upside_down: bool
    lines: list[Read]
    turns: list[int]
    """The quarter turns that made each crop upright, anticlockwise."""


def read_page(
    recogniser: Recogniser, orienter: Orienter | None, crops: list[Array], limit: Limit, may_turn: bool = True
) -> Runs[Readings]:
    """The page's direction is decided once. A line goes against it only where it reads clearly better so."""
    known: dict[tuple[int, int], Read] = {}

    def read(wanted: Iterable[tuple[int, int]]) -> Runs[list[Read]]:
        keys = [(at, turn % 4) for at, turn in wanted]
        new = [key for key in keys if key not in known]
        readings = yield from read_crops(recogniser, [np.rot90(crops[at], turn) for at, turn in new], limit)
        known.update(zip(new, readings, strict=True))
        return [known[key] for key in keys]

    shapes = np.array([crop.shape[:2] for crop in crops]).reshape(-1, 2)
    tallness, lengths = shapes[:, 0] / shapes[:, 1], shapes.max(axis=1) / shapes.min(axis=1)
    turns, objections = (tallness >= _VERTICAL).astype(int), np.zeros(len(crops), bool)
    if orienter:
        level = [np.rot90(crop, turn) for crop, turn in zip(crops, turns, strict=True)]
        objections[:] = list(map(orienter.is_upside_down, (yield from _run(orienter, level, limit))))
    flip = 2 * bool(may_turn and lengths @ objections > lengths.sum() / 2)
    lines = yield from read(enumerate(turns + flip))
    if may_turn and lengths @ [line.score for line in lines] < _CLEAR_PAGE * lengths.sum():
        longest = np.argsort(-lengths, kind="stable")[:_PROBED_LINES].tolist()
        others = yield from read((at, turns[at] + flip + 2) for at in longest)
        if sum(each.evidence for each in others) > 1.1 * sum(lines[at].evidence for at in longest) + _TIE:
            flip = 2 - flip
            lines = yield from read(enumerate(turns + flip))

    turns += flip
    alternatives = []
    for at, line in enumerate(lines):
        is_doubtful = line.score < _CLEAR_LINE or (orienter is not None and objections[at] != bool(flip))
        if tallness[at] >= _TALL and (is_doubtful or tallness[at] < 2 * _VERTICAL):
            alternatives += [(at, turn + flip) for turn in (0, 1, 3)]
        elif is_doubtful and (orienter or line.score < _GARBLED):
            alternatives.append((at, turns[at] + 2))

    def merit(line: Read, turn: int) -> float:
        return line.evidence + _TIE * (turn % 4 == flip)

    for (at, turn), other in zip(alternatives, (yield from read(alternatives)), strict=True):
        if merit(other, turn) > merit(lines[at], turns[at]):
            lines[at], turns[at] = other, turn
    return Readings(bool(flip), lines, (turns % 4).tolist())


def read_crops(recogniser: Recogniser, crops: Sequence[Array], limit: Limit) -> Runs[list[Read]]:
    """A line that the recogniser would squeeze is read in pieces."""
    pieces = [_pieces(crop, recogniser.widest * _MOST_SQUEEZE) for crop in crops]
    pictures = [picture for own in pieces for picture, _ in own]
    readings = list(
        map(ctc.best_path, (yield from _run(recogniser, pictures, limit, Reduce.of(ctc.best_classes))))
    )
    results, lines = zip(recogniser.texts(readings), readings, strict=True), []
    for own in pieces:
        texts, parts = zip(*islice(results, len(own)), strict=True)
        if len(own) > 1:
            texts = tuple(text.strip() + gap for text, (_, gap) in zip(texts, own, strict=True))
        counts = [len(part.classes) for part in parts]
        score = np.average([part.score for part in parts], weights=counts) if any(counts) else 0
        lines.append(Read("".join(texts), float(score)))
    return lines


def _pieces(crop: Array, widest: float) -> list[tuple[Array, str]]:
    """Cut where the line is emptiest. With each piece comes the space that follows it, if any."""
    height, width = crop.shape[:2]
    if width <= widest * height:
        return [(crop, "")]
    grey = crop[height // 5 : height - height // 5, :, 1].astype(np.float32)
    ink, span = np.abs(grey - np.median(grey)).max(axis=0), max(height // 6, 1)
    smooth, count = np.convolve(ink, np.ones(span) / span, "same"), ceil(width / (0.6 * widest * height))
    reach = max(width // count // 4, 1)
    starts = [max(width * at // count - reach, 1) for at in range(1, count)]
    cuts = [0, *(start + int(smooth[start : start + 2 * reach].argmin()) for start in starts), width]
    return [
        (crop[:, start:end], " " * bool(end < width and smooth[end] < 0.2 * ink.max()))
        for start, end in pairwise(cuts)
        if end > start
    ]


def _run(
    part: OcrPart, crops: Sequence[Array], limit: Limit, reduce: Reduce | None = None
) -> Runs[list[Outputs]]:
    """Each line is a run of its own, so it shares a batch with whichever lines have its width."""
    by_width = sorted(range(len(crops)), key=lambda at: crops[at].shape[1] / len(crops[at]))
    outputs, runs, size = list[Outputs](), list[Run](), 0
    for at in by_width:
        runs.append(Run(part.tensors(crops[at], limit), reduce, part.role))
        size += total_bytes(runs[-1].tensors)
        if size > min(_BYTES_AT_ONCE, limit.size // 2) or at == by_width[-1]:
            outputs += yield runs
            runs, size = [], 0
    return [outputs[at] for at in np.argsort(by_width)]
