"""One admitted request. It ends exactly once: then it is counted, and gives back its lease and its memory."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import TracebackType

from oarlock.errors import OarlockError, RateLimited, Timeout, Unavailable
from oarlock.serving.grants import EVERYTHING, Grant
from oarlock.serving.metrics import Stats
from oarlock.serving.registry.entry import Entry, Lease
from oarlock.serving.servable import Servable
from oarlock.serving.terms import Budget, Terms
from oarlock.spec.limits import Limit

_SURELY_FITS = 64 << 10


class Call(Terms):
    __slots__ = ("_lease", "entry", "grant", "is_admitted", "outcome", "refusal", "routing_key", "submitted")

    def __init__(self, budget: Budget | None = None, unrouted: Stats | None = None) -> None:
        super().__init__(budget, unrouted)
        self.submitted = self.started
        """When the inputs had been decoded and checked."""
        self.grant: Grant = EVERYTHING
        self.refusal: OarlockError | None = None
        """Its key's. It is raised once the call's model is known, so that it is counted there."""
        self.routing_key: bytes | None = None
        self.is_admitted = False
        """It is part of a request that has begun, which must not fail midway for lack of room."""
        self.entry: Entry | None = None
        self.outcome = "ok"
        self._lease: Lease | None = None

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.release()
        self.hold(0)
        if error is not None:
            unforeseen = "abandoned" if isinstance(error, asyncio.CancelledError) else "internal"
            self.outcome = error.code if isinstance(error, OarlockError) else unforeseen
        if self.unrouted is not None:
            stats = self.unrouted if self.entry is None else self.entry.stats
            stats.count_request(self.outcome, monotonic() - self.started, self.grant.name)

    @property
    def model(self) -> str:
        """The model's name. Like `servable`, it is known only once the call is routed."""
        assert self.entry is not None
        return self.entry.name

    @property
    def servable(self) -> Servable:
        assert self.entry is not None and self.entry.servable is not None
        return self.entry.servable

    def identify(self, grant: Grant, routing_key: bytes | None) -> None:
        self.grant, self.routing_key = grant, routing_key
        if grant.bucket is not None:
            try:
                grant.bucket.take(self.started)
            except RateLimited as refusal:
                self.refusal = refusal.with_traceback(None)

    def count_under(self, entry: Entry) -> None:
        if self.entry is not None:
            self.entry.pending_bytes -= self.held
        entry.pending_bytes += self.held
        self.entry = self.account = entry

    def check_rate(self) -> None:
        if self.refusal is not None:
            raise self.refusal

    def attach(self, entry: Entry) -> Servable:
        """Lease a version, or refuse at once if it cannot take the request."""
        self.count_under(entry)
        servable = entry.servable
        if servable is None or not (entry.phase == "ready" or self.is_admitted) or servable.trouble():
            raise Unavailable(entry.why_unavailable())
        if not self.is_admitted:
            servable.check_room()
        self._lease = entry.lease()
        self._lease.__enter__()  # The call's own `with` block ends it.
        return servable

    def release(self) -> None:
        """End the lease early, so that the version can close while a slow client reads its reply."""
        if self._lease is not None:
            lease, self._lease = self._lease, None
            lease.__exit__()

    def expect_body(self, declared: int, limit: Limit) -> None:
        """Refuse a request by its key's rate or its declared size, before any of its body is read."""
        self.check_rate()
        if declared > _SURELY_FITS or declared > limit.size:
            limit.check(declared, "The body")
            self.check_budget(declared)

    def received(self, size: int, is_whole: bool = True) -> None:
        """So many bytes of the body are in memory. Raises where the server has no room for them."""
        self.hold(size)
        if not is_whole:
            self.check_fair_share()

    def allocating(self, size: int, what: str = "The reply") -> None:
        """A protocol is about to allocate `size` bytes more. Raises where the server has no room for them."""
        self.hold(self.held + size, what)

    def sending(self, size: int) -> None:
        """All that is left of the request is a reply of this size, which a slow client may keep waiting."""
        self.hold(size, "The reply")


@contextmanager
def step_of(whole: Terms, entry: Entry, is_leased: bool = False) -> Iterator[Call]:
    """A request to one of a pipeline's models, on the terms of the whole.

    A version that the pipeline has leased for this request takes it even while it drains, or is full.
    """
    with Call(whole.budget, whole.unrouted) as step:
        step.priority, step.deadline, step.is_admitted = whole.priority, whole.deadline, is_leased
        step.attach(entry)
        try:
            yield step
        except Timeout:
            raise whole.expired() from None
        finally:
            whole.queue_seconds += step.queue_seconds
            whole.run_seconds += step.run_seconds
