"""Rows on /predict, and replies in CSV, as a task worker makes them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from oarlock.errors import InvalidInput
from oarlock.spec.limits import Limit
from oarlock.spec.runs import Runs
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.items import Options, Result
from oarlock.tasks.packed import PackedTask, opened
from oarlock.tasks.stages import Numbered, Rendered, as_json, prepare_each
from oarlock.tasks.tables.csv_writer import write_csv
from oarlock.tasks.tables.running import run_rows
from oarlock.tasks.tables.sheet import Rankings, RowResults, Sheet
from oarlock.tasks.tables.task import TableTask, mark_rows_with_nan

_MOST_COLUMNS = 16_384  # The most columns that Excel opens.


class RowOutputs(NamedTuple):
    outputs: Outputs
    """With a row for each that was sent, marked ones too."""
    results: bytes
    """Each row's number and remarks, as the items of a JSON list."""
    marked: list[int]
    first_error: str | None
    unknown: list[str]
    """The columns in which some value is unknown."""


RenderRows = Callable[[Outputs, Sheet], Rendered]
"""It runs in the task worker, so it must pickle."""


def predict(
    packed: PackedTask, items: Numbered, options: Options, no_rows: Outputs, render: RenderRows[Rendered]
) -> Runs[Rendered]:
    """The tables as one run. `no_rows` stands for its outputs where every row is marked."""
    prepared, sheet = list(prepare_each(packed, items, options)), Sheet()
    for _, each in prepared:
        sheet.extend(each)
    task = cast(TableTask, opened(packed))
    outputs = yield from run_rows(task.join([tensors for tensors, _ in prepared]), sheet, task.takes_one_row)
    return render(_aligned(outputs or no_rows, sheet), sheet)


def row_outputs(outputs: Outputs, sheet: Sheet) -> RowOutputs:
    unknown = list(dict.fromkeys(name for names in sheet.unknown.values() for name in names))
    first_error = sheet.errors[min(sheet.errors)]["error"] if sheet.errors else None
    return RowOutputs(outputs, as_json(RowResults(sheet)), sorted(sheet.errors), first_error, unknown)


def outputs_as_csv(limit: Limit, outputs: Outputs, sheet: Sheet) -> bytes:
    _check_rows(outputs, len(sheet.numbers))
    columns: list[tuple[str, Array]] = []
    for name, array in outputs.items():
        by_column = array.reshape(len(array), -1).T
        if len(columns) + len(by_column) > _MOST_COLUMNS:
            raise InvalidInput(
                f"The outputs have more than {_MOST_COLUMNS} columns; ask for JSON, or for fewer."
            )
        columns += [
            (name if len(by_column) == 1 else f"{name}[{at}]", each) for at, each in enumerate(by_column)
        ]
    return write_csv(sheet, columns, limit)


def labels_as_csv(limit: Limit, results: Sequence[Result]) -> bytes:
    assert isinstance(results, Rankings)
    return write_csv(results.sheet, results.columns(), limit)


def _aligned(outputs: Outputs, sheet: Sheet) -> Outputs:
    count = len(sheet.numbers) - len(sheet.errors)
    is_broken = np.zeros(count, bool)
    for array in outputs.values():
        if array.dtype.kind == "f" and array.shape[:1] == (count,):
            is_broken |= np.isnan(array).any(axis=tuple(range(1, array.ndim)))
    left = mark_rows_with_nan(sheet, is_broken, must_answer=False)
    if not sheet.errors:
        return outputs
    _check_rows(outputs, count)
    return {name: sheet.spread(array[left]) for name, array in outputs.items()}


def _check_rows(outputs: Outputs, count: int) -> None:
    for name, array in outputs.items():
        if array.shape[:1] != (count,):
            raise InvalidInput(
                f"Output {name!r} has no row for each of the table's; leave it out with `outputs`."
            )
