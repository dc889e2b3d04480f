"""One file through a model. A long document or a large table goes a piece at a time."""

import stat
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from oarlock.cli.tools.backlog import documents, tables
from oarlock.cli.tools.backlog.models import Ask, FileModel, RequestOptions
from oarlock.codecs.file_types import file_type
from oarlock.errors import InvalidInput, TooLarge
from oarlock.host.threads import COPYING, offload
from oarlock.spec.limits import MIB
from oarlock.tasks.tables.csv_rows import encoding_of

_MOST_WHOLE_BYTES = 1024 * MIB


async def results_of(name: str, model: FileModel, ask: Ask, asked: RequestOptions) -> AsyncGenerator[bytes]:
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
            if model.takes == "rows" and status.st_size > tables.BYTES_AT_ONCE and not file_type(start):
                pieces = tables.in_pieces(path, encoding_of(start), ask, asked)
            elif (
                model.route == "ocr"
                and status.st_size > documents.PDF_BYTES_AT_ONCE
                and file_type(start) == "PDF"
            ):
                pieces = documents.large_pdf_in_pieces(path, status.st_size, ask, asked)
            elif status.st_size > _MOST_WHOLE_BYTES:
                raise TooLarge(f"It is larger than {_MOST_WHOLE_BYTES // MIB} MiB.")
            else:
                data = await offload(status.st_size, COPYING, file.read)
                pieces = (
                    documents.in_pieces(data, ask, asked)
                    if model.route == "ocr"
                    else _whole(data, model, ask, asked)
                )
        async for piece in pieces:
            yield piece
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None


async def _whole(data: bytes, model: FileModel, ask: Ask, asked: RequestOptions) -> AsyncIterator[bytes]:
    """Only rows and pages are marked. A file that fails as a whole must be tried again."""
    yield await ask(data, {key: asked[key] for key in asked if key != "on_error" or model.takes == "rows"})
