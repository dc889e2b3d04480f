"""Inputs that the user keeps in files: the same files that /predict takes."""

from collections.abc import Iterable
from pathlib import Path

from oarlock.backends.files import visible
from oarlock.codecs.file_types import IMAGE_TYPES, file_type
from oarlock.codecs.input_files import open_files, unpack
from oarlock.codecs.npz import Archive
from oarlock.errors import InvalidInput, SetupError
from oarlock.spec.limits import Limit
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensors
from oarlock.tasks import stages
from oarlock.tasks.forms import item_from_file
from oarlock.tasks.items import Options
from oarlock.tasks.packed import PackedTask

_SUFFIXES = (".npy", ".npz", ".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif")


def find_input_files(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the input files that lie directly in it."""
    files = []
    for path in paths:
        if not path.exists():
            raise SetupError(f"{path} does not exist.")
        found = [file for file in visible(path) if _is_input(file)] if path.is_dir() else [path]
        if not found:
            raise SetupError(f"{path} holds no input files; expected {', '.join(_SUFFIXES)}.")
        files += found
    return files


def _is_input(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES and file.is_file()


def read_input_file(file: Path, signature: Signature, task: PackedTask | None, limit: Limit) -> Tensors:
    data = file.read_bytes()
    is_picture = file_type(data) in IMAGE_TYPES
    if task and task.refusal and is_picture and not any(spec.image for spec in signature.inputs.values()):
        raise InvalidInput(task.refusal)
    if task and task.takes and (is_picture if task.takes == "pictures" else file_type(data) is None):
        return stages.join(task, [(None, item_from_file(data, task.takes))], Options(limit=limit))[0]
    archive = Archive(data) if file_type(data) == "npz" else None
    answers = (
        archive.headers.keys() & signature.outputs.keys() - signature.raw_inputs.keys() if archive else ()
    )
    if archive and answers:  # A golden case will do.
        packed = {name: archive.packed(name) for name in archive.headers if name not in answers}
    else:
        packed = open_files({None: [data]}, signature, limit)
    limit.check(sum(item.size for item in packed.values()), "Its tensors")
    return unpack(packed)
