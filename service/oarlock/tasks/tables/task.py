"""A table's rows to a model's inputs, and a classifier's probabilities to labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import InvalidInput, quote
from oarlock.spec.description import InputSpec
from oarlock.spec.tensors import Array, Outputs, Tensors, stored_bytes
from oarlock.tasks.base import Task
from oarlock.tasks.items import Options, Result, Table
from oarlock.tasks.labels import label_of, softmax
from oarlock.tasks.tables.cells import CellReader
from oarlock.tasks.tables.columns import Columns, Rows, listed
from oarlock.tasks.tables.csv_rows import csv_rows, find_layout
from oarlock.tasks.tables.json_rows import json_rows

_ROUNDING = 1e-3
_BYTES_PER_LABEL = 64  # In the reply.


class TableTask(Task[Table]):
    takes = "rows"

    def __init__(self, inputs: tuple[InputSpec, ...], columns: Columns) -> None:
        """`inputs` is one matrix, or an input for each column."""
        self._inputs, self._columns = inputs, columns

    def steps(self) -> list[str]:
        names = self._columns.names
        return [f"find the columns {listed(names)} by name" if names else "take each row's values in order"]

    def prepare(self, item: Table, options: Options) -> tuple[Tensors, Array]:
        """The context is the rows' numbers, for messages."""
        parts, reader = self._open(item)
        blocks: list[list[Array]] = []
        numbers: list[Array] = []
        size = 0
        for rows in parts:
            arrays = reader.read(rows)
            blocks.append([np.stack(arrays, axis=1)] if len(self._inputs) == 1 else arrays)
            numbers.append(np.array(rows.numbers, np.int32))
            size += sum(map(stored_bytes, arrays))
            if size > options.limit.size:
                raise options.limit.passed_by("The table, as tensors,")
        if not blocks:
            raise InvalidInput("The CSV file has a header, but no rows.")
        tensors = {}
        for spec, pieces in zip(self._inputs, zip(*blocks, strict=True), strict=True):
            whole = np.concatenate(pieces)
            tensors[spec.name] = (
                whole.reshape(-1) if len(spec.shape or ()) == 1 else whole.reshape(len(whole), -1)
            )
        return tensors, np.concatenate(numbers)

    def _open(self, item: Table) -> tuple[Iterator[Rows], CellReader]:
        if item.format == "json":
            return json_rows(item.data, self._columns), CellReader(self._columns, usual_mark=".")
        layout = find_layout(item.data, self._columns)
        # Spreadsheets use semicolons where the comma is the decimal mark, but other programs do so anywhere.
        reader = CellReader(self._columns, usual_mark=None if layout.delimiter == ";" else ".")
        return csv_rows(item.data, layout, self._columns), reader


@dataclass(frozen=True, slots=True)
class Classes:
    scores: str
    """The output of shape [rows, classes]."""
    labels: list[str] | None
    verdict: str | None
    """The output with each row's class, which exports from scikit-learn and its like have."""


@dataclass(frozen=True, slots=True)
class _Rankings(Sequence[Result]):
    """Results are made when asked for: as Python's objects, those of 100,000 rows would take 100 MB."""

    names: list[str]
    indices: Array
    scores: Array

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: int | slice) -> Result:
        indices, scores = self.indices[rows].tolist(), self.scores[rows].tolist()
        return (
            list(map(self._result, indices, scores))
            if isinstance(rows, slice)
            else self._result(indices, scores)
        )

    def _result(self, indices: list[int], scores: list[float]) -> Result:
        pairs = zip(indices, scores, strict=True)
        return {"labels": [{"label": self.names[at], "index": at, "score": score} for at, score in pairs]}


class ClassifyRows(TableTask):
    route = "classify"

    def __init__(
        self, inputs: tuple[InputSpec, ...], columns: Columns, classes: Classes, examples: list[Table]
    ) -> None:
        super().__init__(inputs, columns)
        self._classes, self._examples = classes, examples

    def steps(self) -> list[str]:
        proviso = "" if self._classes.verdict else ", after a softmax unless they are probabilities"
        return [*super().steps(), f"rank the classes by {self._classes.scores}{proviso}"]

    def finish(self, outputs: Outputs, context: Array, options: Options) -> Sequence[Result]:
        probabilities = self._probabilities(outputs, context)
        best = np.argsort(-probabilities, axis=1, kind="stable")[:, : options.top_k]
        options.limit.check(best.size * _BYTES_PER_LABEL, "The labels of so many rows")
        names = [label_of(index, self._classes.labels) for index in range(probabilities.shape[1])]
        if self._classes.labels is None and self._classes.verdict:
            _check_numbering(outputs[self._classes.verdict], probabilities)
        scores = np.take_along_axis(probabilities, best, axis=1)
        return _Rankings(names, best, scores)

    def _probabilities(self, outputs: Outputs, row_numbers: Array) -> Array:
        scores = outputs[self._classes.scores]
        if (broken := ~np.isfinite(scores).all(axis=1)).any():
            raise InvalidInput(
                f"Row {row_numbers[broken.argmax()]} gets NaN from the model, "
                "which usually means that it cannot do without a value that the row leaves empty."
            )
        verdict = outputs.get(self._classes.verdict or "")
        fit = (scores.min(axis=1) >= -_ROUNDING) & (scores.max(axis=1) <= 1 + _ROUNDING)
        if verdict is None or verdict.size == len(scores):  # Else a row may have several classes at once.
            fit &= np.abs(scores.sum(axis=1) - 1) < _ROUNDING
        if fit.all():
            return scores
        if verdict is not None:
            raise InvalidInput(
                f"The model's {quote(self._classes.scores)} holds decision values, not probabilities, as for "
                "an estimator with no predict_proba; /predict gives them and each row's label."
            )
        return np.where(fit[:, None], scores, softmax(scores))

    def examples(self) -> list[Table]:
        return self._examples


def _check_numbering(verdict: Array, probabilities: Array) -> None:
    """Classes without names go by their places, which is right only if the model also counts them from 0."""
    if verdict.size != len(probabilities):
        return
    own = verdict.reshape(-1)
    if own.dtype.kind in "iu" and own.min() >= 0 and own.max() < probabilities.shape[1]:
        chosen = probabilities[np.arange(len(own)), own]
        if (chosen >= probabilities.max(axis=1) - _ROUNDING).all():
            return
    raise InvalidInput(
        "The model's file does not list its classes; give them, in order, as `labels:` in model.yaml."
    )
