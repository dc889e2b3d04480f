"""Triton's config.pbtxt."""

import pytest

from oarlock.repository.scan import Scanner
from repository.folders import touch
from support import onnx_models
from support.server import Server

CONFIG = """
name: "m"  # As in Triton's own examples [sic]
platform: "onnxruntime_onnx"
max_batch_size: 8
input [ { name: "x" data_type: TYPE_FP32 dims: [ 3 ] } ]
output [ { name: "y", data_type: TYPE_FP32, dims: [3], label_filename: "names [1].txt" } ]
version_policy: { specific: { versions: [1] } }
dynamic_batching {
  preferred_batch_size: [ 4, 8 ]
  max_queue_delay_microseconds: 1500
  default_queue_policy { max_queue_size: 32 }
}
instance_group [ { count: 1 kind: KIND_CPU }, { kind: KIND_CPU } ]
default_model_filename: "b.onnx"
model_warmup  # Triton's own
[ { name: "w" inputs { key: "x" value: { dims: 3 zero_data: true } } } ]
parameters { key: "a" value: { string_value: "}" } }
"""


def read(folder, config, *files):
    touch(folder / "m", *(files or ("1/model.onnx", "2/model.onnx", "3/model.onnx")))
    (folder / "m/config.pbtxt").write_bytes(config if isinstance(config, bytes) else config.encode())
    return Scanner(folder).scan()["m"]


@pytest.mark.parametrize("text", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")])
def test_settings_are_taken_and_the_rest_is_noted(tmp_path, text):
    touch(tmp_path, "m/names [1].txt")
    (tmp_path / "m/names [1].txt").write_bytes(b"cat\r\n\r\ndog\r\n")
    found = read(tmp_path, text, "1/a.onnx", "1/b.onnx", "2/b.onnx")
    source = found.sources[1]
    manifest, batching = source.manifest, source.manifest.batching
    assert (found.manifest.versions, source.files.graph.name) == ((1,), "b.onnx")
    assert (manifest.instances, manifest.device, manifest.labels) == (2, "cpu", ("cat", "1", "dog"))
    assert (batching.max_size, batching.max_wait_ms, batching.max_queue) == (8, 1.5, 32)
    assert source.notes == (
        "config.pbtxt: not honoured: dynamic_batching.preferred_batch_size, model_warmup, parameters.",
    )


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("all {}", "all"),
        ("latest { num_versions: 1 }", "latest"),
        ("latest { num_versions: 2 }", (2, 3)),
        ("specific { versions: 1 versions: 3 versions: 7 }", (1, 3, 7)),
    ],
)
def test_version_policies(tmp_path, policy, versions):
    assert read(tmp_path, f"version_policy {{ {policy} }}").manifest.versions == versions


@pytest.mark.parametrize(("config", "enabled"), [("max_batch_size: 0", False), ("", "auto")])
def test_only_a_stated_batch_size_of_0_stops_batching(tmp_path, config, enabled):
    assert read(tmp_path, config).manifest.batching.enabled == enabled


@pytest.mark.parametrize(
    ("config", "note"),
    [
        ("sequence_batching { oldest { max_candidate_sequences: 4 } }", "not honoured: sequence_batching."),
        ("input { reshape { shape: [] } }", "not honoured: input.reshape"),
        ("name: 'other'", "a model has its folder's name"),
        ("backend: 'tensorrt'", "backend: 'tensorrt' is not honoured"),
        ("instance_group { kind: KIND_GPU gpus: [7] }", "KIND_GPU is taken as `device: auto`"),
        ("instance_group { count: 100000 }", "100000 instances are cut"),
        ("dynamic_batching { max_queue_delay_microseconds: 999999999999 }", "cut to 10 s"),
        ("default_model_filename: '../1/model.onnx'", "there is no model file"),
        ("output { label_filename: 'gone.txt' }", "'gone.txt' cannot be read"),
        ("output { label_filename: '../x' }", "outside the model's folder"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_honoured_is_a_note_and_no_error(tmp_path, config, note):
    found = read(tmp_path, config)
    source = found.sources[3]
    assert (found.manifest.versions, source.error, source.manifest.device) == ("latest", None, "auto")
    assert note in " ".join(source.notes)


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ("max_batch_size: {", "cannot be read: 1:17"),
        (b"\xff\xfe", "not UTF-8"),
        ("a {" * 5000, "cannot be read"),
        ("version_polcy { all {} }", "no field 'version_polcy'; did you mean 'version_policy'?"),
        ("version_policy { specific { version: 1 } }", "no field 'version_policy.specific.version'"),
        ("version_policy { specific { versions: [-1] } }", "cannot be read"),
        ("version_policy { specific { versions: [9] } }", "version_policy: there is no folder 9/"),
        ("default_model_filename: 'c.onnx'", "there is no model file 'c.onnx'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_triton_would_refuse_is_not_served_on_a_guess(tmp_path, config, error):
    found = read(tmp_path, config, "1/model.onnx", "1/b.onnx")
    assert error in found.sources[max(found.sources)].error


def test_a_folder_that_starts_with_0_is_no_version(tmp_path):
    found = read(tmp_path, "", "1/model.onnx", "02/model.onnx")
    assert list(found.sources) == [1] and "02/ is no version" in found.sources[1].notes[0]


def test_model_yaml_replaces_it(tmp_path):
    found = read(tmp_path, CONFIG, "1/a.onnx", "2/a.onnx", "model.yaml")
    assert (found.manifest.versions, found.sources[2].notes, found.manifest.instances) == ("latest", (), 1)


def test_a_model_of_another_back_end_says_so(tmp_path):
    assert (
        "backend: 'python' is not honoured"
        in read(tmp_path, "backend: 'python'", "1/model.py").sources[1].error
    )


def test_a_triton_repository_is_served_by_its_policy(tmp_path):
    for version in (1, 2):
        onnx_models.scale(tmp_path / f"m/{version}/model.onnx/model.onnx", factor=version + 1)
    (tmp_path / "m/names [1].txt").write_text("fewer\nthan three\n")
    (tmp_path / "m/config.pbtxt").write_text(CONFIG)
    with Server(tmp_path) as server:
        assert server.predict("m", {"x": [[1, 2, 3]]})["y"].tolist() == [[2, 4, 6]]
        assert server.model("m")["batching"]["max_size"] == 8
        notes = " ".join(server.model("m")["notes"])
        assert "label_filename: there are 2, but y has 3" in notes and "model_warmup" in notes
