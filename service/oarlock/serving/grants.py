"""What a key allows: which models, and how many requests a second."""

from dataclasses import dataclass
from math import ceil

from oarlock.errors import RateLimited


@dataclass(slots=True)
class TokenBucket:
    """It holds one second's worth of requests, so a burst of that many passes."""

    rate: float
    _owed: float = 0.0
    _at: float = 0.0

    def take(self, now: float) -> None:
        self._owed, self._at = max(self._owed - (now - self._at) * self.rate, 0), now
        excess = self._owed + 1 - max(self.rate, 1)
        if excess > 1e-9:
            error = RateLimited(f"The key is past its rate of {self.rate:g} requests a second.")
            error.retry_seconds = ceil(excess / self.rate)
            raise error
        self._owed += 1


@dataclass(frozen=True, slots=True)
class Grant:
    name: str | None = None
    models: frozenset[str] | None = None
    """None is all of them."""
    bucket: TokenBucket | None = None

    def shows(self, model: str) -> bool:
        return self.models is None or model in self.models


EVERYTHING = Grant()
