"""Inputs that the user keeps in files: the same files that /predict takes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oarlock.backends.files import visible
from oarlock.cli.tools.loading import LocalClient
from oarlock.codecs.file_types import IMAGE_SUFFIXES, file_type
from oarlock.codecs.input_files import unpack
from oarlock.codecs.npz import Archive
from oarlock.errors import InvalidInput, SetupError
from oarlock.serving.request import Request
from oarlock.tasks.forms import item_from_file
from oarlock.tasks.items import Item, Kind, Text

_SUFFIXES = (".npy", ".npz", *IMAGE_SUFFIXES)
_ITEM_SUFFIXES: dict[Kind | None, tuple[str, ...]] = {
    "text": (".txt", ".tsv"),
    "rows": (".csv",),
    "anything": (".txt", ".tsv", ".csv"),
}


def find_input_files(paths: Iterable[Path], takes: Kind | None = None) -> list[Path]:
    """A folder stands for the files directly in it: arrays, pictures, and what else a model `takes`."""
    files, suffixes = [], (*_ITEM_SUFFIXES.get(takes, ()), *_SUFFIXES)
    for path in paths:
        if not path.exists():
            raise SetupError(f"{path} does not exist.")
        found = [file for file in visible(path) if _is_input(file, suffixes)] if path.is_dir() else [path]
        if not found:
            raise SetupError(f"{path} holds no input files; expected {', '.join(suffixes)}.")
        files += found
    return files


def _is_input(file: Path, suffixes: tuple[str, ...]) -> bool:
    return file.suffix.lower() in suffixes and file.is_file()


def request_in(data: bytes, model: LocalClient) -> Request[Any]:
    """What /predict would make of a file as a body. A golden case will do too."""
    task, signature = model.task, model.signature
    if task and task.takes not in (None, "pictures") and file_type(data) is None:
        return Request(items=[item_from_file(data, task.takes)])
    if file_type(data) == "npz":
        archive = Archive(data)
        if answers := archive.headers.keys() & signature.outputs.keys() - signature.raw_inputs.keys():
            packed = {name: archive.packed(name) for name in archive.headers if name not in answers}
            model.tensor_limit.check(sum(item.size for item in packed.values()), "Its tensors")
            return Request(unpack(packed))
    return Request(files={None: [data]})


def items_in(file: Path, model: LocalClient) -> list[Item]:
    """None for a file of arrays. Each line of a text is an item, and for a reranker a tab parts its two."""
    data, task = file.read_bytes(), model.task
    if task is None or task.takes is None or file_type(data) in ("npy", "npz"):
        return []
    item = item_from_file(data, task.takes)
    if not isinstance(item, Text):
        return [item]
    lines = [line for line in item.text.splitlines() if line.strip()]
    if not lines:
        raise InvalidInput("It holds no text.")
    if task.route != "rerank":
        return [Text(line) for line in lines]
    if not all("\t" in line for line in lines):
        raise InvalidInput("Each line needs a query, a tab and a document.")
    return [Text(*line.split("\t", 1)) for line in lines]
