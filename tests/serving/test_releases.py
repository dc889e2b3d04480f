"""A bad release does not go live, and a load that failed for a passing cause is tried again."""

import os
import shutil
import signal
from time import monotonic

import numpy as np
import psutil
import pytest

from oarlock.checks.golden import output_difference
from oarlock.serving.metrics import Metrics
from oarlock.spec.manifest import Golden
from support.onnx_models import save, scale
from support.rig import QUICK_POLL, ROW, publishing, states, wait_for_states, worker_pid, y_of
from support.server import Server, wait_for

NAN = "g (float[N, 3] x) => (float[N, 3] y) { z = Sub(x, x) y = Div(z, z) }"
CHANGED = {
    "renamed": ("g (float[N, 3] v) => (float[N, 3] y) { y = Neg(v) }", "input 'x' is gone"),
    "retyped": ("g (int64[N, 3] x) => (float[N, 3] y) { y = Cast<to = 1>(x) }", "input 'x' is now int64"),
    "reshaped": ("g (float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }", "input 'x' now has shape"),
    "muted": ("g (float[N, 3] x) => (float[N, 3] z) { z = Neg(x) }", "output 'y' is gone"),
}
STRICT = "release: {same_signature: true}"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The models whose names end in `-old` have both versions at the start, as after a restart."""
    folder = tmp_path_factory.mktemp("models")
    for name in ("nan", "nan-old", "strict-old", "lenient", "widened", "broken", *CHANGED):
        scale(folder / name / "1")
        (folder / name / "model.yaml").write_text("" if name in ("nan", "nan-old", "lenient") else STRICT)
    save(folder / "nan-old/2", NAN)
    save(folder / "strict-old/2", CHANGED["renamed"][0])
    for number in "12":
        save(folder / "always-nan-old" / number, NAN)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, *QUICK_POLL) as running:
        yield running


def release(repository, name, graph):
    with publishing(repository / name / "2") as staging:
        save(staging, graph)


def assert_refused(server, name, words):
    wait_for_states(server, name, ("1", "ready"), ("2", "failed"))
    assert words in server.models(name)[1]["error"]
    assert y_of(server.post(name, {"x": ROW})) == [[2, 4, 6]]
    assert server.metric("oarlock_release_refused", model=name, version="2") == 1


def test_nan_where_the_live_version_is_finite_is_refused(server, repository):
    release(repository, "nan", NAN)
    assert_refused(server, "nan", "NaN")


def test_a_version_that_fails_where_the_live_one_answers_is_refused(server, repository):
    graph = """g (float[N, 3] x) => (float[N, 3] y) {
        table = Constant<value = float[1] {1}>() far = Constant<value = float {99}>()
        at = Add(x, far) ids = Cast<to = 7>(at) y = Gather(table, ids) }"""
    release(repository, "broken", graph)
    assert_refused(server, "broken", "fails on a sample that version 1 answers")


def test_a_restart_lets_no_bad_release_through(server):
    assert_refused(server, "nan-old", "NaN")
    assert_refused(server, "strict-old", "input 'x' is gone")
    assert states(server, "always-nan-old") == [("2", "ready")]


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_signature_is_refused_where_model_yaml_says_so(server, repository, name):
    release(repository, name, CHANGED[name][0])
    assert_refused(server, name, CHANGED[name][1])


def test_a_change_that_breaks_nobody_is_no_change(server, repository):
    release(
        repository, "widened", "g (float[N, M] x) => (float[N, M] y, float[N, M] z) { y = Neg(x) z = Abs(x) }"
    )
    wait_for_states(server, "widened", ("2", "ready"))


def test_otherwise_it_goes_live_with_a_note_and_its_removal_rolls_back(server, repository):
    release(repository, "lenient", CHANGED["renamed"][0])
    wait_for_states(server, "lenient", ("2", "ready"))
    assert any("input 'x' is gone" in note for note in server.model("lenient")["notes"])
    server.wait_for_log("WARNING.*lenient version 2 may break")
    shutil.rmtree(repository / "lenient/2")
    wait_for_states(server, "lenient", ("1", "ready"))


def test_a_golden_failure_points_at_the_element_furthest_past_its_tolerance():
    expected, actual = np.float32([1e6, 1, 0]), np.float32([1e6 + 500, 1.5, 0.001])
    assert "at [1] it is 1.5" in output_difference({"y": actual}, {"y": expected}, Golden()).problem


def test_the_series_of_a_removed_model_go_after_a_last_scrape():
    metrics = Metrics()
    for name in ("kept", "removed"):
        metrics.stats(name, "1")
    metrics.keep_only("removed", [])
    for seconds, left in [(10, ["kept", "removed"]), (50, ["kept"])]:
        metrics.forget_retired(monotonic() + seconds)
        assert [labels[0] for labels, _ in metrics.by_version()] == left


def test_a_load_that_lacked_disk_is_tried_again_and_a_deleted_cache_is_restored(tmp_path):
    scale(tmp_path / "first")
    with Server(tmp_path, *QUICK_POLL, "--log-level", "info") as server:
        front = psutil.Process(server.process.pid)
        limits = front.rlimit(psutil.RLIMIT_FSIZE)
        front.rlimit(psutil.RLIMIT_FSIZE, (1 << 20, limits[1]))
        with publishing(tmp_path / "second") as staging:
            text = "x" * (2 << 20)
            save(
                staging,
                f'g (float[N] x) => (float[N] y) {{ s = Constant<value_string = "{text}">() y = Neg(x) }}',
            )
        wait_for(lambda: "could not be copied" in (server.model("second").get("error") or ""))
        front.rlimit(psutil.RLIMIT_FSIZE, limits)
        wait_for_states(server, "second", ("1", "ready"))

        shutil.rmtree(server.cache)
        os.kill(worker_pid(server, "first"), signal.SIGKILL)
        wait_for(lambda: server.post("first", {"x": ROW}).status_code == 200)
