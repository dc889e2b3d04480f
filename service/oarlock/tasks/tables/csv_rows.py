"""A CSV file as spreadsheets save it: which mark parts its columns, where its header is, and its rows."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from oarlock.errors import InvalidInput, quote
from oarlock.tasks.tables.cells import is_number
from oarlock.tasks.tables.columns import CELLS_AT_ONCE, Columns, Rows, locate, matches

_DELIMITERS = ",;\t|"
_TOP_ROWS = 30  # The header is looked for among this many rows that are not empty.
_OTHER_FILES = {b"PK\x03\x04": "an .xlsx or .ods workbook", b"\xd0\xcf\x11\xe0": "an .xls workbook"}

Row = tuple[int, list[str]]


@dataclass(frozen=True, slots=True)
class Layout:
    delimiter: str
    first_row: int
    """The rows above it are titles and the header."""
    places: list[int]
    """Of the model's columns, in a row."""
    width: int
    """A row has this many cells, and past them only empty ones."""
    has_header: bool


def find_layout(data: bytes, columns: Columns) -> Layout:
    for magic, kind in _OTHER_FILES.items():
        if data.startswith(magic):
            raise InvalidInput(f"The file is {kind}; save it as CSV.")
    tops = {delimiter: _top_rows(data, delimiter) for delimiter in _DELIMITERS}
    if not all(tops.values()):
        raise InvalidInput("The CSV file has no rows.")
    return (columns.names and _by_header(tops, columns.names)) or _in_order(tops, columns)


def csv_rows(data: bytes, layout: Layout, columns: Columns) -> Iterator[Rows]:
    rows = (row for row in _rows(data, layout.delimiter, strict=True) if row[0] >= layout.first_row)
    while some := list(islice(rows, max(CELLS_AT_ONCE // layout.width, 1))):
        for number, cells in some:
            if len(cells) != layout.width and (len(cells) < layout.width or _width(cells) > layout.width):
                raise _uneven(number, cells, layout, columns)
        by_column = [[cells[place].strip() for _, cells in some] for place in layout.places]
        yield Rows([number for number, _ in some], by_column)


def _uneven(number: int, cells: list[str], layout: Layout, columns: Columns) -> InvalidInput:
    model = "the header" if layout.has_header else "the first row"
    problem = f"Row {number} has {len(cells)} cell{'s' * (len(cells) != 1)}, and {model} has {layout.width}"
    if len(cells) > layout.width:
        return InvalidInput(f"{problem}; put a cell that holds {layout.delimiter!r} in double quotes.")
    lacking = next((at for at, place in enumerate(layout.places) if place >= len(cells)), None)
    lack = "" if lacking is None else f", so it lacks {columns.title(lacking)}"
    return InvalidInput(f"{problem}{lack}; it starts with {quote(cells[0], 40)}.")


def _rows(data: bytes, delimiter: str, strict: bool) -> Iterator[Row]:
    """Those that are not empty, numbered as a spreadsheet would."""
    csv.field_size_limit(1 << 30)  # The limit on bodies bounds it.
    # The mark at the start of the file tells UTF-8 from UTF-16, as it does for JSON.
    lines = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), newline="")
    number = 0
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except UnicodeError:
        raise InvalidInput('The file is not UTF-8 text; save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise InvalidInput(f"Row {number + 1} has a double quote that is out of place ({error}).") from None


def _top_rows(data: bytes, delimiter: str) -> list[Row]:
    return list(islice(_rows(data, delimiter, strict=False), _TOP_ROWS))


def _width(cells: list[str]) -> int:
    """Without the empty cells at the end."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _by_header(tops: dict[str, list[Row]], names: tuple[str, ...]) -> Layout | None:
    """The header is the first row with the most of the model's columns. None if no row has any."""
    best, most = None, 0
    for delimiter, rows in tops.items():
        for number, cells in rows:
            if (found := sum(map(bool, matches(names, cells)))) > most:
                best, most = (delimiter, number, cells), found
            if most == len(names):
                break
    if best is None:
        return None
    delimiter, number, cells = best
    places = locate(names, cells[: _width(cells)], f"The header (row {number})")
    return Layout(delimiter, number + 1, places, _width(cells), has_header=True)


def _in_order(tops: dict[str, list[Row]], columns: Columns) -> Layout:
    """Nothing names the model's columns, so a row must have just those. Numbers tell rows from headings."""
    # A comma comes last: in "1,5;2,5" it is a decimal mark.
    for delimiter in reversed(_DELIMITERS):
        rows = tops[delimiter]
        if delimiter != "," and all(len(cells) == 1 for _, cells in rows):
            continue
        start = next((at for at, (_, cells) in enumerate(rows) if _is_data(cells, columns)), None)
        if start is not None:
            return _layout_in_order(delimiter, rows[:start], rows[start:], columns)
    raise _no_data(tops, columns)


def _is_data(cells: list[str], columns: Columns) -> bool:
    if not columns.fits(len(cells)) and (
        len(cells) < len(columns.dtypes) or _width(cells) > len(columns.dtypes)
    ):
        return False
    return any(is_number(cell) for at, cell in enumerate(cells) if cell and columns.dtype(at) != "string")


def _layout_in_order(delimiter: str, above: list[Row], rows: list[Row], columns: Columns) -> Layout:
    first_row, first = rows[0]
    width = len(first) if columns.any_width else len(columns.dtypes)
    layout = Layout(delimiter, first_row, list(range(width)), width, has_header=False)
    for number, cells in above:
        if any(map(is_number, cells)):
            raise _uneven(number, cells, layout, columns)
    # Above the header there are only titles. A row like it further down is data, with bad cells.
    headings = [row for row in above if sum(map(bool, row[1])) > 1 or width == 1]
    if headings:
        number, cells = next((row for row in headings if _width(row[1]) == width), headings[-1])
        layout = replace(layout, first_row=number + 1, has_header=True)
        if columns.names:
            locate(columns.names, cells, f"The header (row {number})")
        if _width(cells) != width:
            raise InvalidInput(f"The header (row {number}) has {_width(cells)} columns, but {_fix(columns)}")
    elif width > 1 and first == [str(at) for at in range(width)] and _has_fractions(rows[1:]):
        raise InvalidInput(
            f"Row {first_row} counts from 0, so it could be pandas' header or data; "
            "write it without a header, or with names."
        )
    return layout


def _has_fractions(rows: list[Row]) -> bool:
    return any("." in cell for _, cells in rows for cell in cells)


def _no_data(tops: dict[str, list[Row]], columns: Columns) -> InvalidInput:
    rows = max(tops.values(), key=lambda rows: max(_width(cells) for _, cells in rows))
    number, cells = max(rows, key=lambda row: _width(row[1]))
    if columns.names and not any(map(is_number, cells)):
        locate(columns.names, cells[: _width(cells)], f"The header (row {number})")
    if not columns.fits(_width(cells)):
        return InvalidInput(f"Row {number} has {_width(cells)} cells, but {_fix(columns)}")
    if set(columns.dtypes) == {"string"}:
        return InvalidInput(f"Row {number} could be a header or data, as {_fix(columns)}")
    return InvalidInput(
        f"The CSV file has no row of numbers; row {number} starts with {quote(cells[0], 40)}."
    )


def _fix(columns: Columns) -> str:
    if columns.names:
        return f"{columns.expected()}; start the file with a header that names them."
    return f"{columns.expected()}, which have no names; list them as `columns:` in model.yaml."
