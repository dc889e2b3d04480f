"""Inputs that the user keeps in files: the same files that /predict takes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oarlock.backends.files import visible
from oarlock.cli.tools.loading import LoadedModel
from oarlock.codecs.file_types import file_type
from oarlock.codecs.input_files import unpack
from oarlock.codecs.npz import Archive
from oarlock.errors import SetupError
from oarlock.serving.request import Request
from oarlock.tasks.forms import item_from_file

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


def request_in(file: Path, model: LoadedModel) -> Request[Any]:
    """What /predict would make of the file as a body. A golden case will do too."""
    data, task, signature = file.read_bytes(), model.task, model.signature
    if task and task.takes not in (None, "pictures") and file_type(data) is None:
        return Request(items=[item_from_file(data, task.takes)])
    if file_type(data) == "npz":
        archive = Archive(data)
        if answers := archive.headers.keys() & signature.outputs.keys() - signature.raw_inputs.keys():
            packed = {name: archive.packed(name) for name in archive.headers if name not in answers}
            model.tensor_limit.check(sum(item.size for item in packed.values()), "Its tensors")
            return Request(unpack(packed))
    return Request(files={None: [data]})
