"""A table's answers as a CSV file that a spreadsheet opens as it is."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array
from oarlock.tasks.tables.columns import CELLS_AT_ONCE
from oarlock.tasks.tables.sheet import Sheet

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r" *[-+][0-9.,]+(?:[eE][-+]?[0-9]+)?")


def write_csv(sheet: Sheet, answers: Sequence[tuple[str, Array]], limit: Limit) -> bytes:
    """`unknown` and `error` come last, and only where a row has one."""
    remarks = {
        "unknown": {at: ", ".join(names) for at, names in sheet.unknown.items()},
        "error": {at: each["error"] for at, each in sheet.errors.items()},
    }
    remarks = {name: by_row for name, by_row in remarks.items() if by_row}
    own = [*(name for name, _ in answers), *remarks]
    header = [*(f"{name} (kept)" if name in own else name for name in sheet.kept), *own]
    # Without a byte-order mark, Excel does not read UTF-8.
    file = io.TextIOWrapper(written := io.BytesIO(), "utf-8-sig", errors="replace", newline="")
    writer = csv.writer(file)
    writer.writerow(map(_as_text, header))
    count, step = len(sheet.numbers), max(CELLS_AT_ONCE // len(header), 1)
    for start in range(0, count, step):
        rows = range(start, min(start + step, count))
        is_marked = np.array([at in sheet.errors for at in rows])
        writer.writerows(
            zip(
                *([_as_text(cells[at]) for at in rows] for cells in sheet.kept.values()),
                *(_cells(column[start : start + step], is_marked) for _, column in answers),
                *([_as_text(by_row.get(at)) for at in rows] for by_row in remarks.values()),
                strict=True,
            )
        )
        if written.tell() > limit.size:
            raise limit.passed_by("The reply")
    file.flush()
    return written.getvalue()


def _cells(values: Array, is_marked: Array) -> list[str]:
    texts = np.array(list(map(_as_text, values)), object) if values.dtype.hasobject else values.astype(str)
    cells: list[str] = np.where(is_marked, "", texts).tolist()
    return cells


def _as_text(cell: Any) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return "" if cell is None or cell != cell else orjson.dumps(cell).decode()
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
