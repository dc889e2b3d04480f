"""One revision of a Hugging Face repository, through huggingface_hub's token, cache and offline mode."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar
from urllib.parse import unquote

from huggingface_hub import HfApi, constants, errors, hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from oarlock.errors import SetupError, quote

log = logging.getLogger(__name__)

_ADDRESS = re.compile(
    r"hf://(models/(?=[\w.-]+/))?(?P<repository>[\w.-]+/[\w.-]+)"
    r"(@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(/(?P<place>.*))?",
    re.ASCII,
)
_LISTING_SECONDS = 20
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_RETRY_SECONDS = (1, 2, 4, 8, 16)
_LONGEST_PAUSE_SECONDS = 60

Reply = TypeVar("Reply")


@dataclass(frozen=True, slots=True)
class Address:
    repository: str
    revision: str
    place: PurePosixPath
    """A file or a folder in the repository."""

    @classmethod
    def parse(cls, text: str) -> "Address":
        parts = _ADDRESS.fullmatch(text)
        if parts is None:
            raise SetupError(f"{quote(text)} is not of the form hf://OWNER/REPO[@REVISION][/FILE].")
        place = PurePosixPath((parts["place"] or "").strip("/"))
        return cls(parts["repository"], unquote(parts["revision"] or "main"), place)

    def __str__(self) -> str:
        return f"hf://{self.repository}{'' if self.revision == 'main' else f'@{self.revision}'}"


class Revision:
    """Where the hub cannot be reached, its files are those that the cache holds."""

    def __init__(self, address: Address, show_progress: bool) -> None:
        self.address = address
        self.is_offline = False
        if not show_progress:
            disable_progress_bars()
        if logging.getLogger().handlers:  # Its own handler would put plain lines among JSON ones.
            logging.getLogger("huggingface_hub").handlers.clear()
            logging.getLogger("huggingface_hub").propagate = True
        try:
            info = _with_retries(
                lambda: HfApi().model_info(
                    address.repository, revision=address.revision, timeout=_LISTING_SECONDS
                ),
                is_needed=lambda: self._snapshot() is None,
            )
            self._commit, names = info.sha, [sibling.rfilename for sibling in info.siblings or ()]
        except Exception as error:  # Its HTTP library, and so its errors, differ between releases.
            if refusal := self._refusal(error):
                raise SetupError(refusal) from None
            snapshot = self._cached(error)
            self._commit, self.is_offline = snapshot.name, True
            names = [str(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()]
        paths = map(PurePosixPath, names)
        self.files = sorted(
            path for path in paths if not path.is_absolute() and not any(p[0] == "." for p in path.parts)
        )

    def download(self, file: PurePosixPath) -> Path:
        address = self.address
        try:
            # By the revision's name, since only then does the cache record which commit that stands for.
            local = _with_retries(
                lambda: hf_hub_download(
                    address.repository, str(file), revision=address.revision, local_files_only=self.is_offline
                )
            )
        except Exception as error:
            failure = f"{address}/{file} could not be downloaded: {_first_line(error)}."
            raise SetupError(self._refusal(error) or failure) from None
        if Path(local).parents[len(file.parts) - 1].name != self._commit:
            raise SetupError(f"{address} changed during the download; try again, or name a commit after @.")
        return Path(local).absolute()

    def _refusal(self, error: Exception) -> str | None:
        repository, sign_in = self.address.repository, "set HF_TOKEN or run `hf auth login`"
        if isinstance(error, errors.HFValidationError):
            return f"{repository!r} is not a valid name for a Hugging Face repository."
        if isinstance(error, errors.GatedRepoError):
            return f"hf://{repository} is gated; accept its terms on the hub, then {sign_in}."
        if isinstance(error, errors.RevisionNotFoundError):
            return f"hf://{repository} has no revision {quote(self.address.revision)}."
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            return f"{self.address} does not exist, or is private; for a private one, {sign_in}."
        return None

    def _cached(self, error: Exception) -> Path:
        address = self.address
        if isinstance(error, errors.OfflineModeIsEnabled):
            why = "HF_HUB_OFFLINE is set"
        else:
            why = f"{constants.ENDPOINT} cannot be reached ({_first_line(error)})"
        if (snapshot := self._snapshot()) is None:
            raise SetupError(f"{address} is not in the Hugging Face cache, and {why}.") from None
        level = logging.INFO if isinstance(error, errors.OfflineModeIsEnabled) else logging.WARNING
        log.log(level, "Using the cached copy of %s, because %s.", address, why)
        return snapshot

    def _snapshot(self) -> Path | None:
        repository, revision = self.address.repository, self.address.revision
        try:
            return Path(
                snapshot_download(repository, revision=revision, local_files_only=True, allow_patterns=[])
            )
        except OSError:
            return None


def _with_retries(call: Callable[[], Reply], is_needed: Callable[[], bool] = lambda: True) -> Reply:
    """The hub limits requests by address, so replicas that start together get 429s."""
    for pause in _RETRY_SECONDS:
        try:
            return call()
        except Exception as error:
            # A download wraps the refusal in an error of its own.
            response = getattr(error.__cause__, "response", None)
            response = getattr(error, "response", None) if response is None else response
            if response is None or response.status_code not in _PASSING_STATUSES or not is_needed():
                raise
            asked = response.headers.get("Retry-After", "")
            seconds = min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else pause
            log.warning("The hub answered %d; trying again in %d s.", response.status_code, seconds)
            time.sleep(seconds)
    return call()


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
