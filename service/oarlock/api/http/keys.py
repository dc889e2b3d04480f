"""Bearer keys, for every protocol."""

from hashlib import sha256
from hmac import compare_digest

from pydantic import SecretStr

from oarlock.errors import Forbidden, Unauthorized
from oarlock.settings import Settings


def _digest(key: SecretStr | None) -> bytes | None:
    return None if key is None else sha256(key.get_secret_value().encode()).digest()


class Keys:
    """Digests are compared, so that the time taken tells nothing of a key, not even its length."""

    def __init__(self, settings: Settings) -> None:
        self._api = _digest(settings.api_key)
        self._admin = _digest(settings.admin_key)
        self.are_required = self._api is not None

    def check(self, authorization: bytes | None) -> None:
        """The admin key is good for everything."""
        if self.are_required and not any(self._matches(authorization)):
            raise _refusal(authorization, "key")

    def check_admin(self, authorization: bytes | None) -> None:
        if self._admin is None:
            raise Forbidden("Load and unload are off; set OARLOCK_ADMIN_KEY to turn them on.")
        is_api, is_admin = self._matches(authorization)
        if not is_admin:
            raise (
                Forbidden("Load and unload need the admin key.")
                if is_api
                else _refusal(authorization, "admin key")
            )

    def _matches(self, authorization: bytes | None) -> list[bool]:
        scheme, _, key = (authorization or b"").partition(b" ")
        given = sha256(key.strip()).digest() if scheme.lower() == b"bearer" else b""
        return [own is not None and compare_digest(given, own) for own in (self._api, self._admin)]


def _refusal(authorization: bytes | None, which: str) -> Unauthorized:
    problem = "wrong" if authorization else "missing"
    return Unauthorized(f"The {which} is {problem}; send it as `Authorization: Bearer KEY`.")
