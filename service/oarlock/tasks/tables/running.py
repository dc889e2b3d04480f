"""A table's run, in which the rows that may be marked do not fail the others."""

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.merging import merge_key
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.items import Result, marked
from oarlock.tasks.tables.columns import MOST_BAD_FIRST_ROWS
from oarlock.tasks.tables.sheet import Sheet

SEARCH = "search"
"""The role of a run that only looks for the rows at fault, and whose outputs nobody gets."""
_SINGLE_ROWS_AT_ONCE = 256


def run_rows(tensors: Tensors, sheet: Sheet, takes_one_row: bool) -> Runs[Outputs]:
    """Where the run fails, halves of the table run until the rows at fault are found and marked."""
    may_fail, failures = np.frombuffer(sheet.may_fail, bool)[sheet.answered()], dict[int, Result]()

    def part(rows: Array) -> Tensors:
        return {name: np.asarray(column)[rows] for name, column in tensors.items()}

    def run(tensors: Tensors, role: str | None = None) -> Runs[Outputs]:
        if takes_one_row and all(isinstance(column, np.ndarray) for column in tensors.values()):
            return (yield from _row_by_row(tensors, role))
        return (yield [Run(tensors, role=role)])[0]

    def search(rows: Array, error: InvalidInput | ModelError) -> Runs[None]:
        # Where all the first rows fail, the fault is the table's, and each row would cost two runs.
        if not may_fail[rows].any() or len(failures) == rows[0] >= MOST_BAD_FIRST_ROWS:
            raise error
        if len(rows) == 1:
            failures[int(rows[0])] = marked(error)
            return
        for half in np.array_split(rows, 2):
            try:
                yield from run(part(half), SEARCH)
            except (InvalidInput, ModelError) as narrower:
                yield from search(half, narrower)

    rows = np.arange(len(may_fail))
    try:
        return (yield from run(tensors)) if len(rows) else {}
    except (InvalidInput, ModelError) as error:
        yield from search(rows, error)
    sheet.mark(failures)
    left = np.delete(rows, list(failures))
    return (yield from run(part(left))) if len(left) else {}


def _row_by_row(tensors: Tensors, role: str | None) -> Runs[Outputs]:
    """For an export whose batch is fixed at one row."""
    columns, each = {name: np.asarray(column) for name, column in tensors.items()}, list[Outputs]()
    count = merge_key(tensors)[0]
    for start in range(0, count, _SINGLE_ROWS_AT_ONCE):
        each += yield [
            Run({name: column[at : at + 1] for name, column in columns.items()}, role=role)
            for at in range(count)[start : start + _SINGLE_ROWS_AT_ONCE]
        ]
    if count == 1:
        return each[0]
    return {name: np.concatenate([np.atleast_1d(row[name]) for row in each]) for name in each[0]}
