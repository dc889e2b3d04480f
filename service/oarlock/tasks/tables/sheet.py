"""What is known of a table's rows besides their tensors, and the results that carry it."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oarlock.spec.tensors import Array
from oarlock.tasks.heads import ranking
from oarlock.tasks.items import Result


@dataclass(slots=True)
class Sheet:
    """Rows go by their places in it, from 0."""

    numbers: "array[int]" = field(default_factory=lambda: array("i"))
    """As a spreadsheet numbers each row, or its place in a list, from 1."""
    may_fail: bytearray = field(default_factory=bytearray)
    """Whether each is marked, and does not fail the request, if it cannot be answered."""
    kept: dict[str, list[Any]] = field(default_factory=dict)
    unknown: dict[int, list[str]] = field(default_factory=dict)
    errors: dict[int, Result] = field(default_factory=dict)

    def extend(self, other: "Sheet") -> None:
        start = len(self.numbers)
        self.numbers += other.numbers
        self.may_fail += other.may_fail
        for name in self.kept | other.kept:  # Each file may have columns of its own.
            if name not in self.kept:
                self.kept[name] = [None] * start
            self.kept[name] += other.kept.get(name) or [None] * len(other.numbers)
        self.unknown |= {start + at: names for at, names in other.unknown.items()}
        self.errors |= {start + at: error for at, error in other.errors.items()}

    def answered(self) -> Array:
        """The rows without an error, which are those of the tensors."""
        return np.delete(np.arange(len(self.numbers)), list(self.errors))

    def mark(self, errors: Mapping[int, Result]) -> None:
        """Mark rows as failed, given by their places among those `answered` so far."""
        rows = self.answered()
        for at, error in errors.items():
            self.errors[int(rows[at])] = error

    def spread(self, values: Array) -> Array:
        """From a row for each answered one to a row for each. The others hold NaN, or else 0 or no text."""
        if not self.errors:
            return values
        blank = np.nan if values.dtype.kind == "f" else "" if values.dtype.hasobject else 0
        whole = np.full((len(self.numbers), *values.shape[1:]), blank, values.dtype)
        whole[self.answered()] = values
        return whole


class RowResults(Sequence[Result]):
    """Results are made when asked for: as Python's objects, those of 100,000 rows would take 100 MB."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet

    def __len__(self) -> int:
        return len(self.sheet.numbers)

    def __getitem__(self, rows: int | slice) -> Result:
        if isinstance(rows, slice):
            return list(map(self._result, range(len(self))[rows], self._answers(rows)))
        at = range(len(self))[rows]
        return self[at : at + 1][0]

    def _answers(self, rows: slice) -> list[Result]:
        return [{}] * len(range(len(self))[rows])

    def _result(self, at: int, answer: Result) -> Result:
        sheet = self.sheet
        result = {"row": sheet.numbers[at], **(sheet.errors.get(at) or answer)}
        if sheet.kept:
            result["kept"] = {name: cells[at] for name, cells in sheet.kept.items()}
        if at in sheet.unknown:
            result["unknown"] = sheet.unknown[at]
        return result


class Rankings(RowResults):
    def __init__(self, sheet: Sheet, names: list[str], probabilities: Array, top_k: int) -> None:
        """`probabilities` has a row for each of the sheet's."""
        super().__init__(sheet)
        self._names, self._probabilities, self._top_k = names, probabilities, top_k

    def _answers(self, rows: slice) -> list[Result]:
        probabilities, names = self._probabilities[rows], self._names
        best = ranking(probabilities, self._top_k)
        scores = np.take_along_axis(probabilities, best, axis=1).tolist()
        return [
            {"labels": [{"label": names[at], "index": at, "score": s} for at, s in zip(*row, strict=True)]}
            for row in zip(best.tolist(), scores, strict=True)
        ]

    def columns(self) -> list[tuple[str, Array]]:
        """The best label, and each class's probability."""
        best = np.nan_to_num(self._probabilities).argmax(axis=1) if self._names else np.zeros(len(self), int)
        labels = np.array(self._names or [""], object)[best]
        return [("label", labels), *zip(self._names, self._probabilities.T, strict=True)]
