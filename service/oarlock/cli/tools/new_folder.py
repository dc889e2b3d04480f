"""A model folder that is made from another. It appears whole, or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from oarlock.cli.tools.selection import Selection, select
from oarlock.errors import SetupError
from oarlock.repository.layout import holds_a_version
from oarlock.repository.source import Member, Source
from oarlock.settings import Settings
from oarlock.spec.manifest import ROUTING_KEYS

_NEVER_CARRIED = {"file", "precision", "paddle", *(ROUTING_KEYS - {"load"})}


def paths_of(source: Source) -> list[Path]:
    return [source.folder, *(member.path for member in source.members)]


def check_destination(folder: Path, original: Sequence[Path], force: bool) -> None:
    if not os.path.lexists(folder) or (_is_plain_folder(folder) and not any(folder.iterdir())):
        return
    if not force:
        raise SetupError(f"{folder} exists already; choose another with --output, or add --force.")
    if any(path.resolve().is_relative_to(folder.resolve()) for path in (*original, Path.cwd())):
        raise SetupError(f"{folder} holds the original or the working folder; choose another --output.")
    if not (_is_plain_folder(folder) and holds_a_version(folder)):
        raise SetupError(f"{folder} is not a folder with a model in it, so --force does not replace it.")


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


@contextmanager
def drafted(folder: Path, original: Sequence[Path], force: bool) -> Iterator[Path]:
    """A folder to fill, which takes the place of `folder` if the block ends well. Servers do not see it."""
    check_destination(folder, original, force)
    folder = folder.resolve()
    # Not in a parent that has yet to be made: a server would take that for an empty model.
    scratch = next(parent for parent in folder.parents if parent.exists()) / f".oarlock-{os.urandom(6).hex()}"
    draft = scratch / "new" / folder.name
    draft.mkdir(parents=True)
    try:
        yield draft
        check_destination(folder, original, force)
        folder.parent.mkdir(parents=True, exist_ok=True)
        if folder.exists():
            folder.rename(scratch / "old")
        draft.rename(folder)
    finally:
        if (scratch / "old").exists() and not folder.exists():
            (scratch / "old").rename(folder)
        shutil.rmtree(scratch, ignore_errors=True)


def select_draft(draft: Path, settings: Settings) -> tuple[Selection, Source]:
    selection = select(settings.model_copy(update={"path": str(draft)}))
    return selection, replace(selection.only(), name=draft.name)


def copy_files(members: Iterable[Member], folder: Path) -> None:
    for member in members:
        (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(member.path, folder / member.name)


def carried_settings(original: Source) -> dict[str, Any]:
    """Those of its model.yaml that also apply to an ONNX file made from it."""
    return original.manifest.model_dump(
        mode="json", exclude_unset=True, exclude=_NEVER_CARRIED, warnings=False
    )


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    if settings:
        text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
        (folder / "model.yaml").write_text(text, "utf-8")
