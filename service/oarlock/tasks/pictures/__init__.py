"""Tasks on pictures: classify, detect, segment and embed."""

from typing import Any

from oarlock.spec.image_plan import axes_of
from oarlock.tasks.base import Export, Task


def find(export: Export) -> Task[Any] | None:
    if not any(spec.shape is None or axes_of(spec.shape) for spec in export.description.inputs):
        return None  # Every model's worker comes here, so the rest is imported only where it may apply.
    from oarlock.tasks.pictures.finding import find_task

    return find_task(export)
