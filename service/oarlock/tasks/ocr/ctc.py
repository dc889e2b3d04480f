"""A recogniser's scores as text. Class 0 is the blank that parts repeated characters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import bidirectional

import numpy as np

from oarlock.spec.tensors import Outputs

_LEFT_TO_RIGHT_RUN = re.compile(r"[A-Za-z\d](?:[ -~\d]*[A-Za-z\d])?%?|.", re.DOTALL)
_MIRRORED = dict(zip("()[]{}<>", ")(][}{><", strict=True))


@dataclass(frozen=True, slots=True)
class Reading:
    classes: tuple[int, ...]
    score: float
    """The mean probability of its characters, or 0 where there are none."""
    class_count: int


def best_path(outputs: Outputs) -> Reading:
    """Of one line's [1, steps, classes]. This takes less time than sending them to another process does."""
    ((scores,),) = outputs.values()
    best = scores.argmax(axis=1)
    steps = np.flatnonzero((np.diff(best, prepend=0) != 0) & (best != 0))
    score = float(scores[steps, best[steps]].mean()) if len(steps) else 0.0
    return Reading(tuple(best[steps].tolist()), score, scores.shape[1])


def misfit(entries: int, classes: int) -> str | None:
    """What is wrong with a dictionary of this length. The classes are the blank, the entries and a space."""
    if classes - entries in (1, 2):
        return None
    return f"has {entries} entries, where the recogniser's {classes} classes need {classes - 2}"


def spell(reading: Reading, characters: Sequence[str]) -> str:
    return "".join(characters[index - 1] if index <= len(characters) else " " for index in reading.classes)


def in_written_order(seen: str) -> str:
    """A recogniser goes from left to right, also through Arabic. Latin words and numbers run that way."""
    if not any(bidirectional(character) in ("R", "AL") for character in seen):
        return seen
    return "".join(_MIRRORED.get(run, run) for run in reversed(_LEFT_TO_RIGHT_RUN.findall(seen)))
