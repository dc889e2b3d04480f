"""A large CSV file through a model, some rows at a time."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import orjson

from oarlock.cli.tools.backlog.models import Ask, RequestOptions
from oarlock.errors import InvalidInput, OarlockError
from oarlock.spec.limits import MIB
from oarlock.tasks.stages import results_in
from oarlock.tasks.tables.csv_layout import DELIMITERS, TOP_ROWS

BYTES_AT_ONCE = MIB // 2
_ROW_NUMBER = re.compile(r"(?<=^Row )\d+")
# Only the task knows the delimiter. So a quoted cell is one with any delimiter before it, and after it too.
_QUOTED = rf'(?<![^{DELIMITERS}\r\n]) *"(?:[^"]++|"")*+(?:"(?=[{DELIMITERS}\r\n])|\Z)'
_ROW = re.compile(rf'(?:{_QUOTED}|[^\r\n" ]++|[^\r\n])*+(?:\r\n|\r|\n)')
_EMPTY_ROW = re.compile(rf'[\s"{DELIMITERS}]*')


async def in_pieces(path: Path, encoding: str, ask: Ask, asked: RequestOptions) -> AsyncIterator[bytes]:
    """Each piece begins with the file's top rows, from which the model's task finds the same layout."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            rows = _rows(file)
            top, top_rows, shift = "".join(islice(rows, TOP_ROWS + 1)), 0, 0
            more: str | None = ""
            while more is not None:
                try:
                    results = results_in([await ask((top + more).encode(), asked)])
                except OarlockError as error:
                    error.args = (_renumbered(str(error), top_rows, shift),)
                    raise
                results = [result for result in results if result["row"] > top_rows]
                for result in results:
                    result["row"] += shift
                    if "error" in result:
                        result["error"] = _renumbered(result["error"], top_rows, shift)
                yield orjson.dumps(results)[1:-1]
                if results:  # A piece ends in a row that is not empty, so its last result tells its length.
                    top_rows = top_rows or results[-1]["row"]
                    shift = results[-1]["row"] - top_rows
                more = await asyncio.to_thread(_next_piece, rows)
    except UnicodeError:
        raise InvalidInput('The file is not UTF-8 text; save it as "CSV UTF-8".') from None


def _rows(file: IO[str]) -> Iterator[str]:
    """Each that is not empty, with the empty ones above it. A quoted cell may hold line ends."""
    text = ""
    while lines := file.readlines(max(len(text), BYTES_AT_ONCE)):
        text, start, end = text + "".join(lines), 0, 0
        while row := _ROW.match(text, end):
            end = row.end()
            if not _EMPTY_ROW.fullmatch(row[0]):
                yield text[start:end]
                start = end
        text = text[start:]
    if text:
        yield text


def _next_piece(rows: Iterator[str]) -> str | None:
    taken, size = [], 0
    while size < BYTES_AT_ONCE and (row := next(rows, None)):
        taken.append(row)
        size += len(row)
    return "".join(taken) or None


def _renumbered(message: str, top_rows: int, shift: int) -> str:
    def number(found: Any) -> str:
        return str(int(found[0]) + shift * (int(found[0]) > top_rows))

    return _ROW_NUMBER.sub(number, message)
