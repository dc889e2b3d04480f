"""Broken edits and late files, against the registry's policy."""

import shutil
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.errors import NotFound
from oarlock.serving.grants import EVERYTHING
from oarlock.serving.registry import late_files, on_disk
from serving.registry.stepped import watching, write
from support.rig import publishing

GOOD = [
    "versions: latest",
    "versions: all",
    "versions: [1]",
    "shadow: 3",
    "aliases: {stable: 1}",
    "traffic: {1: 100}",
    "traffic: {1: 50, 2: 50}\nshadow: 3",
    "traffic: {2: 50, 3: 50}\nshadow: 1\naliases: {stable: 2}",
]
GOOD_FOR_TRITON = ["", "version_policy { all {} }", "version_policy { specific { versions: [2] } }"]
BROKEN = {
    "model.yaml": [
        "trafic: {1: 100}",
        "traffic: {1: 50, 2: 50",
        "traffic: {1: 90, 2: 20}",
        "traffic: {1: 50, 22: 50}",
        "traffic: {1: 50, 2: 50}\nshadow: 2",
        "versions: [1, 7]",
        "aliases: {stable: 9}\nshadow: 3",
        "\0",
    ],
    "config.pbtxt": [
        "version_policy { all {}",
        "version_polcy { all {} }",
        "version_policy { specific { versions: [7] } }",
        "max_batch_size: 4 output { label_filename: 'gone.txt' }",
    ],
}


def answering(server):
    """The versions that callers reach who name none."""
    entries = {server.registry.choose("m", None, EVERYTHING, b"%d" % key) for key in range(40)}
    assert all(entry.can_answer for entry in entries)
    return {entry.number for entry in entries}


def in_force(server):
    lineup = server.registry.lineup("m")
    return lineup.routing, lineup.traffic, {entry for entry in lineup.entries if entry.can_answer}


def publish(folder, *versions):
    for version in versions:
        write(folder / f"m/{version}", f"v{version}")


@pytest.mark.parametrize(("file", "good"), [("model.yaml", GOOD), ("config.pbtxt", GOOD_FOR_TRITON)])
@settings(max_examples=40)
@given(data=st.data(), on_demand=st.booleans())
def test_any_broken_edit_changes_nothing_and_any_good_one_comes_into_force(file, good, data, on_demand):
    elsewhere = [(f"{number}/model.yaml", "batchng: {}") for number in (1, 2, 3)]
    broken = [(file, text) for text in BROKEN[file]] + elsewhere
    edits = data.draw(st.lists(st.sampled_from(good) | st.sampled_from(broken), min_size=1, max_size=6))
    with tempfile.TemporaryDirectory() as scratch:
        publish(root := Path(scratch), 1, 2, 3)
        write(root / "m", data.draw(st.sampled_from(good)), file)
        with watching(root, on_demand) as server:
            for edit in edits:
                if edit in broken:
                    check_broken_edit(server, root / "m" / edit[0], edit[1])
                else:
                    for spoilt in root.glob("m/*/model.yaml"):
                        spoilt.unlink()
                    check_good_edit(server, root, file, edit)


def check_broken_edit(server, path, text):
    before, reached = in_force(server), answering(server)
    path.write_text(text)
    for _ in range(3):
        server.scan()
        assert (in_force(server), answering(server)) == (before, reached)
    assert path.parent.name != "m" or server.registry.lineup("m").routing_error


def check_good_edit(server, root, file, text):
    write(root / "m", text, file)
    lineup = server.registry.lineup("m")
    for _ in range(3):
        server.scan()
        assert lineup.routing.shadow not in answering(server)
        assert not lineup.traffic or answering(server) == lineup.traffic.keys()
    with watching(root) as restarted:
        assert answering(server) == answering(restarted) and not lineup.routing_error
    if file == "model.yaml":
        asked = yaml.safe_load(text) or {}
        assert (lineup.traffic, lineup.routing.shadow) == (asked.get("traffic", {}), asked.get("shadow"))


@pytest.mark.parametrize("text", ["shadw: 2", "shadow: 2\naliases: {stable: 9}", "shadow: 2"])
def test_a_version_that_comes_with_an_edit_gets_no_callers_by_accident(tmp_path, watch, text):
    publish(tmp_path, 1)
    server = watch(tmp_path)
    write(tmp_path / "m", text, "model.yaml")
    with publishing(tmp_path / "m/2") as staging:
        write(staging, "v2")
    for _ in range(3):
        server.scan()
        assert answering(server) == {1}


def test_an_emptied_model_yaml_promotes_no_shadow_while_it_may_still_be_written(tmp_path, watch, monkeypatch):
    publish(tmp_path, 1, 2)
    write(tmp_path / "m", "shadow: 2", "model.yaml")
    server = watch(tmp_path)
    write(tmp_path / "m", "", "model.yaml")
    server.scan(4)
    assert answering(server) == {1}
    monkeypatch.setattr(on_disk, "_EMPTY_FILE_SECONDS", 0)
    assert server.scan() == ["m/2 v2"]


def test_a_rollback_works_while_model_yaml_is_broken(tmp_path, watch):
    publish(tmp_path, 1, 2)
    server = watch(tmp_path)
    write(tmp_path / "m", "versons: all", "model.yaml")
    server.scan(2)
    shutil.rmtree(tmp_path / "m/2")
    assert server.scan(2) == ["m/1 v1"]


@pytest.mark.parametrize("old", ["", "traffic: {1: 100}"])
def test_new_shares_wait_for_their_shadow(tmp_path, watch, old):
    publish(tmp_path, 1)
    write(tmp_path / "m", old, "model.yaml")
    server = watch(tmp_path)
    publish(tmp_path, 2)
    write(tmp_path / "m/3", "broken")
    write(tmp_path / "m", "traffic: {1: 50, 2: 50}\nshadow: 3", "model.yaml")
    server.scan(3)
    lineup = server.registry.lineup("m")
    assert (answering(server), lineup.traffic) == ({1}, {1: 100})
    assert "version 3 has failed to load. The routing is as it was" in lineup.routing_error
    write(tmp_path / "m/3", "v3")
    server.scan(2)
    assert (answering(server), lineup.routing.shadow, lineup.routing_error) == ({1, 2}, 3, None)


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        ("shadow: 33", ["m/3 failed"]),
        ("traffic: {11: 90, 2: 10}", ["m/3 failed"]),
        ("traffic: {3: 90, 4: 10}", ["m/3 v3"]),
    ],
)
def test_a_start_does_not_guess_which_version_was_meant(tmp_path, watch, text, listed):
    publish(tmp_path, 1, 2, 3)
    write(tmp_path / "m", text, "model.yaml")
    server = watch(tmp_path)
    assert server.scan(3) == listed and len(server.loads) <= 1
    write(tmp_path / "m", "versions: latest", "model.yaml")
    assert server.scan(2) == ["m/3 v3"]


def test_routing_waits_for_the_other_keys_of_its_edit(tmp_path, watch):
    publish(tmp_path, 1, 2)
    write(tmp_path / "m", "traffic: {1: 100}", "model.yaml")
    server = watch(tmp_path)
    write(tmp_path / "m", "traffic: {2: 100}\ncolumns: [broken]", "model.yaml")
    server.scan(3)
    assert answering(server) == {1} and "failed to load" in server.registry.lineup("m").routing_error


def test_a_shadow_never_answers_for_want_of_another(tmp_path, watch):
    publish(tmp_path, 1, 2)
    write(tmp_path / "m", "shadow: 2", "model.yaml")
    server = watch(tmp_path)
    shutil.rmtree(tmp_path / "m/1")
    server.scan(3)
    assert answering(server) == {1}
    with pytest.raises(NotFound, match="only a shadow"):
        answering(watch(tmp_path))


@pytest.mark.parametrize(
    ("text", "traffic"),
    [("", {}), ("versions: all", {}), ("traffic: {1: 50, 2: 50}", {1: 100}), ("traffic: {2: 100}", {1: 100})],
)
def test_a_version_that_fails_a_late_golden_case_gives_way(tmp_path, watch, text, traffic):
    publish(tmp_path, 1, 2)
    write(tmp_path / "m", text, "model.yaml")
    server = watch(tmp_path)
    server.registry.watchers.add(watcher := lambda: answering(server))  # No request is lost on the way.
    write(tmp_path / "m/2/golden", "another answer", "case.npz")
    assert sorted(server.scan(3)) == ["m/1 v1", "m/2 failed"]
    assert (answering(server), server.registry.lineup("m").traffic) == ({1}, traffic)
    write(tmp_path / "m/2/golden", "v2", "case.npz")
    assert "m/2 v2" in server.scan(2) and 2 in answering(server)
    server.registry.watchers.remove(watcher)


def test_with_no_version_before_it_one_that_fails_a_late_case_goes_on(tmp_path, watch):
    publish(tmp_path, 1)
    server = watch(tmp_path)
    write(tmp_path / "m/1/golden", "another answer", "case.npz")
    assert server.scan(3) == ["m/1 v1", "m/1 failed"]


LATE = {"model.yaml": "columns: [a]", "golden/case.npz": "v", "tokenizer.json": "{}", "keys.txt": "a\nb"}


def write_late(folder, name):
    write((folder / name).parent, LATE[name], Path(name).name)


@pytest.mark.parametrize("on_demand", [False, True])
@pytest.mark.parametrize("name", LATE)
def test_a_version_waits_for_a_kind_of_file_that_the_live_one_has(tmp_path, watch, name, on_demand):
    write(tmp_path / "m/1", "v")
    write_late(tmp_path / "m/1", name)
    server = watch(tmp_path, on_demand)
    write(tmp_path / "m/2", "v")
    time.sleep(0.02)  # File times move in ticks.
    (tmp_path / "m/2").chmod(0o755)  # It is no rename, though it too sets the folder's ctime.
    assert server.scan(3)[1] == "m/2 loading" and answering(server) == {1}
    assert name.partition("/")[0].replace("keys", " ") in server.registry.find("m", "2").wait.note
    write_late(tmp_path / "m/2", name)
    server.scan(2)
    assert answering(server) == {2}


def test_a_rename_or_quiet_ends_the_wait_and_a_rollback_has_none(tmp_path, watch, monkeypatch):
    write(tmp_path / "m/1", "v")
    write_late(tmp_path / "m/1", "model.yaml")
    server = watch(tmp_path)
    with publishing(tmp_path / "m/2") as staging:
        write(staging, "v")
        write_late(staging, "golden/case.npz")
    assert server.scan() == ["m/2 v"]
    shutil.rmtree(tmp_path / "m/2")
    assert server.scan(2) == ["m/1 v"]
    monkeypatch.setattr(late_files, "QUIET_SECONDS", 0.2)
    write(tmp_path / "m/3", "v")
    server.scan(2)
    server.run(server.registry.until(lambda: answering(server) == {3}))


def test_a_graph_that_is_overwritten_waits_for_its_weights(tmp_path, watch):
    for name in ("model.pdmodel", "model.pdiparams"):
        write(tmp_path / "m", "old", name)
    server = watch(tmp_path)
    write(tmp_path / "m", "newer", "model.pdmodel")
    assert server.scan(3) == ["m/1 old", "m/1 loading"]
    write(tmp_path / "m", "newer", "model.pdiparams")
    assert server.scan(2) == ["m/1 newer"]
