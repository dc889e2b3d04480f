"""StringNormalizer asks the system for an English locale, which slim images do not have."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_MISSING = re.compile(r"Failed to construct locale with name:(en_\w+(?:\.[\w-]+)?):")
_SYSTEM_LOCALES = Path("/usr/lib/locale")


def missing_locale(error: Exception) -> str | None:
    """Only an English one: another language may change letters' case by other rules."""
    found = _MISSING.search(str(error))
    return found[1] if found else None


@contextmanager
def standing_in_for(name: str, scratch: Path) -> Iterator[None]:
    """Meanwhile the C library finds C.UTF-8 under that name. It changes case as English does."""
    before = os.environ.get("LOCPATH")
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="locale-", dir=scratch) as folder:
        if neutral := next(_SYSTEM_LOCALES.glob("C.[uU]*8"), None):
            Path(folder, name).symlink_to(neutral)
        os.environ["LOCPATH"] = folder
        try:
            yield
        finally:
            del os.environ["LOCPATH"]
            os.environ.update({"LOCPATH": before} if before else {})
