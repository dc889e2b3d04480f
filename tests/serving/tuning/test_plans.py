"""From what a contest has measured to what serves, and the inputs that it measures on."""

from math import inf

import numpy as np
import pytest

from oarlock.backends.base import LoadSpec
from oarlock.backends.files import choose_model
from oarlock.backends.model import Model
from oarlock.checks.contest import largest_difference, make_reference
from oarlock.errors import LoadError
from oarlock.host.memory import available_bytes
from oarlock.serving.plans import Candidate, ContestResults, Timing
from oarlock.spec.manifest import Manifest
from support import downloads
from support.onnx_models import lookup


def candidate(runtime, wide, narrow=None):
    timings = [Timing(instances=1, threads=8, seconds=wide)]
    timings += [Timing(instances=8, threads=1, seconds=narrow)] if narrow else []
    return Candidate(runtime=runtime, timings=timings, memory_bytes=100, difference=0)


def plan(*candidates, spare_bytes=inf):
    return ContestResults(candidates=candidates, timed_on="x").plan(spare_bytes)


@pytest.mark.parametrize(
    ("seconds", "winner"), [({1: 0.95, 2: 1.9}, "own"), ({1: 0.89}, "other"), ({1: 1.3, 2: 1.4}, "own")]
)
def test_a_runtime_must_win_by_a_tenth_and_keep_up_on_single_requests(seconds, winner):
    assert plan(candidate("own", {1: 1, 2: 2}), candidate("other", seconds)).candidate.runtime == winner


def test_one_instance_that_answers_sooner_may_beat_several():
    own, other = candidate("own", {1: 1}, {1: 2}), candidate("other", {1: 0.5, 8: 1})
    assert plan(own, other).candidate.runtime == "other"


@pytest.mark.parametrize(("seconds", "goes_on"), [({1: 1, 2: 3}, True), ({1: 1, 2: 3, 4: 6}, False)])
def test_one_slow_timing_does_not_end_the_search_for_a_batch_size(seconds, goes_on):
    assert Timing(instances=1, threads=1, seconds=seconds).may_gain_from_more() == goes_on


@pytest.mark.parametrize(("narrow", "spare_bytes", "instances"), [(2, 700, 8), (2, 699, 1), (3, inf, 1)])
def test_more_instances_need_memory_and_must_not_slow_a_lone_request_much(narrow, spare_bytes, instances):
    assert plan(candidate("own", {1: 1}, {1: narrow}), spare_bytes=spare_bytes).timing.instances == instances


@pytest.mark.parametrize(("seconds", "instances"), [(15.9, 8), (16.1, 1)])
def test_more_instances_need_only_keep_up(seconds, instances):
    assert (
        plan(candidate("own", {1: 8, 8: 16}, {1: seconds * 1.2, 2: seconds * 2})).timing.instances
        == instances
    )


def test_runs_side_by_side_need_no_further_instance():
    own = candidate("own", {1: 8}, {1: 12})
    own.timings[1].in_one_worker = True
    chosen = plan(own)
    assert (chosen.timing, chosen.layout, chosen.extra_bytes) == (own.timings[1], own.timings[0], 0)


def test_spare_memory_is_within_the_cgroups_limit(tmp_path):
    files = {"proc/self/cgroup": "0::/pod", "proc/meminfo": "MemAvailable: 8 kB"}
    files |= {"sys/fs/cgroup/pod/memory.max": "5000", "sys/fs/cgroup/pod/memory.stat": "file 9\nanon 1000"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_bytes(tmp_path) == 4000


def load(graph, cache, runtime="native"):
    return Model(LoadSpec(choose_model(graph.parent, graph.name), Manifest(runtime=runtime), cache))


def test_a_detector_is_timed_on_a_page_and_compared_where_it_finds_text(tmp_path):
    own, other = (load(downloads.ppocr("onnx")["det"], tmp_path, name) for name in ("native", "openvino"))
    reference = make_reference(own.run, own.describe(), [{"x": np.zeros((1, 3, 32, 32), np.float32)}])
    assert [sample["x"].shape for sample in reference.timed] == [(1, 3, 640, 640)]
    assert max(array.max() for answer in reference.answers for array in (answer or {}).values()) > 0.5
    assert largest_difference(other.run, reference) < 1e-3


def test_a_runtime_that_answers_what_the_own_one_refuses_is_out(tmp_path):
    own = load(lookup(tmp_path), tmp_path)
    reference = make_reference(own.run, own.describe(), [{"ids": np.array([1])}])
    with pytest.raises(LoadError, match="answers an input that the model's own runtime refuses"):
        largest_difference(lambda inputs: own.run({"ids": inputs["ids"] % 4}), reference)
