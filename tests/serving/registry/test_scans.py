"""What each scan makes the registry load and drop."""

import asyncio
import shutil

import pytest

from oarlock.errors import LoadError, NotFound, Unavailable
from oarlock.repository.private_copies import PrivateCopies
from oarlock.repository.scan import Scanner
from serving.registry.stepped import Stepped, write
from support.rig import point, publishing


def test_before_the_first_scan_a_model_is_unavailable_not_unknown(tmp_path):
    with pytest.raises(Unavailable):
        Stepped(tmp_path, None).registry.find("m")


def test_files_load_only_once_two_scans_agree(tmp_path, watch):
    write(tmp_path / "m/1", "one")
    server = watch(tmp_path)
    for grown in ("t", "tw", "two"):
        write(tmp_path / "m/2", grown)
        assert server.scan() == ["m/1 one"]
    assert server.scan() == ["m/2 two"]
    server.scan(3)
    assert server.loads == ["one", "two"]


@pytest.mark.parametrize(("folder", "listed"), [("m/2", ["m/2 two"]), ("n", ["m/1 one", "n/1 two"])])
def test_a_renamed_dot_folder_loads_at_once(tmp_path, watch, folder, listed):
    write(tmp_path / "m/1", "one")
    server = watch(tmp_path)
    with publishing(tmp_path / folder) as staging:
        write(staging, "two")
        assert server.scan(2) == ["m/1 one"]
    assert server.scan() == listed


def test_a_failed_version_is_tried_again_only_when_its_files_change(tmp_path, watch):
    write(tmp_path / "m/1", "one")
    write(tmp_path / "m/2", "broken")
    server = watch(tmp_path)
    write(tmp_path / "m/2", "ignored", "notes.txt")
    assert server.scan(3) == ["m/1 one", "m/2 failed"]
    write(tmp_path / "m/2", "two")
    assert server.scan(2) == ["m/2 two"]
    assert server.loads == ["broken", "one", "two"]


def test_a_model_that_is_missing_from_one_scan_stays_and_from_two_goes(tmp_path, watch):
    write(tmp_path / "m", "one")
    write(tmp_path / "n", "other")
    server = watch(tmp_path)
    (tmp_path / "m").rename(tmp_path / ".m")
    assert server.scan() == ["m/1 one", "n/1 other"]
    (tmp_path / ".m").rename(tmp_path / "m")
    assert server.scan(2) == ["m/1 one", "n/1 other"]
    shutil.rmtree(tmp_path / "m")
    assert server.scan(2) == ["n/1 other"]
    assert server.loads == ["one", "other"]


@pytest.mark.parametrize(
    ("path", "removed"),
    [
        ("models", "models"),
        ("models", "models/m"),
        ("models", "models/m/2"),
        ("models/m", "models/m"),
        ("models/m", "models/m/2"),
        ("models/m/2/m.onnx", "models"),
    ],
)
def test_an_emptied_or_missing_path_unloads_nothing(tmp_path, watch, path, removed):
    write(tmp_path / "models/m/2", "two", "m.onnx")
    server = watch(tmp_path / path)
    before = server.scan()
    (tmp_path / removed).rename(tmp_path / "away")
    server.scan(3)
    assert server.registry.find("m").servable.word == "two"
    (tmp_path / "away").rename(tmp_path / removed)
    assert server.scan(3) == before
    assert server.loads == ["two"]


def test_an_unreadable_model_yaml_unloads_nothing_and_spares_other_models(tmp_path, watch):
    write(tmp_path / "m/1", "one")
    write(tmp_path / "m/2", "two")
    write(tmp_path / "m", "versions: all", "model.yaml")
    server = watch(tmp_path)
    write(tmp_path / "m", "versons: all", "model.yaml")
    write(tmp_path / "n", "other")
    assert server.scan(3) == ["m/1 one", "m/2 two", "n/1 other"]
    assert "'versons'" in server.registry.lineup("m").routing_error
    with pytest.raises(LoadError, match="'versons'"):
        server.run(server.registry.load("m"))
    write(tmp_path / "m", "versions: [1]", "model.yaml")
    assert server.scan(2) == ["m/1 one", "n/1 other"]
    assert sorted(server.loads) == ["one", "other", "two"]


def test_a_swapped_path_is_followed(tmp_path, watch):
    write(tmp_path / "a/m", "one")
    write(tmp_path / "b/m", "two")
    point(tmp_path / "current", "a")
    server = watch(tmp_path / "current")
    point(tmp_path / "current", "b")
    assert server.scan(2) == ["m/1 two"]


def test_load_and_unload_touch_only_their_own_model(tmp_path, watch):
    write(tmp_path / "m", "one")
    write(tmp_path / "n", "broken")
    server = watch(tmp_path)
    write(tmp_path / "n", "half")
    for _ in range(2):
        server.run(server.registry.load("m"))
    assert server.loads == ["one", "broken", "one", "one"]

    for name in "mn":
        server.run(server.registry.unload(name))
    write(tmp_path / "m", "changed")
    assert set(server.scan(3)) == {"m/1 stopped", "n/1 stopped"}
    server.run(server.registry.load("m"))
    assert server.scan() == ["m/1 changed", "n/1 stopped"]

    shutil.rmtree(tmp_path / "m")
    with pytest.raises(NotFound):
        server.run(server.registry.load("m"))


def test_files_that_change_after_the_scan_are_not_copied(tmp_path):
    write(tmp_path / "m", "one")
    source = Scanner(tmp_path / "m").scan()["m"].sources[1]
    write(tmp_path / "m", "other")
    copies = PrivateCopies(tmp_path / "cache")

    async def load():
        async with copies.of(source):
            pass

    with pytest.raises(LoadError, match="changed while it was being read"):
        asyncio.run(load())
    assert not list(tmp_path.glob("cache/**/model.onnx"))
    copies.close()
