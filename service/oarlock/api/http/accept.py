"""What an `Accept` or `Accept-Encoding` header asks for."""

from collections.abc import Mapping
from functools import lru_cache

_LONGEST = 1000


@lru_cache(maxsize=128)
def weights(header: bytes) -> Mapping[str, float]:
    """Each name in lower case, with its `q`, in the header's order."""
    found: dict[str, float] = {}
    for choice in header[:_LONGEST].decode("latin-1").lower().replace(" ", "").split(","):
        name, *options = choice.split(";")
        try:
            found.setdefault(name, next((float(each[2:]) for each in options if each.startswith("q=")), 1))
        except ValueError:
            found.setdefault(name, 1)
    return found
