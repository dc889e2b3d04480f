"""One run's worth of a call, from the queue to its answer."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from time import monotonic

from oarlock.serving.terms import Terms
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Outputs, Tensors


@dataclass(slots=True, eq=False)
class Job:
    tensors: Tensors
    call: Terms
    answer: asyncio.Future[Outputs]
    key: Hashable | None
    """Equal for jobs that can be merged. None runs alone."""
    rows: int
    size: int
    """Bytes, as the runtime will see them."""
    points: int = 0
    length: int = 0
    """Its tokens, where it may be padded to share a run with longer jobs."""
    reduce: Reduce | None = None
    queued_at: float = field(default_factory=monotonic)
    is_retried: bool = False
    has_crashed: bool = False


Batch = list[Job]
