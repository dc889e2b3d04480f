"""A second opinion on which way up a line is, since an orienter errs now and then."""

from collections.abc import Mapping, Sequence

from oarlock.tasks.ocr.ctc import Reading

_CONFIDENT = 0.9
_TIE = 0.1  # Such as 6 against 9, where the line goes the way of its page.


def doubtful(readings: Sequence[Reading], turns: Sequence[bool]) -> list[int]:
    """The lines to read the other way up too: those that read badly, or stand against their page."""
    usual = _usual(turns)
    return [at for at, turn in enumerate(turns) if turn != usual or readings[at].score < _CONFIDENT]


def settle(
    readings: Sequence[Reading], turns: Sequence[bool], others: Mapping[int, Reading]
) -> tuple[list[Reading], list[bool]]:
    """`others` are the second readings, by line."""
    usual, best, best_turns = _usual(turns), list(readings), list(turns)
    for at, other in others.items():
        if _evidence(other) - _evidence(readings[at]) > (_TIE if turns[at] == usual else -_TIE):
            best[at], best_turns[at] = other, not turns[at]
    return best, best_turns


def _usual(turns: Sequence[bool]) -> bool:
    return sum(turns) > len(turns) / 2


def _evidence(reading: Reading) -> float:
    """The score alone would not do: a wrong way up often gives one sure character out of many."""
    return len(reading.classes) * max(reading.score - 0.5, 0)
