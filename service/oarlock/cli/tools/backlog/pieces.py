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
from oarlock.tasks.items import ITS_OWN_FAULTS, marked
from oarlock.tasks.ocr.settings import page_ranges
from oarlock.tasks.tables.csv_layout import DELIMITERS, TOP_ROWS
from oarlock.tasks.tables.csv_rows import encoding_of

Ask = Callable[[bytes, Asked], Awaitable[bytes]]

_PAGES_AT_ONCE, _TABLE_BYTES_AT_ONCE, _PDF_BYTES_AT_ONCE = 16, MIB // 2, 16 * MIB
_MOST_WHOLE_BYTES = 1024 * MIB
_ROW_NUMBER = re.compile(r"(?<=^Row )\d+")
# Only the task knows the delimiter. So a quoted cell is one with any delimiter before it, and after it too.
_QUOTED = rf'(?<![^{DELIMITERS}\r\n]) *"(?:[^"]++|"")*+(?:"(?=[{DELIMITERS}\r\n])|\Z)'
_ROW = re.compile(rf'(?:{_QUOTED}|[^\r\n" ]++|[^\r\n])*+(?:\r\n|\r|\n)')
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
    """A piece that fails is halved, since a server may take fewer pages, or only one may be at fault."""
    may_mark, strict = asked.get("on_error") == "mark", {**asked, "on_error": "fail"}
    first, last = min(page_ranges(asked.get("pages", "1-")))
    # Until an answer tells the length, a piece is one range, which may reach past the end.
    left, count, at_once = list(range(first, min(last + 1, first + _PAGES_AT_ONCE))), 0, _PAGES_AT_ONCE
    errors: list[tuple[int, OarlockError]] = []
    while some := left[:at_once]:
        try:
            piece = await ask(
                data, strict | {"pages": ",".join(map(str, some)) if count else f"{some[0]}-{some[-1]}"}
            )
        except (*ITS_OWN_FAULTS, Timeout) as error:
            if len(some) > 1 and (may_mark or isinstance(error, Timeout | TooLarge)):
                at_once = len(some) // 2
                continue
            if not may_mark:
                raise
            errors.append((left.pop(0), error))
        else:
            count = count or orjson.loads(b"[%b]" % piece)[0]["page_count"]
            left, at_once = _pages(asked, some[-1] + 1, count), min(2 * at_once, _PAGES_AT_ONCE)
            yield _marks(errors) + piece
            errors.clear()
    if not count:
        raise errors[0][1]
    yield _marks(errors)[:-1]


def _marks(errors: list[tuple[int, OarlockError]]) -> bytes:
    return b"".join(orjson.dumps({"page": page, **marked(error)}) + b"," for page, error in errors)


async def _large_pdf(path: Path, size: int, ask: Ask, asked: Asked) -> AsyncIterator[bytes]:
    """It is first saved as smaller ones, by a process of its own, since PDFium may crash on it."""
    with tempfile.TemporaryDirectory(prefix="oarlock-") as scratch:
        order = {"file": path, "folder": scratch, "parts": -(-size // _PDF_BYTES_AT_ONCE)}
        try:
            split = await run_child(f"{__package__}.pdf_child", order, Path(scratch))
        except ChildFailed as failure:
            raise InvalidInput(f"It could not be divided, since PDFium {failure}.") from None
        if not _pages(asked, 1, split["count"]):
            raise InvalidInput(f"None of the pages is in the file, which has {split['count']}.")
        for first, last in split["parts"]:
            if pages := _pages(asked, first, last):
                data = await asyncio.to_thread(Path(scratch, f"{first}.pdf").read_bytes)
                own = {**asked, "pages": ",".join(str(page - first + 1) for page in pages)}
                try:
                    async for piece in _document(data, ask, own):
                        results = orjson.loads(b"[%b]" % piece)
                        for result in results:
                            result["page"] += first - 1
                            if "error" in result:
                                result["error"] = _in_part(first, last, result["error"])
                            else:
                                result["page_count"] = split["count"]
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
    text = ""
    while lines := file.readlines(max(len(text), _TABLE_BYTES_AT_ONCE)):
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
    while size < _TABLE_BYTES_AT_ONCE and (row := next(rows, None)):
        taken.append(row)
        size += len(row)
    return "".join(taken) or None


def _renumbered(message: str, top_rows: int, shift: int) -> str:
    def number(found: Any) -> str:
        return str(int(found[0]) + shift * (int(found[0]) > top_rows))

    return _ROW_NUMBER.sub(number, message)
