"""PATH, as the user wrote it, to something that can be scanned."""

from pathlib import Path

from oarlock.errors import SetupError
from oarlock.repository.scan import Scanner
from oarlock.settings import Settings

HUB_SCHEME = "hf://"


def scanner_for(settings: Settings) -> Scanner:
    """It blocks while a model downloads."""
    path = settings.path
    if path.startswith(HUB_SCHEME):
        from oarlock.repository.hub_model import fetch

        return Scanner(*fetch(path, settings.cache_dir, show_progress=settings.log_format != "json"))
    local = Path(path).expanduser()
    if not local.exists():
        raise SetupError(
            f"{path} does not exist; give a repository, a model folder, a model file or hf://OWNER/REPO."
        )
    return Scanner(local)
