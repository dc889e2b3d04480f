"""Pictures."""

from typing import Any

from oarlock.tasks.base import Export, Task


def find(export: Export) -> Task[Any] | None:
    return None
