"""The rows of `{"rows": [records]}`, or of `{"columns": [...], "rows": [lists]}`."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from oarlock.codecs.json_reader import may_be_rounded
from oarlock.errors import InvalidInput, quote, suggest
from oarlock.tasks.items import Options
from oarlock.tasks.tables.columns import (
    CELLS_AT_ONCE,
    MOST_BAD_FIRST_ROWS,
    Columns,
    Places,
    Rows,
    places_in,
    places_without_header,
)

Pick = Callable[[int, Any], tuple[list[Any], Places]]
"""From a row's number and the row to its values, and the places among them. It raises `InvalidInput`."""


def json_rows(data: bytes, columns: Columns, options: Options) -> Iterator[Rows]:
    try:
        table = json.loads(data)  # Unlike orjson, it reads the bare NaN that Python's clients write.
    except (ValueError, RecursionError):
        raise InvalidInput("The rows are not valid JSON.") from None
    rows, header = (table.get("rows"), table.get("columns")) if isinstance(table, dict) else (None, None)
    if not isinstance(rows, list) or not rows or not isinstance(rows[0], dict | list):
        raise InvalidInput("`rows` must be a list of one or more rows, each an object or a list.")
    for key in sorted(table.keys() - {"rows", "columns"}):
        raise InvalidInput(f"`rows` takes no {quote(key)} beside it; {suggest(key, ['columns'])}")
    if isinstance(rows[0], dict) and header is not None:
        raise InvalidInput("`columns` goes with rows that are lists; objects name their own columns.")
    pick = (
        _records(columns, options) if isinstance(rows[0], dict) else _lists(rows[0], header, columns, options)
    )
    usual = _first_places(rows, pick)
    step = max(CELLS_AT_ONCE // max(len(rows[0]), 1), 1)
    for start in range(0, len(rows), step):
        yield _some(rows[start : start + step], start + 1, pick, usual)


def _first_places(rows: list[Any], pick: Pick) -> Places:
    """Where no row can be read, the fault is the table's, and is not marked on each."""
    first: InvalidInput | None = None
    for number, row in enumerate(rows[:MOST_BAD_FIRST_ROWS], 1):
        try:
            return pick(number, row)[1]
        except InvalidInput as error:
            first = first or error
    assert first is not None
    raise first


def _some(rows: list[Any], first: int, pick: Pick, usual: Places) -> Rows:
    found = Rows(range(first, first + len(rows)), [], {name: [] for name in usual.kept}, [], {})
    taken = []
    for at, row in enumerate(rows):
        try:
            values, places = pick(first + at, row)
            kept = [_writable(values[place], first + at) for place in places.kept.values()]
            taken.append([values[place] for place in places.taken])
            found.is_empty.append(all(value is None or value == "" or value != value for value in values))
        except InvalidInput as error:
            found.problems[at] = error
            kept = [None] * len(usual.kept)
            with suppress(AttributeError, InvalidInput):
                kept = [_writable(row.get(name), first + at) for name in usual.kept]
            taken.append([""] * len(usual.taken))
            found.is_empty.append(False)
        for cells, value in zip(found.kept.values(), kept, strict=True):
            cells.append(value)
    return found._replace(cells=list(zip(*taken, strict=True)))


def _writable(value: Any, number: int) -> Any:
    try:
        if may_be_rounded(value):
            raise ValueError("it has too many digits; send it as text")
        orjson.dumps(value)
    except (orjson.JSONEncodeError, ValueError) as error:
        raise InvalidInput(f"Row {number}: {quote(value, 40)} cannot be kept: {error}.") from None
    return value


def _records(columns: Columns, options: Options) -> Pick:
    if columns.names is None:
        raise InvalidInput(
            "The rows are objects, but the model's columns have no names; list them as `columns:` in "
            "model.yaml, or send each row as a list, in order."
        )
    known: dict[tuple[str, ...], Places] = {}

    def pick(number: int, row: Any) -> tuple[list[Any], Places]:
        if not isinstance(row, dict):
            raise InvalidInput(f"Row {number} is {quote(row, 40)}; expected an object, as the first row is.")
        if (keys := tuple(row)) not in known:
            known[keys] = places_in(keys, columns, options, f"Row {number}")
        return list(row.values()), known[keys]

    return pick


def _lists(first: list[Any], header: Any, columns: Columns, options: Options) -> Pick:
    if header is None:
        width = len(first) if columns.any_width and first else len(columns.dtypes)
        places = places_without_header(width, columns, options)
        expected = columns.expected() if not columns.any_width else f"the first has {width}"
    elif isinstance(header, list) and set(map(type, header)) <= {str, int}:
        width, places = len(header), places_in(list(map(str, header)), columns, options, "`columns`")
        expected = f"`columns` has {width}"
    else:
        raise InvalidInput("`columns` must be a list of names.")

    def pick(number: int, row: Any) -> tuple[list[Any], Places]:
        if not isinstance(row, list):
            raise InvalidInput(f"Row {number} is {quote(row, 40)}; expected a list of {width}.")
        if len(row) != width:
            raise InvalidInput(f"Row {number} has {len(row)} values, but {expected}.")
        return row, places

    return pick
