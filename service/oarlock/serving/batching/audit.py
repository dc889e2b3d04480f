"""The guard on live traffic: now and then a batched job runs again alone, and must get the same answer."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from time import monotonic

from oarlock.checks.independence import disagreement
from oarlock.errors import InvalidInput, ModelError, OarlockError
from oarlock.host.threads import COMPUTING, offload
from oarlock.serving.metrics import Stats
from oarlock.serving.terms import Terms
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Outputs, Tensors, total_bytes

_SHARE_OF_TIME = 0.012
_LEAST_SECONDS_BETWEEN = 1
"""On a worker that is mostly idle. A busy one earns its audits by its runs."""
# The front's own cost of an audit, which counts even where the model's run is quicker.
_LEAST_COST_SECONDS = 0.0002


class Auditor:
    def __init__(
        self,
        run: Callable[[Tensors, Terms, Reduce | None], Awaitable[Outputs]],
        precision: str,
        stats: Stats,
        on_difference: Callable[[str], None],
    ) -> None:
        self._run, self._precision, self._stats, self._on_difference = run, precision, stats, on_difference
        self._auditing: asyncio.Task[None] | None = None
        self._last_cost = 0.0
        self._last_at = -inf
        self._run_seconds_since = 0.0

    def is_due(self, run_seconds: float) -> bool:
        """Asked after each run of several jobs."""
        self._run_seconds_since += run_seconds
        waited = monotonic() - self._last_at
        earned = max(self._run_seconds_since, waited if waited > _LEAST_SECONDS_BETWEEN else 0)
        return self._auditing is None and earned * _SHARE_OF_TIME >= self._last_cost

    def audit(self, tensors: Tensors, reduce: Reduce | None, batched: Outputs) -> None:
        self._auditing = asyncio.create_task(self._audit(tensors, reduce, dict(batched)))

    def close(self) -> None:
        if self._auditing is not None:
            self._auditing.cancel()

    async def _audit(self, tensors: Tensors, reduce: Reduce | None, batched: Outputs) -> None:
        probe = Terms()
        try:
            alone = await self._run(tensors, probe, reduce)
        except (InvalidInput, ModelError):
            self._conclude("A request that was answered in a batch fails when it runs alone.")
        except OarlockError:
            pass  # A worker that dies says nothing about batching.
        else:
            if reduce is not None:
                # A class that was picked from scores may change at a tie, so the scores decide.
                alone = {name: array for name, array in alone.items() if array.dtype.kind == "f"}
            self._conclude(
                await offload(total_bytes(alone), COMPUTING, disagreement, alone, batched, self._precision)
            )
        finally:
            self._last_cost = max(probe.run_seconds, _LEAST_COST_SECONDS)
            self._auditing, self._last_at, self._run_seconds_since = None, monotonic(), 0.0

    def _conclude(self, difference: str | None) -> None:
        self._stats.audits["different" if difference else "same"] += 1
        if difference:
            self._on_difference(difference)
