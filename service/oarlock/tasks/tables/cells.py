"""Cells as arrays. A number may be written as a spreadsheet shows it, but is never guessed."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import islice
from math import isinf
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, quote
from oarlock.spec.casting import cast
from oarlock.spec.tensors import DTYPES, Array
from oarlock.tasks.tables.categories import MISSING, Categories
from oarlock.tasks.tables.columns import Columns, Rows

_TRUTHS = {"true": "1", "false": "0"}
_BLANK_GROUPS = re.compile(r"[-+]?\d{1,3}(?:[ \u00a0\u202f'\u2019]\d{3})+(?:[.,]\d*)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_WITH_MARK = {
    ".": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d*)?(?:[eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][-+]?\d+)?"),
}
_OTHER_MARK = {".": ",", ",": "."}
_LONGEST_NUMBER = 400


def _tidy(cell: str) -> str:
    text = cell.strip().replace("\u2212", "-")
    return re.sub(r"[^-+\d.,]", "", text) if _BLANK_GROUPS.fullmatch(text) else text


def _readings(text: str) -> dict[str, str]:
    """The number in Python's notation, for each decimal mark with which it is one."""
    if len(text) > _LONGEST_NUMBER or not any(map(str.isdigit, text)):
        return {}
    return {
        mark: text.replace(_OTHER_MARK[mark], "").replace(mark, ".")
        for mark, form in _WITH_MARK.items()
        if form.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    return bool(_readings(_tidy(cell))) or cell.strip().lower() in ("nan", *_TRUTHS)


class CellReader:
    """For one table, whose decimal mark it learns: "1,234" is read once a cell like "0,5" has shown it."""

    def __init__(self, columns: Columns, categories: Mapping[int, Categories], delimiter: str | None) -> None:
        """`delimiter` is None for JSON."""
        self._columns, self._categories, self._is_csv = columns, categories, delimiter is not None
        # Spreadsheets use semicolons where the comma is the decimal mark, but other programs do so anywhere.
        self._usual_mark = None if delimiter == ";" else "."
        self._points_are_decimal = delimiter in (",", None)
        """So one stray "1,5" can never turn the other rows' 31.250 into 31250."""
        self._shown_marks: set[str] = set()
        self._ambiguous: str | None = None
        """A cell of the earlier rows that was read by the marks shown until then."""

    def read(self, rows: Rows) -> list[Array]:
        """An array for each column. A row with a bad cell is added to `rows.problems`."""
        dtypes = map(self._columns.dtype, range(len(rows.cells)))
        texts = ["" if d == "string" else _joined(cells) for d, cells in zip(dtypes, rows.cells, strict=True)]
        mark = self._mark
        for cells, text in zip(rows.cells, texts, strict=True):
            self._learn_marks(cells, text)
        if self._ambiguous and self._mark != mark:
            raise InvalidInput(
                f"{quote(self._ambiguous)} could be read two ways, since a later cell has another "
                "decimal mark; save the table with decimal points and no thousands separators."
            )
        self._ambiguous = self._ambiguous or self._first_ambiguous(texts)
        return [self._column(at, rows, text) for at, text in enumerate(texts)]

    def _learn_marks(self, cells: Sequence[Any], joined: str) -> None:
        """From cells that can be read only one way. In a column with one kind of mark, the first will do."""
        if kinds := ("." in joined) + ("," in joined):
            readings = (_readings(_tidy(cell)) for cell in cells if isinstance(cell, str))
            marks = (mark for reading in readings if len(reading) == 1 for mark in reading)
            self._shown_marks.update(marks if kinds == 2 else islice(marks, 1))

    def _first_ambiguous(self, texts: list[str]) -> str | None:
        marks = "," if self._points_are_decimal else ".,"
        marked = (text for text in texts if any(mark in text for mark in marks))
        cells = (_EITHER_WAY.fullmatch(cell.strip()) for text in marked for cell in text.split("\n"))
        return next((found[0] for found in cells if found and found[1] in marks), None)

    @property
    def _mark(self) -> str | None:
        if not self._shown_marks:
            return self._usual_mark
        return next(iter(self._shown_marks)) if len(self._shown_marks) == 1 else None

    def _column(self, position: int, rows: Rows, joined: str) -> Array:
        dtype, cells = DTYPES[self._columns.dtype(position)], rows.cells[position]
        if dtype.hasobject:
            cells = self._texts(cells, self._categories.get(position))
        if all(mark == self._mark or mark not in joined for mark in ".,_"):  # Python alone reads 1_000.
            with suppress(AttributeError, ValueError, TypeError, OverflowError, InvalidInput):
                return _all_at_once([c.replace(",", ".") for c in cells] if "," in joined else cells, dtype)
        values: list[Any] = []
        for at, cell in enumerate(cells):
            try:
                values.append(_text(cell) if dtype.hasobject else self._number(cell, dtype))
            except InvalidInput as error:
                values.append("" if dtype.hasobject else 0)
                blame(rows, at, self._columns.title(position), str(error))
        return np.array(values, dtype)

    def _texts(self, cells: Sequence[Any], categories: Categories | None) -> Sequence[Any]:
        if categories is None:
            return list(map(str.strip, cells)) if self._is_csv else cells
        return list(map(categories.of_csv_cell if self._is_csv else categories.of_json_cell, cells))

    def _number(self, cell: Any, dtype: np.dtype[Any]) -> float:
        text = cell.strip() if isinstance(cell, str) else None
        if cell is None or cell != cell or text in MISSING or (text and text.lower() == "nan"):
            if dtype.kind != "f":
                raise InvalidInput(f"the value is missing, and {dtype.name} has no NaN to stand for it.")
            return np.nan
        try:
            exact = Decimal(cell if isinstance(cell, int | float) else self._notation(cell))
        except (AttributeError, InvalidOperation):
            raise InvalidInput(f"{quote(cell)} is not a number; leave a missing value empty.") from None
        if dtype.kind == "f":
            if isinf(value := float(exact)) or abs(value) > float(np.finfo(dtype).max):
                raise InvalidInput(f"{quote(cell)} does not fit {dtype.name}.")
            return value
        lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not lowest <= exact <= highest or exact != exact.to_integral_value():
            expected = "true or false" if dtype.kind == "b" else f"a whole number that fits {dtype.name}"
            raise InvalidInput(f"{quote(cell)} is not {expected}.")
        return int(exact)

    def _notation(self, cell: str) -> str:
        text = _tidy(cell)
        readings = _readings(text)
        if either := _EITHER_WAY.fullmatch(text):
            if either[1] == "." and self._points_are_decimal:
                if self._shown_marks != {","}:
                    return readings["."]
            elif self._mark and (self._shown_marks or either[1] == self._mark):
                return readings[self._mark]
            whole, fraction = readings[_OTHER_MARK[either[1]]], readings[either[1]]
            raise InvalidInput(
                f"{quote(cell)} could be {whole} or {fraction}, and the other cells do not settle it; "
                "save the table with commas between columns, decimal points and no thousands separators."
            )
        return next(iter(readings.values()), _TRUTHS.get(text.lower(), ""))


def blame(rows: Rows, at: int, column: str, why: str) -> None:
    """A row's first problem is the one that is told."""
    if at not in rows.problems:
        rows.problems[at] = InvalidInput(f"Row {rows.numbers[at]}, {column}: {why}")


def _joined(cells: Sequence[Any]) -> str:
    try:
        return "\n".join(cells)
    except TypeError:
        return "\n".join([cell for cell in cells if isinstance(cell, str)])


def _all_at_once(cells: Sequence[Any], dtype: np.dtype[Any]) -> Array:
    """The quick way, for a column of plain values. It raises for any other, without saying where."""
    if dtype.hasobject:
        "".join(cells).encode()
        return np.array(cells, object)
    if dtype.kind == "f":
        values = np.array([np.nan if cell is None or cell in MISSING else float(cell) for cell in cells])
        if np.isinf(values).any():
            raise OverflowError
        return cast(values, dtype)
    if float in set(map(type, cells)):
        raise TypeError
    return cast(np.array(list(map(int, cells)), np.int64), dtype)


def _text(cell: Any) -> str:
    if not isinstance(cell, str):
        found = "null" if cell is None else quote(cell)
        raise InvalidInput(f'expected text, not {found}; write it in quotes, or "" for none.')
    try:
        cell.encode()
    except UnicodeEncodeError:
        raise InvalidInput("the text holds half of a surrogate pair.") from None
    return cell
