"""Reading text in pictures and documents, with a detector, a recogniser and perhaps four more models."""

import pickle
from dataclasses import dataclass
from typing import Any

from oarlock.errors import LoadError
from oarlock.spec.description import Description
from oarlock.tasks import pictures
from oarlock.tasks.base import Export, Task, Unhonoured
from oarlock.tasks.ocr.roles import role_by_labels
from oarlock.tasks.ocr.settings import DETECT, LAYOUT, PAGE_ORIENT
from oarlock.tasks.packed import PackedTask, opened, pack

_ALSO_PARTS = (("classify", PAGE_ORIENT), ("detect", LAYOUT))

# The front imports this module to name its functions, so each imports OpenCV only when it is called.


def find(export: Export) -> Task[Any] | None:
    inputs = export.description.inputs
    if export.manifest.task == "auto" and len(inputs) == 1 and len(inputs[0].shape or "NCHW") == 4:
        from oarlock.tasks.ocr.paddle_ocr import read_part

        if part := read_part(export):
            return part
    # A classifier or a detector keeps its own route, and is known as a part by its labels.
    task = pictures.find(export)
    labels = getattr(getattr(task, "head", task), "labels", None) or ()
    if task is not None and (task.route, role := role_by_labels(labels)) in _ALSO_PARTS:
        task.role = role
    return task


def assume_part(role: str, description: Description) -> PackedTask:
    """For a model that has no settings file."""
    from oarlock.tasks.ocr import paddle_ocr

    try:
        return pack(paddle_ocr.assume_part(role, description))
    except Unhonoured as reason:
        raise LoadError(str(reason)) from None


def assemble(parts: dict[str, PackedTask], names: dict[str, str]) -> PackedTask:
    """The whole task, from the tasks and the names of its models, by role. It opens none of them."""
    steps = tuple(f"{role} {names[role]}: {step}" for role in parts for step in parts[role].steps)
    data = pickle.dumps(_Unassembled(parts))
    return PackedTask(
        "pictures", "ocr", steps=steps, example=parts[DETECT].example, reads_pages=True, data=data
    )


@dataclass(frozen=True, slots=True)
class _Unassembled:
    """It unpickles as the task, so that no task worker has to start before the first page."""

    parts: dict[str, PackedTask]

    def __reduce__(self) -> tuple[Any, ...]:
        return _assembled, (self.parts,)


def _assembled(parts: dict[str, PackedTask]) -> Task[Any]:
    from oarlock.tasks.ocr.task import Ocr

    return Ocr({role: opened(part) for role, part in parts.items()})
