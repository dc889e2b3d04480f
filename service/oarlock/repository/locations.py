"""PATH, as the user wrote it, to something that can be scanned."""

from importlib.util import find_spec
from pathlib import Path

from oarlock.errors import SetupError
from oarlock.repository.scan import Scanner
from oarlock.settings import Settings

_HUB, _STORE = "hf://", "s3://"
REMOTE_SCHEMES = (_HUB, _STORE)


def scanner_for(settings: Settings) -> Scanner:
    """It blocks while a model downloads from the hub."""
    path = settings.path
    if path.startswith(_HUB):
        from oarlock.repository.hub_model import fetch

        return Scanner(*fetch(path, settings.cache_dir, show_progress=settings.log_format != "json"))
    if path.startswith(_STORE):
        if find_spec("boto3") is None:
            raise SetupError("s3:// needs the s3 extra: run pip install '.[s3]' in Oarlock's source folder.")
        from oarlock.repository.store_scanner import StoreScanner

        return StoreScanner(path, settings.cache_dir)
    local = Path(path).expanduser()
    if not local.exists():
        raise SetupError(
            f"{path} does not exist; give a repository, a model folder, a model file, hf://OWNER/REPO "
            "or s3://BUCKET/PREFIX."
        )
    return Scanner(local)
