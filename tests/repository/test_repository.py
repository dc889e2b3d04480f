import shutil

import numpy as np
import pytest

from oarlock.repository.scan import Scanner
from repository.folders import scanned, touch
from support import onnx_models
from support.rig import publishing
from support.server import MODELS, Server


@pytest.mark.parametrize(
    ("files", "backend"),
    [
        (["net.onnx", "config.json", "README.md", ".old/x.onnx"], "onnx"),
        (
            ["inference.json", "inference.pdiparams", "inference.yml", "inference.pdiparams.info"],
            "paddle-json",
        ),
        (["a.b.pdmodel", "a.b.pdiparams"], "paddle-legacy"),
        (["__model__", "__params__"], "paddle-legacy"),
        (["__model__", "conv.w_0", "conv.b_0"], "paddle-legacy"),
    ],
)
def test_files_load_under_any_stem(tmp_path, files, backend):
    touch(tmp_path / "m", *files)
    source = scanned(tmp_path)["m"][1]
    assert (source.error, source.files.format, source.files.graph.name) == (None, backend, files[0])


def test_path_is_a_repository_a_model_folder_or_a_file(tmp_path):
    touch(tmp_path, "a/net.onnx", "b/1/net.onnx", "b/10/net.onnx", "b/notes/x.txt", ".hidden/net.onnx")
    assert {name: sorted(versions) for name, versions in scanned(tmp_path).items()} == {
        "a": [1],
        "b": [1, 10],
    }
    assert list(scanned(tmp_path / "a")) == ["a"]
    assert sorted(scanned(tmp_path / "b")["b"]) == [1, 10]
    assert list(scanned(tmp_path / "a" / "net.onnx")) == ["net"]


def test_a_version_in_a_misnamed_folder_is_ignored_with_one_warning(tmp_path, caplog):
    touch(tmp_path, "m/net.onnx", "m/v2/net.onnx", "m/notes/x.txt", "m/.3/net.onnx")
    scanner = Scanner(tmp_path)
    for _ in range(2):
        assert list(scanner.scan()["m"].sources) == [1]
    assert [message.partition(":")[0] for message in caplog.messages] == ["Ignoring the model in m/v2/"]


def test_golden_cases_tell_a_model_with_a_spare_copy_from_a_repository_with_a_stray_file(tmp_path):
    touch(tmp_path / "m", "net.onnx", "old/net.onnx")
    assert list(scanned(tmp_path / "m")) == ["old"]
    touch(tmp_path / "m", "golden/case.npz")
    assert list(scanned(tmp_path / "m")) == ["m"]
    touch(tmp_path / "m", "golden/net.onnx")
    assert list(scanned(tmp_path / "m")) == ["golden", "old"]


def test_a_versions_yaml_replaces_the_models_except_for_versions(tmp_path):
    touch(tmp_path, "m/1/a.onnx", "m/2/a.onnx")
    (tmp_path / "m/model.yaml").write_text("versions: all\ninstances: 3\n")
    (tmp_path / "m/2/model.yaml").write_text("threads: 2\n")
    found = Scanner(tmp_path).scan()["m"]
    assert found.manifest.versions == "all"
    assert [(s.manifest.instances, s.manifest.threads) for s in found.sources.values()] == [
        (3, "auto"),
        (1, 2),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "several models (a.onnx, b.onnx); pick one with `file:`"),
        ("file: c.onnx", "model.yaml: file: there is no model file 'c.onnx'; did you mean"),
        ("file: ../m/a.onnx", "must be inside"),
        ("instance: 2", "model.yaml: unknown key 'instance'; did you mean 'instances'?"),
        ("batching: {max_sise: 2}", "model.yaml: batching: unknown key 'max_sise'; did you mean 'max_size'?"),
        ("max_size: 2", "it belongs under 'batching'"),
        ("device: cuda", "model.yaml: device: expected auto, cpu, gpu or gpu:N, not 'cuda'."),
        ("instances: 0", "model.yaml: instances: expected greater than or equal to 1, not 0."),
        ("instances: yes", "'instances' cannot be true"),
        ("threads: 1\nthreads: 2", "model.yaml, line 2, is not valid YAML: 'threads' is set twice."),
        ("a: [", "model.yaml, line 1, is not valid YAML"),
        ("batching:\n\tmax_size: 2", "Use spaces, not tabs."),
        ("# Pasted\nthreads:\N{NO-BREAK SPACE}1\ninstances: 2", "Line 2 has a no-break space"),
        ("- 1", "expected a mapping"),
    ],
)
def test_an_error_names_file_key_and_fix(tmp_path, text, message):
    touch(tmp_path, "m/a.onnx", "m/b.onnx")
    (tmp_path / "m/model.yaml").write_text(text, "utf-8")
    assert message in scanned(tmp_path)["m"][1].error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["model.yaml", "model.yml"])
def test_yaml_as_people_save_it(tmp_path, name, encoding):
    touch(tmp_path, "m/a.onnx", "m/b.onnx")
    (tmp_path / "m" / name).write_bytes("# é\r\nfile: b.onnx\r\n".encode(encoding))
    assert scanned(tmp_path)["m"][1].files.graph.name == "b.onnx"


def test_versions_are_served_as_asked_and_a_broken_model_stops_no_other(tmp_path):
    for version in (1, 2, 3):
        onnx_models.scale(tmp_path / "picked" / str(version), factor=version)
    (tmp_path / "picked/model.yaml").write_text("versions: [1, 2]")
    onnx_models.scale(tmp_path / "latest/9", factor=9)
    touch(tmp_path, "latest/10/model.onnx", "broken/model.onnx")
    shutil.copytree(tmp_path / "latest/9", tmp_path / "misnamed")
    (tmp_path / "misnamed/model.yaml").write_text("inputs: {xx: {rename: a}}")
    before = sorted(tmp_path.rglob("*"))

    with Server(tmp_path) as server:
        assert [(m["name"], m["version"], m["state"]) for m in server.models()] == [
            ("broken", "1", "failed"),
            ("latest", "9", "ready"),
            ("latest", "10", "failed"),
            ("misnamed", "1", "failed"),
            ("picked", "1", "ready"),
            ("picked", "2", "ready"),
        ]
        asked = [("picked", {}), ("picked", {"version": 1}), ("latest", {})]
        assert [server.predict(name, {"x": [[1, 1, 1]]}, **rest)["y"][0, 0] for name, rest in asked] == [
            2,
            1,
            9,
        ]
        assert server.model("broken")["error"].startswith("ONNX Runtime cannot load model.onnx: ")
        assert "inputs: the model file has no 'xx'; did you mean 'x'?" in server.model("misnamed")["error"]
        refused = server.post("broken", {"x": 1})
        assert (refused.status_code, refused.json()["code"]) == (503, "unavailable")
        assert "retry-after" in refused.headers
        listing = server.http.get("/models").text
        assert str(tmp_path) not in listing and str(server.cache) not in listing
    assert sorted(tmp_path.rglob("*")) == before


def test_the_shipped_models_are_all_ready_and_small(examples):
    assert {m["name"]: m["state"] for m in examples.models()} == {
        path.name: "ready" for path in MODELS.iterdir()
    }
    assert all(any((path / "golden").iterdir()) for path in MODELS.iterdir())
    assert sum(path.stat().st_size for path in MODELS.rglob("*") if path.is_file()) < 5_000_000


def test_a_version_that_drops_its_golden_cases_is_logged(tmp_path):
    onnx_models.scale(tmp_path / "m")
    (tmp_path / "m/golden").mkdir()
    np.savez(tmp_path / "m/golden/known.npz", x=[[1, 2, 3]], y=[[2, 4, 6]])
    with Server(tmp_path, "--poll-seconds", 0.05) as server:
        assert "no golden cases" not in server.log
        with publishing(tmp_path / "m/2") as staging:
            onnx_models.scale(staging, factor=3)
        server.wait_for_log("m version 2 went live with no golden cases")
