"""A table's run, in which the rows that may be marked do not fail the others."""

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.items import Result, marked
from oarlock.tasks.tables.sheet import Sheet

SEARCH = "search"
"""The role of a run that only looks for the rows at fault, and whose outputs nobody gets."""


def run_rows(tensors: Tensors, sheet: Sheet) -> Runs[Outputs]:
    """Where the run fails, halves of the table run until the rows at fault are found and marked."""
    may_fail, failures = np.frombuffer(sheet.may_fail, bool)[sheet.answered()], dict[int, Result]()

    def part(rows: Array) -> Tensors:
        return {name: np.asarray(column)[rows] for name, column in tensors.items()}

    def search(rows: Array, error: InvalidInput | ModelError) -> Runs[None]:
        if not may_fail[rows].any():
            raise error
        if len(rows) == 1:
            failures[int(rows[0])] = marked(error)
            return
        for half in np.array_split(rows, 2):
            try:
                yield [Run(part(half), role=SEARCH)]
            except (InvalidInput, ModelError) as narrower:
                yield from search(half, narrower)

    rows = np.arange(len(may_fail))
    try:
        return (yield [Run(tensors)])[0] if len(rows) else {}
    except (InvalidInput, ModelError) as error:
        yield from search(rows, error)
    sheet.mark(failures)
    left = np.delete(rows, list(failures))
    return (yield [Run(part(left))])[0] if len(left) else {}
