"""What a version's checks found, in the cache, so that a restart does not repeat them."""

import os
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256

from oarlock.backends.cache_folders import cached_file, entry_for
from oarlock.errors import LoadError
from oarlock.host.cpus import cpu_model
from oarlock.host.software import software_key
from oarlock.repository.source import Source
from oarlock.settings import Settings
from oarlock.workers.frames import PREFIX, pack, unpack
from oarlock.workers.messages import CheckResults
from oarlock.workers.values import as_tensors, from_child

_NAME, _DIGEST_BYTES = "checked", 32


class Verdicts:
    """A result holds for the same content, settings, limits, software and CPU. The methods block."""

    def __init__(self, settings: Settings) -> None:
        self._root = settings.cache_dir / "checked"
        self._limits = (
            settings.max_tensor_mb,
            settings.max_pending_mb,
            settings.max_item_mb,
            settings.max_item_seconds,
        )

    def get(self, source: Source) -> CheckResults | None:
        if not _can_be_kept(source):
            return None
        with suppress(OSError, LoadError):
            path = entry_for(self._root, self._facts(source)) / _NAME
            stored = memoryview(path.read_bytes())
            os.utime(path.parent)
            if sha256(frame := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                checked: CheckResults = from_child(
                    unpack(frame[PREFIX.size :], PREFIX.unpack_from(frame)[0])[1]
                )
                return checked
        return None

    def put(self, source: Source, checked: CheckResults) -> None:
        """The task is left out: it is a pickle, which a task worker would open unchecked."""
        if _can_be_kept(source) and checked.report.description.device == "cpu":
            frame = b"".join(pack({}, as_tensors(replace(checked, task=None))))
            with suppress(OSError, LoadError):
                (entry_for(self._root, facts := self._facts(source)) / _NAME).unlink(missing_ok=True)
                cached_file(
                    self._root, facts, _NAME, lambda at: at.write_bytes(sha256(frame).digest() + frame)
                )

    def _facts(self, source: Source) -> object:
        return source.content_key(), self._limits, software_key(), cpu_model()


def _can_be_kept(source: Source) -> bool:
    """A model's own code may depend on anything."""
    return not (source.pipeline or source.manifest.hooks or source.manifest.custom_ops)
