"""Which files make up a version."""

import pytest

from oarlock.repository.scan import Scanner
from repository.folders import scanned, touch
from support import onnx_models
from support.server import Server

EXPORTED = ["1_Pooling/config.json", "config.json", "modules.json", "tokenizer.json"]
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 4096\n"


def members(source):
    assert source.error is None
    return sorted(member.name for member in source.members)


@pytest.mark.parametrize(
    ("path", "name"),
    [("", "bert"), ("bert", "bert"), ("bert/onnx", "onnx"), ("bert/onnx/model.onnx", "model")],
)
def test_a_hub_clone_brings_its_json_files_however_it_is_named(tmp_path, caplog, path, name):
    touch(tmp_path / "bert", *EXPORTED, "onnx/model.onnx", "onnx/model_O3.onnx", "model.safetensors")
    touch(tmp_path / "bert", "openvino/model.xml", "README.md")
    ((found, versions),) = scanned(tmp_path / path).items()
    assert (found, members(versions[1])) == (name, sorted([*EXPORTED, "model.onnx"]))
    assert not caplog.messages


def test_a_folder_named_onnx_among_other_models_is_still_a_model(tmp_path):
    touch(tmp_path, "config.json", "onnx/a.onnx", "other/b.onnx")
    assert list(scanned(tmp_path)) == ["onnx", "other"]


@pytest.mark.parametrize("file", ["onnx/model_O3.onnx", "model_O3.onnx"])
def test_model_yaml_picks_a_variant(tmp_path, file):
    touch(tmp_path / "m", "config.json", "onnx/model.onnx", "onnx/model_O3.onnx")
    (tmp_path / "m/model.yaml").write_text(f"file: {file}")
    assert members(scanned(tmp_path)["m"][1]) == ["config.json", file]


def test_dictionaries_belong_to_a_version_and_logs_do_not(tmp_path):
    touch(tmp_path / "m", "rec.onnx", "inference.yml", "ppocr_keys_v1.txt")
    (tmp_path / "m/latin.txt").write_text("a\nb\n\u3000\n", "utf-8")
    (tmp_path / "m/out.txt").write_text("Started.\nListening.\n")
    expected = ["inference.yml", "latin.txt", "ppocr_keys_v1.txt", "rec.onnx"]
    assert members(scanned(tmp_path)["m"][1]) == expected


def test_named_files_come_from_the_version_and_else_from_beside_model_yaml(tmp_path):
    touch(
        tmp_path / "m", "1/a.onnx", "2/a.onnx", "2/names", "names", "hooks.py", "util.py", "t/t.json", "o.so"
    )
    (tmp_path / "m/model.yaml").write_text(
        "{labels: ./names, hooks: hooks.py, text: {tokenizer: t/t.json}, custom_ops: [o.so]}"
    )
    versions = scanned(tmp_path)["m"]
    assert members(versions[1]) == ["a.onnx", "hooks.py", "names", "o.so", "t/t.json", "util.py"]
    labels = [member.path for v in (1, 2) for member in versions[v].members if member.name == "names"]
    assert labels == [tmp_path / "m/names", tmp_path / "m/2/names"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels: gone.txt", "model.yaml: labels: there is no file 'gone.txt'"),
        ("hooks: ../hooks.py", "model.yaml: hooks: '../hooks.py' must be inside"),
        ("custom_ops: [/ops.so]", "model.yaml: custom_ops: '/ops.so' must be inside"),
    ],
)
def test_a_named_file_that_is_missing_or_outside_is_an_error(tmp_path, text, message):
    touch(tmp_path, "m/a.onnx", "hooks.py")
    (tmp_path / "m/model.yaml").write_text(text)
    assert message in scanned(tmp_path)["m"][1].error


def test_a_change_to_an_exporters_file_is_a_change_to_the_version(tmp_path):
    touch(tmp_path / "m", "onnx/model.onnx", *EXPORTED)
    scanner = Scanner(tmp_path)
    before = scanner.scan()["m"].fingerprints
    (tmp_path / "m/1_Pooling/config.json").write_text("{}")
    assert scanner.scan()["m"].fingerprints != before


@pytest.mark.parametrize("pointer", ["model.json", "model.pdiparams"])
def test_a_git_lfs_pointer_is_named(tmp_path, pointer):
    touch(tmp_path / "m", "model.json", "model.pdiparams")
    (tmp_path / "m" / pointer).write_text(POINTER)
    assert scanned(tmp_path)["m"][1].error.startswith(f"{pointer} is a Git LFS pointer")


@pytest.mark.parametrize("path", ["", "m", "m/model.tar.gz"])
def test_an_archive_is_named(tmp_path, path):
    touch(tmp_path, "m/model.tar.gz")
    (versions,) = scanned(tmp_path / path).values()
    assert versions[1].error.startswith("model.tar.gz is an archive; unpack it")


def test_an_archive_may_unpack_into_a_repository(tmp_path):
    touch(tmp_path, "model.tar.gz")
    scanner = Scanner(tmp_path)
    scanner.scan()
    touch(tmp_path, "a/a.onnx", "b/b.onnx")
    assert list(scanner.scan()) == ["a", "b"] and not scanner.names_one_model


def test_a_clone_answers_to_its_own_name_and_to_onnx(tmp_path):
    onnx_models.scale(tmp_path / "bert/onnx")
    (tmp_path / "bert/config.json").write_text("{}")
    with Server(tmp_path / "bert") as server:
        assert [model["name"] for model in server.models()] == ["bert"]
        for name in ("bert", "onnx"):
            assert server.predict(name, {"x": [[1, 2, 3]]})["y"].tolist() == [[2, 4, 6]]
