"""Aliases, traffic shares and shadows, changed while callers call. A version's factor is its number."""

import shutil
from collections import Counter

import pytest

from api.v2.rig import Rpc, fields_for, infer, tensor
from oarlock.serving.registry.routing import share_for
from support.onnx_models import scale
from support.rig import QUICK_POLL, ROW, Traffic, assert_at_rest, publishing, states, wait_for_states
from support.server import Server, wait_for


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    scale((folder := tmp_path_factory.mktemp("models")) / "other")
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, *QUICK_POLL, "--grpc-port", 0) as running:
        yield running
        assert_at_rest(running)


def publish(repository, name, settings, factors=(1, 2, 3)):
    with publishing(repository / name) as staging:
        for number, factor in enumerate(factors, 1):
            scale(staging / str(number), factor)
        (staging / "model.yaml").write_text(settings)
    return repository / name / "model.yaml"


def answering(server, model, key=None, **envelope):
    headers = {"x-routing-key": key} if key else {}
    reply = server.http.post("/predict", json={"model": model, "input": ROW, **envelope}, headers=headers)
    assert reply.status_code == 200, reply.text
    assert reply.json()["outputs"]["y"]["data"][0][0] == int(reply.json()["version"])
    return int(reply.json()["version"])


def test_an_alias_stands_for_its_version_on_every_protocol_and_keeps_it_loaded(server, repository):
    settings = publish(repository, "aliased", "aliases: {stable: 1}")
    wait_for_states(server, "aliased", ("1", "ready"), ("3", "ready"))
    assert (answering(server, "aliased", version="stable"), answering(server, "aliased")) == (1, 3)
    assert infer(server, "aliased/versions/stable", tensor()).json()["model_version"] == "1"
    with Rpc(server) as rpc:
        assert rpc.call("ModelInfer", fields_for("aliased", model_version="stable")).model_version == "1"
    settings.write_text("aliases: {stable: 2}")
    wait_for(lambda: answering(server, "aliased", version="stable") == 2)
    wait_for_states(server, "aliased", ("2", "ready"), ("3", "ready"))
    assert server.model("aliased")["aliases"] == {"stable": "2"}


def test_a_split_changes_with_no_request_lost_and_no_weights_reloaded(server, repository):
    settings = publish(repository, "split", "traffic: {1: 100, 2: 0}", (1, 2))
    wait_for_states(server, "split", ("1", "ready"), ("2", "ready"))
    with Traffic(server, "split") as traffic:
        assert {answering(server, "split") for _ in range(20)} == {1}
        settings.write_text("traffic: {1: 50, 2: 50}")
        traffic.reaches("2", 2)
        by_key = {key: {answering(server, "split", key) for _ in range(3)} for key in "abcdefghijkl"}
        assert sorted(map(tuple, {frozenset(each) for each in by_key.values()})) == [(1,), (2,)]
        settings.write_text("traffic: {1: 10, 7: 90}")
        wait_for(lambda: "no version 7" in (server.model("split")["routing_error"] or ""))
        assert server.model("split")["traffic"] == {"1": 50, "2": 50}
        assert server.metric("oarlock_routing_error", model="split") == 1
        assert all({answering(server, "split", key)} == versions for key, versions in by_key.items())
    assert server.metric("oarlock_model_loads_total", model="split", result="ok") == 2


def test_shares_are_kept_and_a_key_never_goes_back_as_the_new_version_grows():
    def reached(share):
        return [share_for("m", b"user-%d" % at, {1: 100 - share, 2: share}, {1, 2}) for at in range(4000)]

    early, late = reached(10), reached(60)
    assert 340 < Counter(early)[2] < 460 and 2280 < Counter(late)[2] < 2520
    assert all(before <= after for before, after in zip(early, late, strict=True))


@pytest.mark.parametrize(("factor", "result", "largest"), [(1, "same", 0), (5, "different", 12)])
def test_a_shadow_is_compared_and_never_answers(server, repository, factor, result, largest):
    publish(repository, name := f"shadowed-{result}", "shadow: 2", (1, factor))
    wait_for_states(server, name, ("1", "ready"), ("2", "ready"))
    wait_for(lambda: answering(server, name) == 1 and server.model(name)["shadow"][result] >= 3)
    shadow = server.model(name)["shadow"]
    assert (shadow["version"], shadow["largest_difference"], shadow["failed"]) == ("2", largest, 0)
    assert server.metric("oarlock_shadow_total", model=name, version="2", result=result) >= 3
    assert server.metric("oarlock_requests_total", model=name, version="2") == 0


def test_a_shadows_agreement_starts_again_with_new_files(server, repository):
    publish(repository, "rewritten", "shadow: 2", (1, 5))
    wait_for_states(server, "rewritten", ("1", "ready"), ("2", "ready"))
    wait_for(lambda: answering(server, "rewritten") and server.model("rewritten")["shadow"]["different"])
    scale(repository / "rewritten/2", 1)
    wait_for(lambda: answering(server, "rewritten") and server.model("rewritten")["shadow"]["same"])
    shadow = server.model("rewritten")["shadow"]
    assert (shadow["different"], shadow["largest_difference"]) == (0, 0)
    assert server.metric("oarlock_shadow_total", model="rewritten", result="different") == 0


def test_a_typo_in_a_rollout_changes_nothing_and_a_restart_does_not_guess(server, repository):
    settings = publish(repository, "typo", good := "traffic: {1: 90, 2: 10}\nshadow: 3")
    wait_for_states(server, "typo", *(loaded := [(number, "ready") for number in "123"]))
    server.wait_for_log("routing of typo is now: 90% to version 1, 10% to version 2, the shadow is version 3")
    with Traffic(server, "typo") as traffic:
        for old, new, error in [("traffic", "trafic", "'trafic'"), ("}", "", "YAML"), ("10", "20", "110")]:
            settings.write_text(good.replace(old, new))
            wait_for(lambda error=error: error in (server.model("typo")["routing_error"] or ""))
            traffic.reaches("2", 2)
            assert states(server, "typo") == loaded and server.model("typo")["traffic"] == {"1": 90, "2": 10}
            assert server.metric("oarlock_routing_error", model="typo") == 1
    assert traffic.seen == {("1", 1), ("2", 2)}
    with Server(repository / "typo") as restarted:
        refusal = restarted.post("typo", {"x": ROW})
        assert refusal.status_code == 503 and "add up to 110" in refusal.text
    settings.write_text(good)
    wait_for(lambda: not server.metric("oarlock_routing_error", model="typo"))
    assert server.metric("oarlock_model_loads_total", model="typo") == 3


def test_a_live_version_goes_on_answering_until_another_can_let_it_be_the_shadow(server, repository):
    settings = publish(repository, "demoted", "", (1, 2))
    wait_for_states(server, "demoted", ("2", "ready"))
    with Traffic(server, "demoted") as traffic:
        settings.write_text("shadow: 2")
        traffic.reaches("1", 1)
        settings.write_text("versions: latest")
        traffic.reaches("2", 2)


def test_a_version_that_a_pipeline_names_stays_loaded(server, repository):
    publish(repository, "step", "", (1, 2))
    with publishing(repository / "pinning") as staging:
        (staging / "pipeline.yaml").write_text("steps: [{model: step, version: 1}]")
    wait_for_states(server, "pinning", ("1", "ready"))
    assert server.predict("pinning", {"x": ROW})["y"].tolist() == ROW
    wait_for(lambda: answering(server, "step") == 2)
    shutil.rmtree(repository / "pinning")
    wait_for(lambda: states(server, "step") == [("2", "ready")])
