"""Reading text in pictures and documents, with a detector, a recogniser and perhaps a line orienter."""

from typing import Any

from oarlock.tasks.base import Export, Task


def find(export: Export) -> Task[Any] | None:
    inputs = export.description.inputs
    if export.manifest.task != "auto" or len(inputs) != 1 or len(inputs[0].shape or "NCHW") != 4:
        return None
    from oarlock.tasks.readers.paddle_ocr import read_part

    return read_part(export)
