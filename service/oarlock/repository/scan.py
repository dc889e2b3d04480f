"""One look at PATH: the models that lie there, and the state of their files. It blocks."""

import os
import stat
from pathlib import Path

from oarlock.backends.files import ONNX_FOLDER, archive_in
from oarlock.repository import layout
from oarlock.repository.source import ModelFolder
from oarlock.repository.watching import RoundRobin, WatchedModel

__all__ = ["ModelFolder", "Scanner"]


class Scanner:
    store_is_up: bool | None = None
    """Whether the object store answered the last scan. None where PATH is a folder."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        """`name` replaces the one that a single model would get from its file or folder."""
        self.other_names: dict[str, str] = {}
        """Names that reach a model too, but are not listed, each with the listed one."""
        self.names_one_model = False
        self._path = Path(os.path.abspath(path))  # noqa: PTH100 (a link must stay a link, since it may be swapped)
        self._name = name
        self._is_repository: bool | None = None
        self._watched: dict[str, WatchedModel] = {}
        """By the name of the folder in PATH, which is empty for PATH itself."""
        self._turns = RoundRobin()

    def scan(self, fresh: bool = False) -> dict[str, ModelFolder]:
        """A model that has not changed gives the same object as before.

        In a large repository the models take turns to be checked, unless `fresh` asks for all.
        Raises `OSError` where PATH itself cannot be read.
        """
        path = self._path
        if stat.S_ISREG(path.stat().st_mode):
            self.names_one_model = True
            name = self._name or layout.name_of(path.parent.name if path.name == "__model__" else path.stem)
            self._watched = {path.name: self._watched.get(path.name) or WatchedModel(name, path)}
        else:
            self._watched = {
                folder: self._watched.get(folder) or self._watch(folder) for folder in self._folders()
            }
        models = list(self._watched.values())
        for model in models if fresh else self._turns.due(models):
            model.read()
        return {model.name: model.found for model in models}

    def _watch(self, folder: str) -> WatchedModel:
        name = layout.name_of(folder) or self._name or layout.name_of(self._path.name)
        if not folder and layout.is_hub_clone(self._path):
            self.other_names[ONNX_FOLDER] = name  # Read as a repository, the clone has a model of that name.
        return WatchedModel(name, self._path / folder)

    def _folders(self) -> list[str]:
        path = self._path
        is_repository = layout.is_repository(path) if self._is_repository is None else self._is_repository
        folders = layout.folder_names(path) if is_repository else [""]
        if folders:
            # From now on a stray file cannot turn a repository into one model.
            self._is_repository, self.names_one_model = is_repository, not is_repository
            return folders
        # An archive is listed, to say what it is. Unpacked, it may give one model or several.
        self.names_one_model = self._is_repository is None and archive_in(path) is not None
        return [""] if self.names_one_model else []
