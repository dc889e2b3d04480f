"""Mixed load under one fault after another. It must lose nothing and leak nothing."""

import sys
from functools import partial
from statistics import median_low

import psutil
from tests.support.server import wait_for

from benchmarks.soak import edits, faults
from benchmarks.soak.callers import Caller, let_move_on
from benchmarks.soak.deployment import Deployment
from benchmarks.soak.fixed_models import Pictures, Spinning, must_not_batch
from benchmarks.soak.models import Dense, Sparse
from benchmarks.soak.running import MIB, disturb, serving

ALLOWED_GROWTH_MIB = {"The front's memory": 25, "The undisturbed workers' memory": 5}
DESCRIPTORS_A_CHILD = 4
_OF_A_MODEL = {
    "Workers killed": Deployment.kill,
    "Upgrades": Deployment.upgrade,
    "Workers frozen": Deployment.freeze,
    "Changes in place": Deployment.change_in_place,
    "Wrong weights published": Deployment.publish_wrong_weights,
    "Caches deleted": Deployment.delete_the_cache,
    "Rollbacks": Deployment.roll_back,
}


def endure(scratch, seconds):
    repository, models = scratch / "models", {"dense": Dense(), "sparse": Sparse(scratch)}
    dense, sparse = (Deployment(repository / name, model) for name, model in models.items())
    # A worker that is killed every minute could leak unseen.
    undisturbed = [
        Deployment(repository / f"undisturbed-{name}", model, "isolation: process")
        for name, model in models.items()
    ]
    spinning, pictures, *unbatched = (
        Deployment(repository / name, model, model.manifest)
        for name, model in {"spinning": Spinning(), "pictures": Pictures(), **must_not_batch()}.items()
    )
    edited = edits.deploy(repository)
    with serving(repository, "--poll-seconds", 0.25, "--access-log") as server:
        called = [dense] * 3 + [sparse] * 3 + [*undisturbed, spinning, pictures, *unbatched] * 2 + edited
        callers = [Caller(server.port, [each], seed) for seed, each in enumerate(called)]
        meanwhile = partial(let_move_on, callers, 30)
        plan = [
            ("Hung runs", partial(faults.hang_a_run, server, spinning, callers)),
            ("Truncated large bodies", partial(faults.truncate_large_bodies, server, dense)),
            ("Stalls of the log's reader", partial(faults.stall_the_log, server, callers)),
            ("Task workers killed", partial(faults.kill_a_task_worker, server)),
            ("Half-closed connections", partial(faults.half_close, server, dense)),
            ("Pipelined connections", partial(faults.pipeline, server, dense)),
            ("Releases with NaN", partial(dense.publish_nan, server)),
            *edits.plan(server, repository, meanwhile),
            ("Releases with late files", partial(dense.publish_files_late, server, meanwhile)),
            *(
                (name, partial(fault, each, server))
                for name, fault in _OF_A_MODEL.items()
                for each in (dense, sparse)
            ),
        ]
        at_first, memories = _holdings(server), []
        outcome = disturb(
            server, callers, plan, seconds, lambda: memories.append(_memory(server, undisturbed))
        )
        outcome.problems += [*_growth(memories), *_leftovers(server, at_first)]
        _check_counts(outcome, server, undisturbed, callers)
    return outcome


def _memory(server, undisturbed):
    workers = sum(server.metric("oarlock_worker_memory_bytes", model=each.name) for each in undisturbed)
    return psutil.Process(server.process.pid).memory_info().rss / MIB, workers / MIB


def _growth(memories):
    """The first quarter is left out, since allocators fill their pools in it."""
    quarter = len(memories) // 4
    for (name, allowed), levels in zip(ALLOWED_GROWTH_MIB.items(), zip(*memories, strict=True), strict=True):
        early, late = median_low(levels[quarter : 2 * quarter]), median_low(levels[-quarter:])
        print(f"{name}: {early:.1f} MiB, then {late:.1f}", file=sys.stderr)
        if late - early > allowed:
            yield f"{name} grew from {early:.1f} to {late:.1f} MiB."


def _holdings(server):
    """Models move between workers and task workers come and go, so what they account for is left out."""
    listed = {worker["pid"] for entry in server.models() for worker in entry["workers"]}
    descriptors = psutil.Process(server.process.pid).num_fds()
    return {
        "workers that no model has": sum(child.pid not in listed for child in server.children("model_child")),
        "spare descriptors": descriptors - DESCRIPTORS_A_CHILD * len(server.children()),
        "private copies of models": sum(file.is_file() for file in (server.cache / "running").rglob("*")),
    }


def _leftovers(server, at_first):
    def grown():
        return {name: now for name, now in _holdings(server).items() if now > at_first[name]}

    try:
        wait_for(lambda: not grown(), seconds=20)
    except AssertionError:
        yield from (
            f"The number of {name} rose from {at_first[name]} to {now}." for name, now in grown().items()
        )


def _check_counts(outcome, server, undisturbed, callers):
    """The server's own counts, where they are whole: it forgets those of long-retired versions."""

    def total(metric):
        return sum(server.metric(metric, model=each.name) for each in undisturbed)

    sent = sum(caller.sent for caller in callers if caller.deployments[0] in undisturbed)
    outcome.expect("requests to the undisturbed models", total("oarlock_requests_total"), sent)
    outcome.expect("restarts of their workers", total("oarlock_worker_restarts_total"), 0)
    outcome.expect("pending bytes", server.metric("oarlock_pending_bytes"), 0)
    outcome.expect("exit status", server.stop(), 0)
