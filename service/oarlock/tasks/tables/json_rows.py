"""The rows of `{"rows": [records]}`, or of `{"columns": [...], "rows": [lists]}`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.errors import InvalidInput, quote
from oarlock.tasks.tables.columns import CELLS_AT_ONCE, Columns, Rows, locate

_NO_NAMES = "the model's columns have no names; list them as `columns:` in model.yaml"


def json_rows(data: bytes, columns: Columns) -> Iterator[Rows]:
    try:
        table = json.loads(data)  # Unlike orjson, it reads the bare NaN that Python's clients write.
    except (ValueError, RecursionError):
        raise InvalidInput("The rows are not valid JSON.") from None
    rows, header = (table.get("rows"), table.get("columns")) if isinstance(table, dict) else (None, None)
    if not isinstance(rows, list) or not rows or not isinstance(rows[0], dict | list):
        raise InvalidInput("`rows` must be a list of one or more rows, each an object or a list.")
    if isinstance(rows[0], dict) and header is not None:
        raise InvalidInput("`columns` goes with rows that are lists; objects name their own columns.")
    cells = _records(rows, columns) if isinstance(rows[0], dict) else _lists(rows, header, columns)
    step = max(CELLS_AT_ONCE // max(len(rows[0]), 1), 1)
    for start in range(0, len(rows), step):
        numbers = range(start + 1, min(start + step, len(rows)) + 1)
        yield Rows(numbers, list(zip(*(next(cells) for _ in numbers), strict=True)))


def _records(rows: list[Any], columns: Columns) -> Iterator[Sequence[Any]]:
    if columns.names is None:
        raise InvalidInput(f"The rows are objects, but {_NO_NAMES}, or send each row as a list, in order.")
    keys: list[str] = []
    seen = None
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InvalidInput(f"Row {number} is {quote(row, 40)}; expected an object, as the first row is.")
        if row.keys() != seen:
            seen, given = row.keys(), list(row)
            keys = [given[place] for place in locate(columns.names, given, f"Row {number}")]
        yield [row[key] for key in keys]


def _lists(rows: list[Any], header: Any, columns: Columns) -> Iterator[Sequence[Any]]:
    if header is not None and (not isinstance(header, list) or set(map(type, header)) - {str, int}):
        raise InvalidInput("`columns` must be a list of names.")
    width = len(rows[0] if header is None else header)
    places = None
    if header is not None and columns.names:
        places = locate(columns.names, list(map(str, header)), "`columns`")
    elif not columns.fits(width):
        if header is None:
            raise InvalidInput(f"Row 1 has {width} values, but {columns.expected()}.")
        raise InvalidInput(f"`columns` has {width} names, but {columns.expected()}, and {_NO_NAMES}.")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != width:
            found = f"has {len(row)} values" if isinstance(row, list) else f"is {quote(row, 40)}"
            raise InvalidInput(f"Row {number} {found}; expected a list of {width}.")
        yield row if places is None else [row[place] for place in places]
