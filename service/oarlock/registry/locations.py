"""PATH, as the user wrote it, to something that can be scanned."""

from pathlib import Path

from oarlock.errors import SetupError
from oarlock.registry.scan import Scanner


def scanner_for(path: str) -> Scanner:
    local = Path(path).expanduser()
    if not local.exists():
        raise SetupError(f"{path} does not exist; give a repository, a model folder or a model file.")
    return Scanner(local)
