"""A recogniser's scores as text. Class 0 is the blank that parts repeated characters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from unicodedata import bidirectional

import numpy as np

from oarlock.spec.tensors import Outputs, Tensors

_LEFT_TO_RIGHT_RUN = re.compile(r"[A-Za-z\d](?:[ -~\d]*[A-Za-z\d])?%?|.", re.DOTALL)
_MIRRORED = dict(zip("()[]{}<>", ")(][}{><", strict=True))


@dataclass(frozen=True, slots=True)
class Reading:
    classes: tuple[int, ...]
    score: float
    """The mean probability of its characters, or 0 where there are none."""
    class_count: int


def best_classes(outputs: Outputs, inputs: Tensors) -> Outputs:
    """In the model's worker, since a line's [steps, classes] scores take megabytes."""
    (scores,) = outputs.values()
    best = scores.argmax(axis=2)
    return {
        "classes": best,
        "scores": np.take_along_axis(scores, best[..., None], axis=2)[..., 0],
        "class_count": np.full(len(scores), scores.shape[2]),
    }


def best_path(line: Outputs) -> Reading:
    """From what `best_classes` gives for one line."""
    (best,), (scores,), (class_count,) = line["classes"], line["scores"], line["class_count"]
    steps = np.flatnonzero((np.diff(best, prepend=0) != 0) & (best != 0))
    score = float(scores[steps].mean()) if len(steps) else 0.0
    return Reading(tuple(best[steps].tolist()), score, int(class_count))


def misfit(entries: int, classes: int) -> str | None:
    """What is wrong with a dictionary of this length. The classes are the blank, the entries and a space."""
    if classes - entries in (1, 2):
        return None
    return f"has {entries} entries, where the recogniser's {classes} classes need {classes - 2}"


def spell(reading: Reading, characters: Sequence[str]) -> str:
    return "".join(characters[index - 1] if index <= len(characters) else " " for index in reading.classes)


def has_right_to_left(text: str) -> bool:
    return not text.isascii() and any(bidirectional(character) in ("R", "AL") for character in text)


def in_written_order(seen: str) -> str:
    """A recogniser goes from left to right, also through Arabic. Latin words and numbers run that way."""
    if not has_right_to_left(seen):
        return seen
    return "".join(_MIRRORED.get(run, run) for run in reversed(_LEFT_TO_RIGHT_RUN.findall(seen)))
