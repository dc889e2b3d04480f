"""Compressed request bodies."""

import zlib

from oarlock.errors import InvalidInput, quote
from oarlock.spec.limits import Limit

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MAX_MEMBERS = 64


def decompress(body: bytes, encoding: str, limit: Limit) -> bytes:
    """Stops at the limit, so a small body cannot expand without bound."""
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise InvalidInput(f"Content-Encoding {quote(encoding)} is not supported; use gzip or deflate.")
    members: list[bytes] = []
    room = limit.size
    while body and len(members) < _MAX_MEMBERS:  # Joined gzip files are one gzip file.
        stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            members.append(stream.decompress(body, room + 1))
        except zlib.error:
            raise InvalidInput(f"The body is not valid {encoding} data.") from None
        room -= len(members[-1])
        if room < 0:
            raise limit.passed_by("The decompressed body")
        if not stream.eof:
            raise InvalidInput(f"The {encoding} body is cut short.")
        body = stream.unused_data
    if body:
        raise InvalidInput(f"The body is more than {_MAX_MEMBERS} {encoding} streams joined together.")
    return b"".join(members)
