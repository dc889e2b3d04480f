"""How each command but `serve` runs and ends: its result on stdout, the rest on stderr, and a status."""

import asyncio
import json
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from math import isfinite
from os import PathLike
from typing import TYPE_CHECKING, Any

import typer
from pydantic import BaseModel

from oarlock.errors import OarlockError, SetupError
from oarlock.host.logs import configure_logs, printable

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress

FAILED, MISUSE, INTERRUPTED = 1, 2, 130


@dataclass(frozen=True, slots=True)
class Result:
    ok: bool
    facts: object
    """For --json: a dataclass or a dict."""
    lines: Iterable[str]


def run(work: Callable[["Progress"], Awaitable[Result]], as_json: bool) -> None:
    import uvloop

    configure_logs("text", "warning")
    # The result itself says why a model did not load.
    logging.getLogger("oarlock.serving.registry.entry").addFilter(lambda record: bool(record.exc_info))
    try:
        result = uvloop.run(_with_progress(work))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise typer.Exit(INTERRUPTED) from None
    except (OarlockError, OSError) as error:
        message = _explain(error)
        _print([f"Error: {message}"], err=True)
        if as_json:
            typer.echo(json.dumps({"ok": False, "error": message}))
        raise typer.Exit(MISUSE if isinstance(error, SetupError | OSError) else FAILED) from None
    if as_json:
        typer.echo(json.dumps({"ok": result.ok} | _plain(result.facts), indent=2))
    else:
        _print(result.lines)
    raise typer.Exit(0 if result.ok else FAILED)


async def _with_progress(work: Callable[["Progress"], Awaitable[Result]]) -> Result:
    from oarlock.cli.tools.progress import Progress

    task, progress = asyncio.current_task(), Progress()
    assert task is not None
    # Treat SIGTERM as Ctrl-C, so that the command cleans up.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        return await work(progress)
    finally:
        progress.close()


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    return str(error)


def _print(lines: Iterable[str], err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    for line in lines:
        typer.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def _plain(value: Any) -> Any:
    """Strict JSON, with the infinities and NaN spelt as the server spells them."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return json.dumps(value)
    return str(value) if isinstance(value, PathLike) else value
