"""How long Paddle's CPU kernels take on a model's sparse ops, which is quadratic in the number of points."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import sqrt

from oarlock.backends.paddle.trunk import Trunk, surface

_MEASURABLE_SECONDS = 0.1
# A cloud of another shape can have more neighbours, or spread over more cells.
_SHARE_OF_TIME_LIMIT = 0.5


@dataclass(frozen=True, slots=True)
class Cost:
    fixed: float
    per_point_squared: float

    def points_within(self, limit: float) -> int:
        spare = max(limit - self.fixed, 0) * _SHARE_OF_TIME_LIMIT
        return max(_round_down(sqrt(spare / self.per_point_squared)), 1)

    def points_worth_merging(self, per_run: float) -> int:
        """Merging two requests of n / 2 points saves one run's fixed cost, and adds that of n * n / 2."""
        return max(_round_down(sqrt(2 * per_run / self.per_point_squared)), 1)


def measure_cost(trunk: Trunk) -> Cost:
    """Double a cloud until it takes long enough to time, or fills the grid."""
    fixed = seconds(partial(trunk.run, trunk.clouds(partial(surface, 1))), 3)
    points = 32
    while True:
        clouds = trunk.clouds(partial(surface, points := 2 * points))
        extra = seconds(partial(trunk.run, clouds)) - fixed
        held = max(cloud.nnz for cloud in clouds.values())
        if extra > max(_MEASURABLE_SECONDS, fixed) or held < points:
            return Cost(fixed, max(extra, 1e-6) / held**2)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of some timings, in processor time, which other models that are loading do not stretch."""
    timings = []
    for _ in range(repeats):
        start = time.thread_time()
        work()
        timings.append(time.thread_time() - start)
    return min(timings)


def _round_down(estimate: float) -> int:
    """To two digits, so that the limit does not look more exact than it is."""
    unit = 10 ** max(len(str(int(estimate))) - 2, 0)
    return int(estimate // unit * unit)
