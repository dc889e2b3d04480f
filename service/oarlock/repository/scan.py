"""One look at PATH: the models that lie there, and the state of their files. It blocks."""

import os
import stat
from pathlib import Path

from oarlock.backends.files import ONNX_FOLDER, archive_in
from oarlock.repository import layout
from oarlock.repository.model_reader import Found, ModelReader

__all__ = ["Found", "Scanner"]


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
        self._readers: dict[Path, ModelReader] = {}

    def scan(self) -> dict[str, Found]:
        """Raises `OSError` where PATH itself cannot be read."""
        path = self._path
        if stat.S_ISREG(path.stat().st_mode):
            self.names_one_model = True
            name = self._name or layout.name_of(path.parent.name if path.name == "__model__" else path.stem)
            return {name: self._readers_of({name: path})[name].read_file()}
        return {name: reader.read_folder() for name, reader in self._readers_of(self._folders()).items()}

    def _folders(self) -> dict[str, Path]:
        path = self._path
        is_repository = layout.is_repository(path) if self._is_repository is None else self._is_repository
        if is_repository and (folders := layout.model_folders(path)):
            # From now on a stray file cannot turn a repository into one model.
            self._is_repository, self.names_one_model = True, False
            return {layout.name_of(folder.name): folder for folder in folders}
        name = self._name or layout.name_of(path.name)
        if is_repository:
            # An archive is listed, to say what it is. Unpacked, it may give one model or several.
            self.names_one_model = self._is_repository is None and archive_in(path) is not None
            return {name: path} if self.names_one_model else {}
        if self._is_repository is None and layout.is_hub_clone(path):
            self.other_names[ONNX_FOLDER] = name  # Read as a repository, the clone has a model of that name.
        self._is_repository, self.names_one_model = False, True
        return {name: path}

    def _readers_of(self, paths: dict[str, Path]) -> dict[str, ModelReader]:
        self._readers = {
            path: self._readers.get(path) or ModelReader(name, path) for name, path in paths.items()
        }
        return {name: self._readers[path] for name, path in paths.items()}
