"""Pictures among a request's tensors, decoded in the task pool."""

from oarlock.codecs.input_files import Files, read_files
from oarlock.serving.call import Call
from oarlock.serving.engine import Engine
from oarlock.serving.servable import Servable
from oarlock.spec.tensors import Tensor, total_bytes
from oarlock.tasks.items import Options, Picture


async def add_pictures(
    engine: Engine, call: Call, servable: Servable, pictures: Files, given: dict[str, Tensor]
) -> None:
    """An export's steps also fill the inputs that go with a picture, unless the caller has sent those."""
    if not pictures:
        return
    signature, task = servable.signature, servable.task
    call.check_fair_share()
    specs = [signature.input(name) for name in pictures if name is not None] or signature.inputs.values()
    has_own_settings = all(spec.image for spec in specs) and len(pictures) + len(given) >= len(
        signature.inputs
    )
    if task and (task.takes == "pictures" or task.refusal) and len(pictures) == 1 and not has_own_settings:
        [files] = pictures.values()
        tensors, _ = await engine.tensors_of(call, [Picture(data) for data in files], Options())
        given |= {name: tensor for name, tensor in tensors.items() if name not in given}
    else:
        arguments = (pictures, signature, engine.item_limit, total_bytes(given))
        given |= await engine.offload.run(call, read_files, *arguments, stage="prepare")
