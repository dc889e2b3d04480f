"""From the records of single runs to medians, ratios and verdicts."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from benchmarks.targets import TARGETS, Target

METRICS = {
    "rate": "rows/s",
    "p50_ms": "p50 ms",
    "front_us": "front CPU µs",
    "worker_us": "worker CPU µs",
    "ready_s": "seconds to ready",
    "idle_mb": "idle MB",
    "ms": "ms",
    "peak_mb": "peak MB",
}


@dataclass(frozen=True)
class Series:
    """One server's figures for one metric, a value for each round."""

    server: str
    rows: int | None  # The batch size of an in-process loop.
    values: tuple[float, ...]

    @property
    def median(self):
        return median(self.values)


@dataclass(frozen=True)
class Score:
    target: Target
    rival: Series | None
    value: float
    by_round: tuple[float, ...]

    @property
    def at_least(self):
        return self.target.speed_up or higher_is_better(self.target.metric)

    @property
    def met(self):
        return self.value >= self.target.bound if self.at_least else self.value <= self.target.bound


def higher_is_better(metric):
    return metric == "rate"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def best_series(runs, workload, metric, servers):
    """The series with the best median among `servers`, or None unless all of them were measured."""
    values = defaultdict(list)
    for run in runs:
        if run["workload"] == workload and run["server"] in servers and metric in run:
            values[run["server"], run.get("rows")].append(run[metric])
    if {server for server, _ in values} != set(servers):
        return None
    best = max if higher_is_better(metric) else min
    return best((Series(*key, tuple(found)) for key, found in values.items()), key=lambda one: one.median)


def _compare(target, ours, rival):
    def ratio(our_figure, their_figure):
        return their_figure / our_figure if target.speed_up else our_figure / their_figure

    theirs = rival.values * len(ours.values) if len(rival.values) == 1 else rival.values
    by_round = tuple(ratio(*pair) for pair in zip(ours.values, theirs, strict=True))
    return Score(target, rival, ratio(ours.median, rival.median), by_round)


def scores(runs):
    """A score for each target whose servers were all measured."""
    for target in TARGETS:
        if not (ours := best_series(runs, target.workload, target.metric, [target.server])):
            continue
        rival_workload = target.rival_workload or target.workload
        if not target.rivals:
            yield Score(target, None, ours.median, ours.values)
        elif rival := best_series(runs, rival_workload, target.metric, target.rivals):
            yield _compare(target, ours, rival)
