"""Mixed load under one fault after another. It must lose nothing and leak nothing."""

from collections import Counter
from itertools import cycle, product
from statistics import median_low
from time import monotonic

import psutil
from tests.support.server import wait_for

from benchmarks.soak.callers import Caller
from benchmarks.soak.faults import FAULTS, Deployment
from benchmarks.soak.models import Dense, Sparse
from benchmarks.soak.running import MIB, serving, table

FRONT, WORKERS, DESCRIPTORS, PROCESSES, CACHED = (
    "Front's memory, MiB",
    "Undisturbed workers' memory, MiB",
    "Front's file descriptors",
    "Worker processes",
    "Files in the cache's `running/`",
)
ALLOWED_GROWTH = {FRONT: 5, WORKERS: 5, DESCRIPTORS: 0, PROCESSES: 0, CACHED: 0}


def endure(scratch, seconds):
    """The figures as Markdown, and what went wrong."""
    repository, models = scratch / "models", {"dense": Dense(scratch), "sparse": Sparse(scratch)}
    disturbed = [Deployment(repository / name, model) for name, model in models.items()]
    # A worker that is killed every minute could leak unseen.
    undisturbed = [Deployment(repository / f"undisturbed-{name}", model) for name, model in models.items()]
    with serving(repository, "--poll-seconds", 0.25) as server:
        callers = [Caller(server.port, *pair) for pair in product(disturbed, range(4))]
        callers += [Caller(server.port, *pair) for pair in product(undisturbed, range(4, 6))]
        for caller in callers:
            caller.start()
        try:
            faults, readings = _disturb(server, disturbed, undisturbed, callers, seconds)
        finally:
            for caller in callers:
                caller.stopping = True
            for caller in callers:
                caller.join()
        problems = [problem for caller in callers for problem in (*caller.wrong[:3], *caller.failed[:3])]
        problems += _disagreements(server, callers, faults)

    wrong, failed = (sum(len(getattr(caller, kind)) for caller in callers) for kind in ("wrong", "failed"))
    right = {
        name: sum(caller.right for caller in callers if caller.deployment.model is model)
        for name, model in models.items()
    }
    figures = [
        *((f"Right answers, {name}", f"{count:,}") for name, count in right.items()),
        ("Wrong answers", wrong),
        ("Failed requests", failed),
        ("Slowest request", f"{max(caller.slowest for caller in callers):.1f} s"),
        *((fault.capitalize(), count) for fault, count in faults.items()),
    ]
    levels = _levels(readings)
    problems += [
        f"{name} grew from {early:g} to {late:g}."
        for name, early, late in levels
        if late - early > ALLOWED_GROWTH[name]
    ]
    tables = [
        table([f"In {seconds:g} s", ""], figures),
        table(["Median", "Second quarter", "Last quarter"], levels),
    ]
    return "\n\n".join(tables), problems


def _disturb(server, disturbed, undisturbed, callers, seconds):
    faults, readings, end = Counter(), [], monotonic() + seconds
    for (name, fault), deployment in cycle(product(FAULTS.items(), disturbed)):
        fault(deployment, server)
        faults[name] += 1
        _let_requests_finish(callers)
        readings.append(_read_levels(server, undisturbed))
        if monotonic() > end and len(readings) >= len(FAULTS) * len(disturbed):
            break
    return faults, readings


def _let_requests_finish(callers):
    """A request is promised one retry, so the next fault waits for those that met the last."""
    goals = [(caller, caller.sent + 20) for caller in callers]
    wait_for(lambda: all(caller.sent >= goal for caller, goal in goals), "every caller to move on")


def _read_levels(server, undisturbed):
    front = psutil.Process(server.process.pid)
    workers = sum(server.metric("oarlock_worker_memory_bytes", model=each.name) for each in undisturbed)
    return {
        FRONT: front.memory_info().rss / MIB,
        WORKERS: workers / MIB,
        DESCRIPTORS: front.num_fds(),
        PROCESSES: len(front.children()),
        CACHED: len(list((server.cache / "running").rglob("*"))),
    }


def _levels(readings):
    """The first quarter is left out, since allocators fill their pools in it."""
    quarter = len(readings) // 4
    parts = readings[quarter : 2 * quarter], readings[-quarter:]
    return [
        (name, *(round(median_low(r[name] for r in part), 1) for part in parts)) for name in ALLOWED_GROWTH
    ]


def _disagreements(server, callers, faults):
    """The server's own counts, where they are whole: it forgets those of long-retired versions."""
    undisturbed = [caller for caller in callers if caller.deployment.name.startswith("undisturbed")]
    names = {caller.deployment.name for caller in undisturbed}

    def total(metric):
        return sum(server.metric(metric, model=name) for name in names)

    pairs = {
        "requests to the undisturbed models": (
            total("oarlock_requests_total"),
            sum(c.sent for c in undisturbed),
        ),
        "restarts of their workers": (total("oarlock_worker_restarts_total"), 0),
        "pending bytes": (server.metric("oarlock_pending_bytes"), 0),
        "worker deaths": (
            server.log.count("starting another"),
            faults["workers killed"] + faults["workers frozen"],
        ),
        "exit status": (server.stop(), 0),
    }
    return [
        f"The server reports {got:g} for {what}, not {due}."
        for what, (got, due) in pairs.items()
        if got != due
    ]
