"""What travels with a request through the queues: its terms, and where its time went."""

from math import inf
from time import monotonic
from typing import Protocol

from oarlock.errors import Timeout


class Place(Protocol):
    def leave(self) -> None: ...


class Ticket:
    __slots__ = ("deadline", "place", "priority", "queue_seconds", "run_seconds", "started", "submitted")

    def __init__(self) -> None:
        self.started = self.submitted = monotonic()
        """`submitted` is when the inputs had been decoded and checked."""
        self.deadline = inf
        self.priority = 0
        """1 is the highest, and 0 comes after all others."""
        self.queue_seconds = 0.0
        self.run_seconds = 0.0
        self.place: Place | None = None
        """Its place in a queue, until it has been answered."""

    def is_alone(self) -> bool:
        """Whether it is known to be the only request in the server."""
        return False

    def withdraw(self) -> None:
        if self.place is not None:
            self.place.leave()
            self.place = None  # The two form a cycle, which would keep the tensors until a collection.

    def expired(self) -> Timeout:
        allowed = (self.deadline - self.started) * 1000
        return Timeout(f"The request was not answered within its {allowed:.6g} ms (timeout_ms).")
