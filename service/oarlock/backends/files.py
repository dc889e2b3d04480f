"""Which files in a folder are a model, under whatever stem the exporter gave them."""

import os
import re
from pathlib import Path

from oarlock.backends.base import ModelFiles
from oarlock.errors import LoadError, suggest

EXPECTED = "*.onnx, X.json with X.pdiparams, X.pdmodel with X.pdiparams, or __model__ with its parameters"
ONNX_FOLDER = "onnx"
"""Where a hub repository keeps model.onnx and its variants, below the exporter's other files."""
ULTRALYTICS_FOLDER = "inference_model"
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".zip", ".7z")
_POINTER, _POINTER_BYTES = b"version https://git-lfs.github.com/spec/", 1024


def visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]  # noqa: PTH208


def model_at(graph: Path) -> ModelFiles | None:
    """The model whose graph is this file, if it is one."""
    suffix = graph.suffix.lower()
    weights = _existing(graph.with_suffix(".pdiparams")) if suffix in (".json", ".pdmodel") else None
    if suffix == ".onnx":
        return ModelFiles("onnx", graph)
    if suffix == ".pdmodel":
        return ModelFiles("paddle-legacy", graph, weights)
    if graph.name == "__model__":
        return ModelFiles(
            "paddle-legacy", graph, _existing(graph.parent / "__params__", graph.parent / "params")
        )
    if suffix == ".json" and (_is_program(graph) or (weights and not graph.with_suffix(".pdmodel").exists())):
        return ModelFiles("paddle-json", graph, weights)
    return None


def models_in(folder: Path) -> list[ModelFiles]:
    return [model for path in visible(folder) if not path.is_dir() and (model := model_at(path))]


def lone_model(path: Path) -> ModelFiles:
    """The model that a user means by its graph or its weights."""
    is_weights = path.suffix == ".pdiparams"
    for graph in [path.with_suffix(".json"), path.with_suffix(".pdmodel")] if is_weights else [path]:
        if graph.is_file() and (model := model_at(graph)):
            return model
    raise _archive_error(path) or LoadError(f"{path.name} is not a model file; expected {EXPECTED}.")


def is_inner_folder(folder: Path) -> bool:
    """Whether its name says that the exporter's files lie one folder up."""
    is_of_ultralytics = folder.name == ULTRALYTICS_FOLDER and (folder.parent / "metadata.yaml").is_file()
    return folder.name == ONNX_FOLDER or is_of_ultralytics


def inner_folder(folder: Path, file: str | None) -> Path | None:
    """Where a model lies one folder down: below its exporter's files, or in Triton's model.onnx/."""
    if (folder / file).is_file() if file else models_in(folder):
        return None
    names = [file] if file and Path(file).name == file != ".." else []
    inner = [folder / name for name in (*names, "model.onnx")]
    inner += filter(is_inner_folder, (folder / ONNX_FOLDER, folder / ULTRALYTICS_FOLDER))
    return next((path for path in inner if path.is_dir() and models_in(path)), None)


def archive_in(folder: Path) -> Path | None:
    return next((path for path in visible(folder) if _archive_error(path) and path.is_file()), None)


def refuse_pointer(path: Path, size: int) -> None:
    if size < _POINTER_BYTES and path.read_bytes().startswith(_POINTER):
        raise LoadError(
            f"{path.name} is a Git LFS pointer, not the file that it stands for; "
            "run `git lfs install` and `git lfs pull` in the clone."
        )


def choose_model(folder: Path, file: str | None) -> ModelFiles:
    """`file` is the key of that name in model.yaml."""
    found = models_in(folder)
    names = [model.graph.name for model in found]
    if file is not None:
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise LoadError(f"model.yaml: file: {file!r} must be inside the model's folder.")
        if (folder / file).is_file() and (model := model_at(folder / file)):
            return model
        raise LoadError(f"model.yaml: file: there is no model file {file!r}; {suggest(file, names)}")
    if not found:
        if (archive := archive_in(folder)) and (error := _archive_error(archive)):
            raise error
        if any(folder.glob("*.safetensors")):
            raise LoadError(
                "The folder holds a checkpoint, and no model file; `oarlock export` makes one of it."
            )
        raise LoadError(f"The folder holds no model file; expected {EXPECTED}.")
    if folder.name in (ONNX_FOLDER, "model.onnx") and "model.onnx" in names:
        return found[names.index("model.onnx")]
    if len(found) > 1:
        raise LoadError(
            f"The folder holds several models ({', '.join(names)}); pick one with `file:` in model.yaml."
        )
    return found[0]


def weight_files(model: ModelFiles) -> list[Path]:
    """Beside the graph, the files that a Paddle model needs."""
    if model.params:
        return [model.params]
    if model.format == "paddle-legacy":
        return [path for path in visible(model.graph.parent) if path.is_file() and path != model.graph]
    return []


def _archive_error(path: Path) -> LoadError | None:
    if not path.name.lower().endswith(_ARCHIVES):
        return None
    return LoadError(f"{path.name} is an archive; unpack it, so that the folder holds {EXPECTED}.")


def _existing(*paths: Path) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _is_program(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return re.search(rb'"magic"\s*:\s*"pir"', file.read(512)) is not None
    except OSError:
        return False
