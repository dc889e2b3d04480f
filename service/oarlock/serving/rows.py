"""A table's run, in which the rows that may be marked do not fail the others."""

from collections.abc import Awaitable, Callable

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.items import Result, marked
from oarlock.tasks.stages import Prepared, Ran

Run = Callable[[Tensors], Awaitable[Outputs]]


async def run_rows(table: Prepared, run: Run, attempt: Run) -> Ran:
    """Where `run` fails, halves of the table go to `attempt` until the rows at fault are found."""
    may_fail, failures = table.may_fail, dict[int, Result]()
    assert may_fail is not None

    def part(rows: Array) -> Tensors:
        return {name: np.asarray(column)[rows] for name, column in table.tensors.items()}

    async def search(rows: Array, error: InvalidInput | ModelError) -> None:
        if not may_fail[rows].any():
            raise error
        if len(rows) == 1:
            failures[int(rows[0])] = marked(error)
            return
        for half in np.array_split(rows, 2):
            try:
                await attempt(part(half))
            except (InvalidInput, ModelError) as narrower:
                await search(half, narrower)

    rows = np.arange(len(may_fail))
    try:
        return Ran(await run(table.tensors) if len(rows) else {}, table.context, {})
    except (InvalidInput, ModelError) as error:
        await search(rows, error)
    left = np.delete(rows, list(failures))
    return Ran(await run(part(left)) if len(left) else {}, table.context, failures)
