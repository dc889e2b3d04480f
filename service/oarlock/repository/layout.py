"""What PATH is, and where its models and their versions lie."""

import os
from contextlib import suppress
from pathlib import Path

from oarlock.backends.files import is_inner_folder, models_in
from oarlock.errors import LoadError
from oarlock.repository.companions import EXPORTER_FILES

_NEVER_MODELS = ("lost+found", "__pycache__", "__MACOSX", "@eaDir")


def name_of(text: str) -> str:
    """A file name as text that JSON can carry."""
    return os.fsencode(text).decode(errors="replace")


def yaml_in(folder: Path, stem: str) -> Path | None:
    found = [path for path in (folder / f"{stem}.yaml", folder / f"{stem}.yml") if os.path.lexists(path)]
    if len(found) > 1:
        raise LoadError(f"The folder holds both {stem}.yaml and {stem}.yml; remove one.")
    return found[0] if found else None


def model_folders(repository: Path) -> list[Path]:
    return [repository / name for name in folder_names(repository)]


def folder_names(repository: Path) -> list[str]:
    with os.scandir(repository) as entries:
        visible = (entry for entry in entries if entry.name[0] != "." and entry.name not in _NEVER_MODELS)
        # Only a link needs a system call, and `isdir` returns False for a broken one.
        return sorted(e.name for e in visible if (os.path.isdir(e) if e.is_symlink() else e.is_dir()))  # noqa: PTH112


def version_folders(model: Path) -> list[tuple[int, Path]]:
    return [(int(path.name), path) for path in model_folders(model) if _is_number(path.name)]


def holds_a_version(folder: Path) -> bool:
    return bool(models_in(folder)) or any((folder / f"pipeline.{ext}").exists() for ext in ("yaml", "yml"))


def unnumbered_folders(folder: Path) -> list[Path]:
    """Those that hold a model: a repository's models, or in one model, versions under a wrong name."""
    found = []
    for inner in model_folders(folder):
        with suppress(OSError):
            if not _is_number(inner.name) and (holds_a_version(inner) or version_folders(inner)):
                found.append(inner)
    return found


def is_hub_clone(path: Path) -> bool:
    """It has an exporter's files at the top, and its only models in that exporter's folder, such as onnx/."""
    if not any((path / name).is_file() for name in EXPORTER_FILES):
        return False
    inner = unnumbered_folders(path)
    return (
        len(inner) == 1 and is_inner_folder(inner[0]) and not (models_in(path) or version_folders(inner[0]))
    )


def is_repository(path: Path) -> bool:
    """Otherwise the folder is one model."""
    if any((path / f"{stem}.{ext}").exists() for stem in ("model", "pipeline") for ext in ("yaml", "yml")):
        return False
    if not (models_in(path) or version_folders(path)):
        return not is_hub_clone(path)
    # The folder has model files itself. They make it one model only if golden cases lie beside them.
    models, golden = unnumbered_folders(path), path / "golden"
    return bool(models) and (golden in models or not golden.is_dir())


def is_zero_padded(name: str) -> bool:
    """Triton takes no such folder for a version, so its users park old ones as `02/`."""
    return _is_number(name) and name != str(int(name))


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()
