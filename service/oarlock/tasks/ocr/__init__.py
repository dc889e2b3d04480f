"""Reading text in pictures and documents, with a detector, a recogniser and perhaps a line orienter."""

from typing import Any

from oarlock.errors import LoadError
from oarlock.spec.description import Description
from oarlock.tasks.base import Export, Task, Unhonoured
from oarlock.tasks.packed import PackedTask, opened, pack

# The front imports this module to name its functions, so each imports OpenCV only when it is called.


def find(export: Export) -> Task[Any] | None:
    inputs = export.description.inputs
    if export.manifest.task != "auto" or len(inputs) != 1 or len(inputs[0].shape or "NCHW") != 4:
        return None
    from oarlock.tasks.ocr.paddle_ocr import read_part

    return read_part(export)


def assume_part(role: str, description: Description) -> PackedTask:
    """For a model that has no settings file."""
    from oarlock.tasks.ocr import paddle_ocr

    try:
        return pack(paddle_ocr.assume_part(role, description))
    except Unhonoured as reason:
        raise LoadError(str(reason)) from None


def assemble(parts: dict[str, PackedTask], names: dict[str, str]) -> PackedTask:
    """The whole task, from the tasks and the names of its models, by role."""
    from oarlock.tasks.ocr.task import Ocr

    return pack(Ocr({role: opened(part) for role, part in parts.items()}, names))
