"""Rows that a model takes, with its own categories where the graph shows them."""

from math import inf

import orjson

from oarlock.spec.description import EVERY_COLUMN, Description, Hint
from oarlock.tasks.items import Table
from oarlock.tasks.tables.columns import Columns

_ROWS = 3
_MOST_COLUMNS = 20_000  # Nobody writes wider rows out, and a million cells would take seconds at load.


def example_tables(description: Description, columns: Columns) -> list[Table]:
    if columns.any_width or len(columns.dtypes) > _MOST_COLUMNS:
        return []
    rows = zip(*(_cells(description, position) for position in range(len(columns.dtypes))), strict=True)
    shown = (dict(zip(columns.names, row, strict=True)) if columns.names else row for row in rows)
    return [Table("json", orjson.dumps({"rows": [row]})) for row in shown]


def _cells(description: Description, position: int) -> list[object]:
    inputs = description.inputs
    spec, column = (inputs[0], position) if len(inputs) == 1 else (inputs[position], 0)
    words = description.graph.hints.get(spec.name, Hint()).words
    is_text = spec.dtype == "string"
    choices: list[object] = [
        word for word in words.get(column) or words.get(EVERY_COLUMN, ()) if isinstance(word, str) == is_text
    ]
    if spec.dtype == "bool":
        choices = [False, True]
    elif is_text:
        choices = choices or ["a", "b", "c"]
    elif not choices:
        lowest, highest = spec.range or (-inf, inf)
        choices = [min(max(value, lowest), highest) for value in range(_ROWS)]
    return [choices[(row + position) % len(choices)] for row in range(_ROWS)]
