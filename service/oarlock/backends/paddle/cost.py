"""How long Paddle's CPU kernels will take on a model's sparse ops.

For each pair of sites that a window joins, Paddle walks the set of output sites from its start. So the time
follows pairs * outputs, which Oarlock's rulebooks count in linear time, and a timing at load gives the rate.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import sqrt

import numpy as np

from oarlock.backends.paddle.builders import listed_tensor
from oarlock.backends.paddle.graph import SPARSE_CONV, SPARSE_POOL, SPARSE_TENSOR, Graph, Op
from oarlock.backends.paddle.trunk import Clouds, Trunk, surface
from oarlock.backends.sparse.rulebook import rulebook_for
from oarlock.backends.sparse.sites import Sites
from oarlock.backends.sparse.window import Window

_MEASURABLE_SECONDS = 0.1
# Large sets miss the processor's caches, and the machine may be busier than it was at load.
_SHARE_OF_TIME_LIMIT = 0.5


@dataclass(frozen=True, slots=True)
class Cost:
    graph: Graph
    fixed: float
    per_step: float
    per_point_squared: float
    """For points on a surface."""

    def fits(self, clouds: Clouds, limit: float) -> bool:
        return self.per_step * _count_steps(self.graph, clouds) <= self._spare(limit)

    def points_within(self, limit: float) -> int:
        return _round_down(sqrt(self._spare(limit) / self.per_point_squared))

    def points_worth_merging(self, per_run: float) -> int:
        """Merging two requests of n / 2 points saves one run's fixed cost, and adds that of n * n / 2."""
        return _round_down(sqrt(2 * per_run / self.per_point_squared))

    def _spare(self, limit: float) -> float:
        return max(limit - self.fixed, 0) * _SHARE_OF_TIME_LIMIT


def measure_cost(graph: Graph, trunk: Trunk) -> Cost:
    """Double a cloud until it takes long enough to time, or fills the grid."""
    fixed = seconds(partial(trunk.run, trunk.clouds(partial(surface, 1))), 3)
    points = 32
    while True:
        clouds = trunk.clouds(partial(surface, points := 2 * points))
        extra = max(seconds(partial(trunk.run, clouds)) - fixed, 1e-6)
        held = max(cloud.nnz for cloud in clouds.values())
        if extra > max(_MEASURABLE_SECONDS, fixed) or held < points:
            return Cost(graph, fixed, extra / max(_count_steps(graph, clouds), 1), extra / held**2)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of some timings, in processor time, which other models that are loading do not stretch."""
    timings = []
    for _ in range(repeats):
        start = time.thread_time()
        work()
        timings.append(time.thread_time() - start)
    return min(timings)


def _count_steps(graph: Graph, clouds: Clouds) -> int:
    """Ops whose sites cannot be told without running the program count for nothing."""
    sites = {value: cloud.sites for value, cloud in clouds.items()}
    steps, keys = 0, set()
    for op in graph.ops:
        operands = [listed_tensor(graph, op)] if op.kind == SPARSE_TENSOR else op.inputs
        known = [sites[value] for value in operands if value and value in sites]
        if not known or op.outputs[0] in sites:
            continue
        if op.kind in (SPARSE_CONV, SPARSE_POOL):
            sites[op.outputs[0]], blocks = rulebook_for(known[0], _window(graph, op))
            key = op.attrs.get("subm") and op.attrs.get("key")
            if not key or key not in keys:  # Convs that share a key share the work.
                steps += len(sites[op.outputs[0]]) * sum(len(block.sources) for block in blocks)
            keys.add(key)
        elif graph.values[op.outputs[0]].sparse and graph.shape(op.outputs[0])[1:-1] == known[0].grid[1:]:
            sites[op.outputs[0]] = reduce(_union, known)
    return steps


def _window(graph: Graph, op: Op) -> Window:
    kernel = op.attrs.get("kernel_sizes") or graph.shape(op.inputs[1])[:-2]
    strides, paddings, dilations = (op.attrs[name] for name in ("strides", "paddings", "dilations"))
    return Window.of(kernel, strides, paddings, dilations, op.attrs.get("subm", False))


def _union(first: Sites, second: Sites) -> Sites:
    return first if first is second else Sites(np.union1d(first.keys, second.keys), first.grid)


def _round_down(estimate: float) -> int:
    """To two digits, so that a limit does not look more exact than it is."""
    unit = 10 ** max(len(str(int(estimate))) - 2, 0)
    return max(int(estimate // unit * unit), 1)
