"""What travels with a request through the queues: its terms, and where its time went."""

from math import inf
from time import monotonic

from oarlock.errors import Timeout


class Ticket:
    __slots__ = ("deadline", "priority", "queue_seconds", "run_seconds", "started", "submitted")

    def __init__(self) -> None:
        self.started = self.submitted = monotonic()
        """`submitted` is when the inputs had been decoded and checked."""
        self.deadline = inf
        self.priority = 0
        """1 is the highest, and 0 comes after all others."""
        self.queue_seconds = 0.0
        self.run_seconds = 0.0

    def expired(self) -> Timeout:
        allowed = (self.deadline - self.started) * 1000
        return Timeout(f"The request was not answered within its {allowed:.6g} ms (timeout_ms).")
