"""Which task a loaded model has. It runs in the model's worker."""

from contextlib import suppress

from oarlock.errors import LoadError, OarlockError
from oarlock.spec.limits import NO_LIMIT
from oarlock.spec.manifest import TritonLabels
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensors
from oarlock.tasks import catalog, hooks
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.items import Options
from oarlock.tasks.packed import PackedTask, pack


def discover(export: Export, with_examples: bool) -> tuple[PackedTask | None, list[Tensors]]:
    """The task, and the checked tensors that it makes of its sample items."""
    wish = export.manifest.task
    try:
        finders = (hooks.find,) if wish == "none" else catalog.finders()
        task = next(filter(None, (find(export) for find in finders)), None)
    except Unhonoured as reason:
        return PackedTask(None, refusal=str(reason)), []
    except LoadError as error:
        if not isinstance(export.manifest.labels, TritonLabels):
            raise
        refusal = str(error).replace("model.yaml: labels", "config.pbtxt: label_filename")
        return PackedTask(None, refusal=refusal), []
    if wish not in ("auto", "none") and (task is None or task.route != wish):
        raise LoadError(f"model.yaml: task: {wish} cannot be honoured for this model's inputs and outputs.")
    if task is None:
        return None, []

    items, description = task.examples(), export.description
    examples: list[Tensors] = []
    signature = Signature(description.inputs, description.outputs, description.optional_inputs)
    for item in items if with_examples else ():
        with suppress(OarlockError):  # A made-up item may mean nothing to this model.
            examples.append(signature.bind(task.prepare(item, Options())[0], NO_LIMIT))
    return pack(task), examples
