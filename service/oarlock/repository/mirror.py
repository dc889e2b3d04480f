"""A bucket's objects as a folder in the cache, which changes only by whole versions."""

import fcntl
import json
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from oarlock.errors import quote
from oarlock.repository.bucket import Bucket, Changed, StoreError

log = logging.getLogger(__name__)

Etags = dict[str, str]
"""By key."""


class Mirror:
    """Servers that share a cache share the mirror, and take turns to update it."""

    def __init__(self, bucket: Bucket, root: Path, name: str) -> None:
        self.folder = root / "objects" / name
        self._bucket, self._root = bucket, root
        self._index, self._staging = root / "etags.json", root / "staging"
        self._last_listing: dict[str, Etags] | None = None
        self._complaints: set[str] = set()

    @property
    def exists(self) -> bool:
        return self._index.exists() and self.folder.exists()

    def update(self, at_once: bool) -> None:
        """A change waits until two listings agree on it, except `at_once` and at the first update.

        Raises `StoreError` where the bucket cannot be listed.
        """
        with self._locked():
            listing = _by_version(self._usable(self._bucket.etags()))
            earlier = listing if at_once or self._last_listing is None else self._last_listing
            self._last_listing = listing
            held = _by_version(self._held())
            due = [
                version
                for version in sorted(listing.keys() | held.keys())
                if held.get(version) != listing.get(version) == earlier.get(version)
            ]
            if not due:
                return
            uploading = set(map(_version_of, self._bucket.uploading()))
            try:
                # Removals come first, since a new file may have the name of an old folder.
                for version in sorted(set(due) - uploading, key=lambda version: version in listing):
                    wanted = listing.get(version, {})
                    if self._replace(version, held.get(version, {}), wanted):
                        held[version] = wanted
            finally:
                shutil.rmtree(self._staging, ignore_errors=True)
                self._write_index({key: etag for etags in held.values() for key, etag in etags.items()})

    def _replace(self, version: str, held: Etags, wanted: Etags) -> bool:
        """Nothing moves into place until all has arrived."""
        changed = [key for key, etag in wanted.items() if held.get(key) != etag]
        try:
            self._staging.mkdir(exist_ok=True)
            for number, key in enumerate(changed):
                self._bucket.download(key, wanted[key], self._staging / str(number))
            for key in held.keys() - wanted.keys():
                self._remove(self.folder / key)
            for number, key in enumerate(changed):
                (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
                (self._staging / str(number)).replace(self.folder / key)
        except Changed:
            return False
        except (StoreError, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self._complain(
                f"{quote(version or '.')} could not be fetched, and will be tried again: {reason}."
            )
            if isinstance(error, StoreError):
                self._bucket.etags()  # If the whole store has gone, the other versions need not wait for it.
            return False
        return True

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # At the first folder that is not empty.
            while (path := path.parent) != self.folder:
                path.rmdir()

    def _usable(self, listing: Etags) -> Etags:
        """Without hidden files, folder markers, and keys that cannot be files within the mirror."""
        files = {}
        for key, etag in listing.items():
            parts = key.split("/")
            if not parts[-1] or any(part.startswith(".") and part.strip(".") for part in parts):
                continue
            if all(is_file_name(part) for part in parts):
                files[key] = etag
            else:
                self._complain(f"Ignoring the object {quote(key)}, whose key cannot be a file's path.")
        folders = {key[:at] for key in files for at, letter in enumerate(key) if letter == "/"}
        return {key: etag for key, etag in files.items() if key not in folders}

    def _held(self) -> Etags:
        with suppress(OSError, ValueError):
            if self.exists:
                return dict(json.loads(self._index.read_bytes()))
        self.folder.mkdir(parents=True, exist_ok=True)
        self._index.unlink(missing_ok=True)
        return {str(path.relative_to(self.folder)): "" for path in self.folder.rglob("*") if path.is_file()}

    def _write_index(self, etags: Etags) -> None:
        draft = self._index.with_suffix(".draft")
        draft.write_text(json.dumps(etags))
        draft.replace(self._index)

    def _complain(self, message: str) -> None:
        if message not in self._complaints and len(self._complaints) < 1000:
            self._complaints.add(message)
            log.warning("%s", message)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._root.mkdir(parents=True, exist_ok=True)
        with (self._root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and name.isprintable() and len(os.fsencode(name)) <= 255


def _by_version(etags: Etags) -> dict[str, Etags]:
    versions: dict[str, Etags] = defaultdict(dict)
    for key, etag in etags.items():
        versions[_version_of(key)][key] = etag
    return dict(versions)


def _version_of(key: str) -> str:
    """The folder whose files change together: `NAME/2`, or else the first folder."""
    folders = PurePosixPath(key).parts[:-1]
    return "/".join(folders[: 2 if len(folders) > 1 and folders[1].isdigit() else 1])
