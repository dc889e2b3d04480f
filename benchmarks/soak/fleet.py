"""More models than fit in memory, served on demand from S3, while the store fails and routing changes."""

from functools import partial

import numpy as np
import yaml
from tests.support.server import wait_for

from benchmarks.soak import faults
from benchmarks.soak.callers import Caller, let_move_on
from benchmarks.soak.deployment import Deployment
from benchmarks.soak.models import Dense
from benchmarks.soak.running import disturb, serving
from benchmarks.soak.store import BUCKET, Store

MODELS, HIDDEN, MAX_MODELS_MB = 16, 40_000, 48  # Each takes about 4 MB.
ROUTINGS = (
    {"aliases": {"stable": 1}, "traffic": {1: 70, 2: 30}, "shadow": 3},
    {"aliases": {"stable": 2}, "traffic": {2: 50, 3: 50}, "shadow": 1},
    {"aliases": {"stable": 3}, "traffic": {1: 100}, "shadow": 2},
)
_KEYS = 24


def run_fleet(scratch, seconds):
    folder = scratch / "fleet"
    many = [Deployment(folder / f"model-{seed}", Dense(seed, HIDDEN)) for seed in range(MODELS)]
    routed = Deployment(folder / "routed", Dense(), yaml.safe_dump(ROUTINGS[-1]))
    routed.add_version()
    routed.add_version()
    routed.may_answer = {None: {"1"}, "stable": {"3"}}
    with Store() as store:
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            store.put(str(file.relative_to(scratch)), file.read_bytes())
        flags = ("--load", "on-demand", "--max-models-mb", MAX_MODELS_MB, "--poll-seconds", 0.5)
        with serving(f"s3://{BUCKET}/{folder.name}", *flags) as server:
            callers = [Caller(server.port, many, seed) for seed in range(4)]
            envelopes = [{}, {}, {"version": "stable"}, {"version": "stable"}]
            callers += [Caller(server.port, [routed], *pair) for pair in enumerate(envelopes)]
            first, second, third = (partial(_reroute, server, store, routed, each) for each in ROUTINGS)
            plan = [
                ("Routing changes", first),
                ("Shared workers killed", partial(faults.kill_a_shared_worker, server)),
                ("Routings to a missing version", partial(_misroute, server, store, routed, ROUTINGS[0])),
                ("Routing changes", second),
                ("Outages of the store", partial(_take_down, server, store, callers)),
                ("Routing changes", third),
            ]
            outcome = disturb(server, callers, plan, seconds)
            outcome.counts["Evictions"] = evictions = server.log.count("goes back to idle")
            if not evictions:
                outcome.problems.append("No model was evicted.")
            outcome.expect("pending bytes", server.metric("oarlock_pending_bytes"), 0)
            outcome.expect("exit status", server.stop(), 0)
    return outcome


def _take_down(server, store, callers):
    """The callers go on for long enough that evicted models are loaded again without the store."""
    store.is_down = True
    try:
        wait_for(lambda: not server.metric("oarlock_store_up"), "the outage to be noticed")
        let_move_on(callers, 30)
    finally:
        store.is_down = False
    wait_for(lambda: server.metric("oarlock_store_up"), "the store to be found again")


def _publish(store, routed, routing):
    store.put(f"fleet/{routed.name}/model.yaml", yaml.safe_dump(routing))


def _reroute(server, store, routed, routing):
    def is_in_force():
        return server.model(routed.name)["aliases"] == {"stable": str(routing["aliases"]["stable"])}

    with routed.changing_to(*routing["traffic"], **routing["aliases"]):
        _publish(store, routed, routing)
        wait_for(is_in_force, f"the routing {routing}")
    _check_routing(server, routed, routing)


def _misroute(server, store, routed, last_good):
    _publish(store, routed, {"aliases": {"stable": 9}})
    wait_for(lambda: server.model(routed.name)["routing_error"], "the routing to be refused")
    _check_routing(server, routed, last_good)


def _check_routing(server, routed, routing):
    def version_for(key, **envelope):
        x, body = routed.request(np.random.default_rng(key), **envelope)
        reply = server.http.post("/predict", content=body, headers={"X-Routing-Key": str(key)}).json()
        assert "outputs" in reply and routed.is_right(x, reply), f"a routed request got {reply}"
        return int(reply["version"])

    def shadowed():
        return server.metric("oarlock_shadow_total", version=str(routing["shadow"]), result="different")

    before = shadowed()
    assert version_for(0, version="stable") == routing["aliases"]["stable"], (
        "the alias reached another version"
    )
    reached = [version_for(key) for key in range(_KEYS)]
    assert set(reached) == set(routing["traffic"]), f"{routing} sent requests to versions {set(reached)}"
    assert reached == [version_for(key) for key in range(_KEYS)], "a routing key reached two versions"
    wait_for(lambda: shadowed() > before, "the shadow's answers to be compared")
