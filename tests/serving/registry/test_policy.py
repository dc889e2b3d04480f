"""The version policy, stepped by hand."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.serving.registry.policy import Wanted, plan


@dataclass(eq=False)
class Held:
    number: int
    fingerprint: str
    phase: str

    @property
    def is_awaited(self):
        return self.phase == "idle"


@pytest.mark.parametrize(
    ("disk", "versions", "held", "load", "drop"),
    [
        pytest.param({1: "a", 2: "a"}, "latest", "", [2], "", id="only the highest loads"),
        pytest.param({1: "a", 2: "a"}, "all", "", [2, 1], "", id="all load"),
        pytest.param({1: "a", 2: "a", 3: "a"}, (1, 3), "", [3, 1], "", id="the listed load"),
        pytest.param(
            {1: "a", 2: "a"}, "latest", "1a:ready 2a:loading", [], "", id="old serves during a load"
        ),
        pytest.param({1: "a", 2: "a"}, "latest", "1a:ready 2a:ready", [], "1a", id="old goes after it"),
        pytest.param({1: "a", 2: "a"}, "latest", "2a:failed", [1], "", id="next highest after a failure"),
        pytest.param({1: "a", 2: "b"}, "latest", "1a:ready 2a:failed", [2], "2a", id="new files, new try"),
        pytest.param({1: "a", 2: None}, "latest", "1a:ready", [], "", id="changing files wait"),
        pytest.param({1: "a"}, "latest", "2a:ready", [1], "", id="rollback loads before it drops"),
        pytest.param({1: "b"}, "latest", "1a:ready 1b:failed", [], "", id="bad files in place"),
        pytest.param({1: "a"}, "latest", "1a:ready 1b:failed", [], "1b", id="files put back"),
        pytest.param({1: "c"}, "latest", "1a:ready 1b:loading", [1], "1b", id="a stale load is given up"),
        pytest.param({1: None}, "latest", "1a:ready 1b:ready", [], "1a", id="replaced while changing again"),
        pytest.param({1: "a", 2: "a"}, (2,), "1a:ready 2a:failed", [], "", id="unlisted, but the last one"),
        pytest.param({1: "a", 2: "a"}, "latest", "1a:idle 2a:loading", [], "", id="idle counts as serving"),
    ],
)
def test_one_step(disk, versions, held, load, drop):
    entries = [Held(int(word[0]), word[1], word[3:]) for word in held.split()]
    step = plan(Wanted(disk, versions), entries)
    assert (step.load, [f"{entry.number}{entry.fingerprint}" for entry in step.drop]) == (load, drop.split())


def reconcile(wanted, held):
    was_serving = bool(ready(held))
    step = plan(wanted, held)
    held[:] = [entry for entry in held if entry not in step.drop]
    held += [Held(number, wanted.fingerprints[number], "loading") for number in step.load]
    assert ready(held) or not was_serving, "the last working version was dropped"
    assert len({entry.number for entry in ready(held)}) == len(ready(held)), "a version is served twice"


def ready(held):
    return [entry for entry in held if entry.phase == "ready"]


def finish_a_load(wanted, held, which=0):
    if loading := [entry for entry in held if entry.phase == "loading"]:
        entry = loading[which % len(loading)]
        entry.phase = "failed" if entry.fingerprint == "broken" else "ready"
        reconcile(wanted, held)
    return bool(loading)


def folders(*states):
    def as_scanned(disk, versions):
        missing = dict.fromkeys(versions if isinstance(versions, tuple) else (), "broken")
        return Wanted(missing | disk, versions)

    disk = st.dictionaries(st.integers(1, 3), st.sampled_from(states), min_size=1)
    return st.builds(as_scanned, disk, st.sampled_from(["latest", "latest", "all", (1, 3)]))


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(folders("a", "b", "broken", None), st.lists(st.integers(0, 2), max_size=2)), max_size=8
    ),
    folders("a", "b", "broken"),
)
def test_any_history_keeps_serving_and_settles_on_the_folder(history, last):
    held = []
    for wanted, finishes in history:
        reconcile(wanted, held)
        for which in finishes:
            finish_a_load(wanted, held, which)
    reconcile(last, held)
    assert sum(finish_a_load(last, held) for _ in range(10)) <= 3, "it loads without end"

    listed = last.versions if isinstance(last.versions, tuple) else last.fingerprints
    disk = {number: state for number, state in last.fingerprints.items() if number in listed}
    good = {number: state for number, state in disk.items() if state != "broken"}
    served = {entry.number: entry.fingerprint for entry in ready(held)}
    if good and last.versions == "latest":
        # Files that broke in place leave their predecessor serving.
        [(number, state)] = served.items()
        assert (number, state) == max(good.items()) or (number > max(good) and disk[number] == "broken")
    elif good:
        assert good.items() <= served.items() and served.keys() <= disk.keys()
