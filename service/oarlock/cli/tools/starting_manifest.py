"""A model.yaml to start from. Its suggestions are comments, so as it stands it changes nothing."""

from collections.abc import Iterator
from math import inf
from pathlib import Path

import yaml

from oarlock.backends.files import models_in
from oarlock.cli.tools.inspection import Facts
from oarlock.cli.tools.selection import Selection
from oarlock.errors import SetupError
from oarlock.repository.layout import yaml_in
from oarlock.repository.locations import REMOTE_SCHEMES
from oarlock.repository.source import Source
from oarlock.spec.description import InputSpec, Shape
from oarlock.spec.manifest import Batching


def place_for_manifest(selection: Selection) -> Path:
    """Raises `SetupError` where none should be written."""
    source, location = selection.only(), selection.settings.path
    if location.startswith(REMOTE_SCHEMES) or source.pipeline:
        raise SetupError("--write-yaml is for a Paddle or ONNX model in a folder of your own.")
    given = Path(location).expanduser()
    folder = source.folder.parent if _is_in_a_version_folder(source, given) else source.folder
    if existing := yaml_in(source.folder, "model") or yaml_in(folder, "model"):
        raise SetupError(f"{existing} exists already; move it away to start afresh.")
    return folder / "model.yaml"


def _is_in_a_version_folder(source: Source, given: Path) -> bool:
    return given.is_dir() and not given.samefile(source.folder) and source.folder.name != source.name


def write_manifest(path: Path, source: Source, facts: Facts) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in _lines(source, facts))


def _lines(source: Source, facts: Facts) -> Iterator[str]:
    yield "# Every key is optional. Remove a line's leading # to use it."
    if source.files and len(models_in(source.folder)) > 1:
        yield f"file: {_scalar(source.files.graph.name)}"
    yield "device: auto  # auto | cpu | gpu | gpu:N"
    yield "instances: 1  # Worker processes."
    yield "batching:"
    yield "  enabled: auto  # Only if the load-time check passes."
    yield f"  max_size: {Batching().max_size}  # Rows."
    if facts.inputs:
        yield "inputs:"
    for spec in facts.inputs:
        yield f"  {_scalar(spec.name)}:  # {_kind(spec.dtype, spec.shape)}"
        yield from (f"    # {hint}" for hint in _hints(spec, facts.example_shapes[spec.name]))
    yield "outputs:"
    for number, output in enumerate(facts.outputs, 1):
        yield f"  {_scalar(output.name)}:  # {_kind(output.dtype, output.shape)}"
        yield f"    # rename: output_{number}"


def _hints(spec: InputSpec, example: Shape) -> Iterator[str]:
    shape = spec.shape
    if not spec.sparse and (shape is None or -1 in shape[1:]):
        yield f"warmup_shape: {list(example)}  # A shape that is typical of your requests."
    if spec.dtype.startswith(("int", "uint")) and spec.range is None:
        yield "range: [0, 1]  # Inclusive. Set it to refuse ids past the end of a table."
    if not spec.sparse and shape and len(shape) == 4 and {shape[1], shape[3]} & {1, 3}:
        yield "image: {mean: 0, std: 1}  # A picture becomes (pixel * scale - mean) / std."


def _kind(dtype: str, shape: Shape | None) -> str:
    return f"{dtype} {'of any shape' if shape is None else list(shape)}"


def _scalar(text: str) -> str:
    """On one line, and quoted where YAML would read it as anything else."""
    plain = yaml.safe_dump(text, width=inf).splitlines()[0]
    return text if plain == text else yaml.safe_dump(text, default_style='"', width=inf).rstrip("\n")
