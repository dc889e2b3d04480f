"""Keeps web pages away from a server that has no key, and whose only guard is that it is local.

A page can post to localhost from any origin, and can read the replies once it points its own name there.
"""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.types import Scope

from oarlock.errors import Forbidden, quote
from oarlock.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


class OriginGuard:
    def __init__(self, settings: Settings) -> None:
        self._hosts = {"*" if name == "*" else _name_in(name) for name in settings.allowed_hosts}
        self._origins = settings.cors_origins
        self._is_on_loopback = is_loopback(settings.host)
        self._refusal_for = lru_cache(256)(self._refusal)

    def check(self, scope: Scope, headers: dict[bytes, bytes]) -> None:
        # In a container the address is 0.0.0.0 wherever the port is published, so the flag turns this on.
        if self._is_on_loopback or self._hosts:
            address = (scope.get("server") or ("",))[0]
            host, origin = headers.get(b"host", b"")[:300], headers.get(b"origin", b"")[:300]
            if refusal := self._refusal_for(address, host, origin):
                raise Forbidden(refusal)

    def _refusal(self, address: str, sent_host: bytes, sent_origin: bytes) -> str | None:
        if not (self._hosts or is_loopback(address)):
            return None  # The app is embedded, by `create_app`, in a server that listens elsewhere.
        host, origin = sent_host.decode("latin-1").lower(), sent_origin.decode("latin-1").lower()
        name = _name_in(host)
        if host and not is_loopback(name) and self._hosts.isdisjoint((name, "*")):
            return f"This server has no key, and does not answer to the host {quote(host)} (--allowed-hosts)."
        # Behind a proxy that rewrites Host, the console's origin is the name that was allowed.
        place = origin.partition("://")[2]
        is_own = place == host or (
            _name_in(place) in self._hosts - {"*"} and not is_loopback(_name_in(place))
        )
        if origin and not is_own and origin not in self._origins and "*" not in self._origins:
            return f"This server has no key, and does not answer pages from {quote(origin)} (--cors-origins)."
        return None


def _name_in(host: str) -> str:
    """Without its port and its brackets."""
    try:
        return (urlsplit(f"//{host}").hostname or host).rstrip(".")
    except ValueError:
        return host
