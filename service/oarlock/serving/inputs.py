"""A request's files and items as a model's input tensors."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oarlock.codecs.file_types import IMAGE_TYPES, file_type
from oarlock.codecs.input_files import Files, open_files, unpack
from oarlock.errors import InvalidInput
from oarlock.host.threads import COPYING, PARSING, offload
from oarlock.serving.call import Call
from oarlock.serving.items import numbered
from oarlock.serving.offload import Offload
from oarlock.serving.request import Request
from oarlock.spec.tensors import Tensor, total_bytes
from oarlock.tasks import stages
from oarlock.tasks.items import Item, Picture
from oarlock.tasks.packed import PackedTask, require_kind
from oarlock.tasks.pictures.preparation import read_pictures


def task_for(call: Call, items: Sequence[Item]) -> PackedTask:
    if not items:
        raise InvalidInput("The input is an empty list; send at least one item.")
    return require_kind(call.servable.task, items[0].kind, call.model)


async def decode(request: Request[Any], call: Call, workers: Offload) -> dict[str, Any]:
    """Turn its files and items into `request.tensors`. Returns the task's remarks on the items."""
    given, files = request.tensors, request.files
    items, request.items, request.files = request.items, (), {}
    pictures = {name: files.pop(name) for name in list(files) if file_type(files[name][0]) in IMAGE_TYPES}
    if files:
        given |= await _read_arrays(files, total_bytes(given), call, workers)
        files.clear()
    if pictures:
        call.check_fair_share()
        if not _are_for_the_task(pictures, len(given), call):
            arguments = (pictures, call.servable.signature, workers.item_limit, total_bytes(given))
            given |= await workers.run(call, read_pictures, *arguments, stage="prepare")
            return {}
        items = [Picture(data) for group in pictures.values() for data in group]
    if not items:
        return {}
    task, options = task_for(call, items), replace(request.options, limit=workers.item_limit)
    tensors, remarks = await workers.run(call, stages.join, task, numbered(items), options, stage="prepare")
    # An export's steps also fill the inputs that go with a picture, unless the caller has sent those.
    given |= {name: tensor for name, tensor in tensors.items() if name not in given}
    return remarks


def _are_for_the_task(pictures: Files, other_inputs: int, call: Call) -> bool:
    """Whether the task prepares these pictures, rather than each input's `image:` settings."""
    signature, task = call.servable.signature, call.servable.task
    specs = [signature.input(name) for name in pictures if name is not None] or signature.inputs.values()
    if all(spec.image for spec in specs) and len(pictures) + other_inputs >= len(signature.inputs):
        return False
    return len(pictures) == 1 and bool(task and (task.takes == "pictures" or task.refusal))


async def _read_arrays(files: Files, beside: int, call: Call, workers: Offload) -> dict[str, Tensor]:
    """Their sizes are checked before anything is allocated."""
    # The header of a .npy file is read at once, whatever follows it.
    slow_bytes = sum(len(data) for group in files.values() for data in group if file_type(data) != "npy")
    packed = await offload(slow_bytes, PARSING, open_files, files, call.servable.signature)
    size = sum(item.size for item in packed.values())
    workers.tensor_limit.check(beside + size, "The request's tensors")
    call.hold(call.held + size)
    call.check_fair_share()
    if size <= COPYING:
        return unpack(packed)
    async with call.until_deadline():
        return await asyncio.to_thread(unpack, packed)
