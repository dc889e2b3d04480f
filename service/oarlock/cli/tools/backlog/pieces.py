"""One file through a model. A long document or a large table goes a piece at a time."""

import asyncio
import re
import stat
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import orjson

from oarlock.backends.one_shot import ChildFailed, run_child
from oarlock.cli.tools.backlog.models import Asked, Model
from oarlock.codecs.file_types import file_type
from oarlock.errors import InvalidInput, OarlockError, Timeout, TooLarge
from oarlock.host.threads import COPYING, offload
from oarlock.spec.limits import MIB
from oarlock.tasks.ocr.settings import page_ranges
from oarlock.tasks.tables.csv_layout import DELIMITERS, TOP_ROWS
from oarlock.tasks.tables.csv_rows import encoding_of

Ask = Callable[[bytes, Asked], Awaitable[bytes]]

_PAGES_AT_ONCE, _TABLE_BYTES_AT_ONCE, _PDF_BYTES_AT_ONCE = 16, MIB // 2, 16 * MIB
_MOST_WHOLE_BYTES = 1024 * MIB
_ROW_NUMBER = re.compile(r"(?<=^Row )\d+")
# A double quote opens a cell only at its start. Elsewhere it is a character, as in 5" nail.
_OPEN_CELL = re.compile(
    rf'(?:(?:^|(?<=[{DELIMITERS}])) *"(?:[^"]|"")*+"|(?!(?:^|(?<=[{DELIMITERS}])) *").)*+.', re.DOTALL
)
_EMPTY_ROW = re.compile(rf'[\s"{DELIMITERS}]*')


async def results_of(name: str, model: Model, ask: Ask, asked: Asked) -> AsyncGenerator[bytes]:
    """Each is some items of a JSON list. Raises `OarlockError`."""
    path = Path(name)
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            next(path.iterdir(), None)  # It was not listed, and this raises the reason.
        if not stat.S_ISREG(status.st_mode):
            raise InvalidInput("It is not a plain file.")
        with path.open("rb") as file:
            start = file.peek()
            if model.takes == "rows" and status.st_size > _TABLE_BYTES_AT_ONCE and not file_type(start):
                pieces = _table(path, encoding_of(start), ask, asked)
            elif model.route == "ocr" and status.st_size > _PDF_BYTES_AT_ONCE and file_type(start) == "PDF":
                pieces = _large_pdf(path, status.st_size, ask, asked)
            elif status.st_size > _MOST_WHOLE_BYTES:
                raise TooLarge(f"It is larger than {_MOST_WHOLE_BYTES // MIB} MiB.")
            else:
                data = await offload(status.st_size, COPYING, file.read)
                pieces = (
                    _document(data, ask, asked) if model.route == "ocr" else _whole(data, model, ask, asked)
                )
        async for piece in pieces:
            yield piece
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None


async def _whole(data: bytes, model: Model, ask: Ask, asked: Asked) -> AsyncIterator[bytes]:
    """Only rows and pages are marked. A file that fails as a whole must be tried again."""
    yield await ask(data, {key: asked[key] for key in asked if key != "on_error" or model.takes == "rows"})


def _pages(asked: Asked, first: int, last: int) -> list[int]:
    """Those of these that are asked for."""
    ranges = page_ranges(asked.get("pages", "1-"))
    return sorted({page for start, end in ranges for page in range(max(start, first), min(end, last) + 1)})


async def _document(data: bytes, ask: Ask, asked: Asked) -> AsyncIterator[bytes]:
    """The first piece is one range, which may reach past the end, since the length is not yet known."""
    first, last = min(page_ranges(asked.get("pages", "1-")))
    some, left, at_once = list(range(first, min(last + 1, first + _PAGES_AT_ONCE))), None, _PAGES_AT_ONCE
    while some:
        pages = f"{some[0]}-{some[-1]}" if left is None else ",".join(map(str, some))
        try:
            piece = await ask(data, {**asked, "pages": pages})
        except (Timeout, TooLarge):  # A server may take fewer at a time.
            if (at_once := len(some) // 2) == 0:
                raise
            some = some[:at_once]
            continue
        results = orjson.loads(b"[%b]" % piece)
        if some[0] == first and len(results) == 1 and "error" in results[0] and len(some) > 1:
            raise InvalidInput(results[0]["error"])  # The mark is the whole file's.
        yield piece
        if count := next((each["page_count"] for each in results if "page_count" in each), None):
            left = _pages(asked, some[-1] + 1, count)
        elif left is None:  # Every page so far is marked, so none has told the length.
            some = _pages(asked, some[-1] + 1, some[-1] + at_once) if len(results) == len(some) > 1 else []
            continue
        left = [page for page in left if page > some[-1]]
        some = left[:at_once]


async def _large_pdf(path: Path, size: int, ask: Ask, asked: Asked) -> AsyncIterator[bytes]:
    """It is first saved as smaller ones, by a process of its own, since PDFium may crash on it."""
    with tempfile.TemporaryDirectory(prefix="oarlock-") as scratch:
        order = {"file": path, "folder": scratch, "parts": -(-size // _PDF_BYTES_AT_ONCE)}
        try:
            split = await run_child(f"{__package__}.pdf_child", order, Path(scratch))
        except ChildFailed as failure:
            raise InvalidInput(f"It could not be divided, since PDFium {failure}.") from None
        for first, last in split["parts"]:
            if pages := _pages(asked, first, last):
                data = await asyncio.to_thread(Path(scratch, f"{first}.pdf").read_bytes)
                own = {**asked, "pages": ",".join(str(page - first + 1) for page in pages)}
                try:
                    async for piece in _document(data, ask, own):
                        results = orjson.loads(b"[%b]" % piece)
                        for result in results:
                            if "page" in result:
                                result |= {"page": result["page"] + first - 1, "page_count": split["count"]}
                            else:
                                result["error"] = _in_part(first, last, result["error"])
                        yield orjson.dumps(results)[1:-1]
                except (InvalidInput, TooLarge) as error:
                    raise type(error)(_in_part(first, last, str(error))) from None


def _in_part(first: int, last: int, message: str) -> str:
    return f"In its pages {first} to {last}, counted from 1: {message}"


async def _table(path: Path, encoding: str, ask: Ask, asked: Asked) -> AsyncIterator[bytes]:
    """Each piece begins with the file's top rows, from which the model's task finds the same layout."""
    try:
        with path.open(encoding=encoding, newline="") as file:
            rows = _rows(file)
            top, top_rows, shift = "".join(islice(rows, TOP_ROWS + 1)), 0, 0
            more: str | None = ""
            while more is not None:
                try:
                    results = orjson.loads(b"[%b]" % await ask((top + more).encode(), asked))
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
    lines: list[str] = []
    is_open = False
    for line in file:
        lines.append(line)
        if '"' in line:
            is_open = _OPEN_CELL.match('"' * is_open + line) is not None
        if not is_open and not _EMPTY_ROW.fullmatch(line):
            yield "".join(lines)
            lines.clear()
    if lines:
        yield "".join(lines)


def _next_piece(rows: Iterator[str]) -> str | None:
    taken, size = [], 0
    while size < _TABLE_BYTES_AT_ONCE and (row := next(rows, None)):
        taken.append(row)
        size += len(row)
    return "".join(taken) or None


def _renumbered(message: str, top_rows: int, shift: int) -> str:
    def number(found: Any) -> str:
        return str(int(found[0]) + shift * (int(found[0]) > top_rows))

    return _ROW_NUMBER.sub(number, message)
