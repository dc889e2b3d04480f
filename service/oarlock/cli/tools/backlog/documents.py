"""A long document through a model, some pages at a time."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import orjson

from oarlock.backends.one_shot import ChildFailed, run_child
from oarlock.cli.tools.backlog.models import Ask, RequestOptions
from oarlock.errors import InvalidInput, OarlockError, Timeout, TooLarge
from oarlock.spec.limits import MIB
from oarlock.tasks.items import ITS_OWN_FAULTS, marked
from oarlock.tasks.ocr.settings import page_ranges
from oarlock.tasks.stages import results_in

PDF_BYTES_AT_ONCE = 16 * MIB
_PAGES_AT_ONCE = 16


def _pages(asked: RequestOptions, first: int, last: int) -> list[int]:
    """Those of these that are asked for."""
    ranges = page_ranges(asked.get("pages", "1-"))
    return sorted({page for start, end in ranges for page in range(max(start, first), min(end, last) + 1)})


async def in_pieces(data: bytes, ask: Ask, asked: RequestOptions) -> AsyncIterator[bytes]:
    """A piece that fails is halved, since a server may take fewer pages, or only one may be at fault."""
    may_mark, strict = asked.get("on_error") == "mark", {**asked, "on_error": "fail"}
    first = min(page_ranges(asked.get("pages", "1-")))[0]
    left, count, at_once = _pages(asked, first, first + _PAGES_AT_ONCE - 1), 0, _PAGES_AT_ONCE
    errors: list[tuple[int, OarlockError]] = []
    while some := left[:at_once]:
        if not count:  # Until an answer tells the length, a piece is one range, which may reach past the end.
            some = [page for at, page in enumerate(some) if page == some[0] + at]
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
            count = count or results_in([piece])[0]["page_count"]
            left, at_once = _pages(asked, some[-1] + 1, count), min(2 * at_once, _PAGES_AT_ONCE)
            yield _marks(errors) + piece
            errors.clear()
    if not count:
        raise errors[0][1]
    yield _marks(errors)[:-1]


def _marks(errors: list[tuple[int, OarlockError]]) -> bytes:
    return b"".join(orjson.dumps({"page": page, **marked(error)}) + b"," for page, error in errors)


async def large_pdf_in_pieces(path: Path, size: int, ask: Ask, asked: RequestOptions) -> AsyncIterator[bytes]:
    """It is first saved as smaller ones, by a process of its own, since PDFium may crash on it."""
    with tempfile.TemporaryDirectory(prefix="oarlock-") as scratch:
        order = {"file": path, "folder": scratch, "parts": -(-size // PDF_BYTES_AT_ONCE)}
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
                    async for piece in in_pieces(data, ask, own):
                        results = results_in([piece])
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
