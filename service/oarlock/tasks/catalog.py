"""Every kind of task. A new one is a folder beside this file, and a line in `_KINDS`."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from oarlock.tasks.base import Export, Task
from oarlock.tasks.routes import SHARED_ROUTES, Route

# Each has `find(export)`. The first that finds a task wins, so the particular ones come first.
_KINDS = (
    "hooks",
    "scans",
    "ocr",
    "pictures",
    "text",
    "tables",
)


def finders() -> Iterator[Callable[[Export], Task[Any] | None]]:
    return (import_module(f"oarlock.tasks.{kind}").find for kind in _KINDS)


@cache
def routes() -> dict[str, Route]:
    """A kind with a route of its own has it as `ROUTE` in its route.py, which the front imports."""
    kinds = [kind for kind in _KINDS if (Path(__file__).parent / kind / "route.py").exists()]
    own = (import_module(f"oarlock.tasks.{kind}.route").ROUTE for kind in kinds)
    return {route.name: route for route in (*SHARED_ROUTES, *own)}
