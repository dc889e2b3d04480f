"""Large repositories: what a scan leaves unread, and how soon it sees a change."""

import shutil

import pytest

from oarlock.errors import LoadError
from oarlock.repository import watching
from oarlock.repository.model_reader import ModelReader
from oarlock.repository.scan import Scanner
from repository.folders import scanned, touch

MODELS = 40


@pytest.fixture
def scanner(tmp_path, monkeypatch):
    """Settled, on a repository too large to be read in one scan."""
    monkeypatch.setattr(watching, "_TICK_NS", 0)
    for number in range(MODELS):
        touch(tmp_path / f"m{number:02}", "1/model.onnx", "1/golden/a.npz", "model.yaml")
    (tmp_path / "m38/model.yaml").write_text("broken: true")
    scanner = Scanner(tmp_path)
    scanner.scan()
    return scanner


def test_unchanged_models_are_the_same_objects_and_few_are_read(scanner, monkeypatch):
    before, reads, read = scanner.scan(), [], ModelReader.read_folder
    monkeypatch.setattr(ModelReader, "read_folder", lambda self: reads.append(self) or read(self))
    after = scanner.scan()
    assert len(reads) == watching._READS_PER_SCAN
    assert all(
        after[name] is found is scanner.scan(fresh=True)[name] for name, found in list(before.items())[:2]
    )
    assert all(after[name] is found for name, found in before.items())


@pytest.mark.parametrize(
    "file", ["m39/1/model.onnx", "m39/2/a.onnx", "m39/1/golden/b.npz", "m39/model.yaml", "m38/model.yaml"]
)
def test_a_change_shows_at_the_next_scan(scanner, tmp_path, file):
    name = file[:3]
    before = scanner.scan()[name]
    touch(tmp_path, file)
    (tmp_path / file).write_text("threads: 2")
    assert scanner.scan()[name].fingerprints != before.fingerprints


def test_models_take_turns_and_a_changing_one_is_read_each_time(scanner, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_STAMPS_PER_SCAN", 60)  # Ten of these models.
    graph = tmp_path / "m39/1/model.onnx"

    def size():
        return scanner.scan()["m39"].sources[1].members[-1].stamp[0]

    graph.write_text("a")
    assert [size() for _ in range(4)] == [0, 0, 0, 1]
    graph.write_text("ab")
    assert size() == 2


def test_a_content_key_follows_bytes_and_settings_and_not_place_or_routing(tmp_path):
    touch(tmp_path / "a", "model.onnx", "config.json")
    changes = {"copy": {}, "routed": {"model.yaml": "versions: all"}, "set": {"model.yaml": "threads: 2"}}
    for name, files in (changes | {"edited": {"config.json": "{}"}}).items():
        shutil.copytree(tmp_path / "a", tmp_path / name)
        for file, text in files.items():
            (tmp_path / name / file).write_text(text)
    keys = {name: versions[1].content_key() for name, versions in scanned(tmp_path).items()}
    assert keys["a"] == keys["copy"] == keys["routed"] and len(set(keys.values())) == 3

    touch(tmp_path, "late/model.onnx")
    source = scanned(tmp_path)["late"][1]
    (tmp_path / "late/model.onnx").write_text("other")
    with pytest.raises(LoadError, match="changed while"):
        source.content_key()
