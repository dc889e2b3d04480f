import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from oarlock.backends.base import LoadSpec, ModelFiles, choose_gpu
from oarlock.backends.model import Model
from oarlock.backends.onnx import backend, load
from oarlock.backends.onnx.external_data import external_data_names
from oarlock.backends.onnx.providers import CPU, CUDA
from oarlock.checks.loading import check_model
from oarlock.errors import LoadError
from oarlock.spec.manifest import Manifest
from support import onnx_models
from support.server import Server

cpu_build = pytest.mark.skipif(
    CUDA in backend.onnxruntime.get_available_providers(), reason="needs the CPU build"
)


def spec_for(file, instance=0, **manifest):
    return LoadSpec(ModelFiles("onnx", file), Manifest(**manifest), file.parent, instance=instance)


def checked(file, **manifest):
    spec = spec_for(file, **manifest)
    return check_model(Model(spec), spec.manifest, file.parent / "golden")


def with_external_data(folder):
    file = onnx_models.save(folder, "g (float[N, 512] x) => (float[N, 512] y) { y = Mul(x, w) }")
    model = onnx.load(file)
    model.graph.initializer.append(numpy_helper.from_array(np.arange(512, dtype=np.float32), "w"))
    onnx.save(model, file, save_as_external_data=True, location="weights.blob")
    return file


def test_one_file_with_external_data_is_served_under_its_stem(tmp_path):
    file = with_external_data(tmp_path).rename(tmp_path / "ramp.onnx")
    assert external_data_names(file) == {"weights.blob"}
    with Server(file) as server:
        reply = server.http.post("/predict", json={"input": [[1] * 512]}).json()
        assert (reply["model"], reply["outputs"]["y"]["data"]) == ("ramp", [list(range(512))])


def test_external_data_that_is_cut_short_does_not_load(tmp_path):
    file = with_external_data(tmp_path)
    os.truncate(tmp_path / "weights.blob", 2000)
    with pytest.raises(LoadError, match="cannot load model"):
        load(spec_for(file))


def test_a_scalar_is_told_from_an_unknown_rank(tmp_path):
    file = onnx_models.save(tmp_path, "g (float a, float[] b) => (float[] y) { y = Add(a, b) }")
    assert [spec.shape for spec in load(spec_for(file)).describe().inputs] == [(), None]


def test_a_custom_operator_is_named(tmp_path):
    file = tmp_path / "model.onnx"
    header = '<ir_version: 8, opset_import: ["": 17, "acme": 1]>'
    onnx.save(
        onnx.parser.parse_model(f"{header} g (float[N] x) => (float[N] y) {{ y = acme.Warp(x) }}"), file
    )
    with pytest.raises(LoadError, match=r"Warp.*custom_ops:.*--allow-code"):
        load(spec_for(file))


def test_an_output_that_is_no_tensor_is_named(tmp_path):
    file = onnx_models.save(tmp_path, "g (float[N] x) => (seq(float[N]) y) { y = SequenceConstruct(x) }")
    with pytest.raises(LoadError, match="Output 'y' has the type seq"):
        load(spec_for(file))


def needing_width_5(folder, shape):
    weights = "w = Constant<value = float[5] {1, 2, 3, 4, 5}>() k = Constant<value = int64[2] {-1, 5}>()"
    return onnx_models.save(
        folder, f"g (float[{shape}] x) => (float[N, 5] y) {{ {weights} r = Reshape(x, k) y = Mul(r, w) }}"
    )


def test_where_no_guess_runs_the_model_is_served_unbatched_with_a_note(tmp_path):
    file = needing_width_5(tmp_path, "N, M")
    report, _ = checked(file)
    assert not report.batching.batches
    assert report.description.notes[0].startswith("Not warmed up")
    report, sample = checked(file, inputs={"x": {"warmup_shape": [1, 5]}})
    assert (report.batching.batches, report.description.notes, sample["x"].shape) == (True, (), (1, 5))


def test_external_data_is_found_in_subgraphs_and_attributes_and_not_in_weights(tmp_path):
    branch = "g () => (float[2] t) { t = Constant<value = float[2] {1, 2}>() }"
    graph = f"g (bool on) => (float[2] y) {{ y = If<then_branch = {branch}, else_branch = {branch}>(on) }}"
    model = onnx.load(file := onnx_models.save(tmp_path, graph))
    inner = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    inner.external_data.add(key="location", value="inner/data")
    decoy = np.frombuffer(b"\x0a\x08location\x12\x05decoy" * 1000, np.uint8)
    model.graph.initializer.append(numpy_helper.from_array(decoy, "w"))
    file.write_bytes(model.SerializeToString())
    assert external_data_names(file) == {"inner/data"}
    os.truncate(file, 300)
    assert external_data_names(file) == set()


def test_metadata_is_part_of_the_description(tmp_path):
    model = onnx.load(file := onnx_models.scale(tmp_path))
    model.metadata_props.add(key="character", value="a\nb\n\u4e00")
    onnx.save(model, file)
    assert load(spec_for(file)).describe().details["metadata"] == {"character": "a\nb\n\u4e00"}


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        pytest.param({"device": "gpu"}, "device: gpu cannot be honoured", marks=cpu_build),
        ({"device": "cpu", "precision": "fp16"}, "precision: fp16 cannot be honoured"),
        ({"device": "cpu", "precision": "int8"}, "needs a quantised file"),
        ({"device": "cpu", "gpu": {"tensorrt": True}}, "gpu.tensorrt cannot be honoured"),
        ({"gpu": {"memory_pool_mb": 500}}, "gpu.memory_pool_mb cannot be honoured"),
        ({"paddle": {"onednn": True}}, "paddle: these settings cannot be honoured"),
        ({"inputs": {"x": {"shape": [-1, 4]}}}, r"inputs.x.shape: \[-1, 4\] must narrow"),
        ({"inputs": {"x": {"warmup_shape": [3]}}}, "inputs.x.warmup_shape"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error(tmp_path, manifest, message):
    with pytest.raises(LoadError, match=message):
        checked(onnx_models.scale(tmp_path), **manifest)


@cpu_build
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_never_silent(tmp_path, monkeypatch):
    """The CPU build, made to list CUDA, behaves as the GPU build does without its libraries."""
    monkeypatch.setattr(backend.onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(backend, "visible_gpus", lambda: 1)
    file = onnx_models.scale(tmp_path)
    with pytest.raises(LoadError, match="could not start CUDAExecutionProvider"):
        load(spec_for(file, device="gpu"))
    fallen_back = load(spec_for(file)).describe()
    assert fallen_back.device == "cpu"
    assert "because the GPU failed" in fallen_back.notes[0]


def test_instances_spread_over_the_gpus_unless_one_is_named(tmp_path):
    def chosen(device):
        return [choose_gpu(spec_for(tmp_path / "m.onnx", at, device=device), 2, "") for at in range(3)]

    assert (chosen("auto"), chosen("gpu"), chosen("gpu:1"), chosen("cpu")) == (
        [0, 1, 0],
        [0, 1, 0],
        [1] * 3,
        [None] * 3,
    )
    with pytest.raises(LoadError, match="only 2 GPU"):
        chosen("gpu:2")
