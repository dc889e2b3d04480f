"""Bearer keys, for every protocol."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256

from oarlock.api.http.keys_file import KeysFile
from oarlock.errors import Forbidden, Unauthorized
from oarlock.serving.grants import EVERYTHING, Grant
from oarlock.settings import Settings


class Keys:
    """Only digests are compared, so that the time taken tells nothing of a key, not even its length."""

    def __init__(self, settings: Settings) -> None:
        self._api, self._admin = (
            key and sha256(key.get_secret_value().encode()).digest()
            for key in (settings.api_key, settings.admin_key)
        )
        self.file = KeysFile(settings.keys_file) if settings.keys_file else None
        self.are_required = bool(self._api or self.file)

    @contextmanager
    def following_the_file(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.file:
                stack.callback(asyncio.create_task(self.file.follow()).cancel)
            yield

    def check(self, authorization: bytes | None) -> Grant:
        """The API key and the admin key are good for every model."""
        if not self.are_required:
            return EVERYTHING
        if grant := self._grant(_digest(authorization)):
            return grant
        raise _refusal(authorization, "key")

    def check_admin(self, authorization: bytes | None) -> None:
        if self._admin is None:
            raise Forbidden("Load and unload are off; set OARLOCK_ADMIN_KEY to turn them on.")
        if (given := _digest(authorization)) != self._admin:
            if self._grant(given):
                raise Forbidden("Load and unload need the admin key.")
            raise _refusal(authorization, "admin key")

    def _grant(self, given: bytes) -> Grant | None:
        if given in (self._api, self._admin):
            return EVERYTHING
        return self.file.grants.get(given) if self.file else None


def _digest(authorization: bytes | None) -> bytes:
    scheme, _, key = (authorization or b"").partition(b" ")
    return sha256(key.strip()).digest() if scheme.lower() == b"bearer" else b""


def _refusal(authorization: bytes | None, which: str) -> Unauthorized:
    problem = "wrong" if authorization else "missing"
    return Unauthorized(f"The {which} is {problem}; send it as `Authorization: Bearer KEY`.")
