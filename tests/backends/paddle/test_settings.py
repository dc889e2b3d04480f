"""From model.yaml to Paddle's real Config, and the fallback from oneDNN."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import inference, nn

from backends.paddle.exports import (
    EXAMPLES,
    assert_same,
    export,
    files_in,
    golden_cases,
    plain_paddle,
    spec_for,
)
from oarlock.backends.paddle.config import build_config, choose_options
from oarlock.backends.paddle.model import read_program
from oarlock.errors import InvalidInput, LoadError, ModelError

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]
cpu_build = pytest.mark.skipif(paddle.is_compiled_with_cuda(), reason="needs the CPU build of Paddle")


def options_for(name, **settings):
    spec = spec_for(EXAMPLES / name, EXAMPLES / "unused", **settings)
    return choose_options(spec, read_program(spec.files).graph)


def config_for(name, **settings):
    return config_from(name, options_for(name, **settings))


def config_from(name, options):
    files = files_in(EXAMPLES / name)
    return build_config(options, str(files.graph), str(files.params))


@pytest.fixture
def two_gpus(monkeypatch):
    """A CPU build made to look like a GPU one. Each call still reaches the real Config, which checks it."""
    calls = {}

    def record(owner, name, real=True):
        method = getattr(owner, name)

        def recorded(*args, **kwargs):
            calls[name] = (*(arg for arg in args if not isinstance(arg, inference.Config)), kwargs)
            try:
                return method(*args, **kwargs) if real else None
            except RuntimeError as error:  # Wrong arguments raise TypeError.
                assert "TensorRT" in str(error)

        monkeypatch.setattr(owner, name, recorded)

    for name in ("enable_use_gpu", "enable_tensorrt_engine", "exp_sparse_conv_using_buffer"):
        record(inference.Config, name)
    record(paddle, "set_flags", real=False)
    for name in ("set_cudnn_switch", "set_cublas_switch"):
        monkeypatch.setattr(paddle.base.core, name, lambda on, name=name: calls.update({name: on}), False)
    monkeypatch.setattr(inference.Config, "use_gpu", lambda self: "enable_use_gpu" in calls)
    monkeypatch.setattr(inference, "get_trt_compile_version", lambda: (8, 6, 1))
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 2)
    return calls


@cpu_build
def test_the_cpu_config():
    config = config_for("face-embedding", threads=3)
    assert config.cpu_math_library_num_threads() == 3
    assert config.onednn_enabled() and config.glog_info_disabled() and not config.use_gpu()
    assert not config_for("face-embedding", paddle={"onednn": False}).onednn_enabled()
    assert config_for("lenet-qat", precision="int8").onednn_int8_enabled()
    for name, expected in (("lenet-qat", "true"), ("face-embedding", "false")):
        row = next(row for row in config_for(name).summary().splitlines() if "memory_optim" in row)
        assert expected in row


@cpu_build
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("face-embedding", {"device": "gpu"}, "device: gpu cannot be honoured: .* CPU build"),
        ("face-embedding", {"gpu": {"tensorrt": True}}, "tensorrt: true cannot be honoured: .* on the CPU"),
        ("face-embedding", {"precision": "fp16"}, "precision: fp16 cannot be honoured: .* GPU only"),
        ("face-embedding", {"precision": "int8"}, "precision: int8 cannot be honoured: .* quantisation"),
        ("lenet-qat", {"precision": "int8", "paddle": {"onednn": False}}, "int8 cannot be honoured"),
        ("sparse-conv", {"precision": "bf16"}, "precision: bf16 cannot be honoured: sparse ops"),
        ("sparse-conv", {"paddle": {"onednn": True, "sparse_engine": "paddle"}}, "onednn: true cannot be"),
        ("face-embedding", {"paddle": {"sparse_engine": "oarlock"}}, "has no sparse ops"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(load, name, settings, message):
    with pytest.raises(LoadError, match=message):
        load(EXAMPLES / name, **settings)


@cpu_build
def test_a_gpu_that_paddle_does_not_take_is_an_error():
    with pytest.raises(LoadError, match="did not take the GPU"):
        config_from("lenet-qat", replace(options_for("lenet-qat"), gpu=0, onednn=False))


@cpu_build
@pytest.mark.parametrize(
    ("name", "precision"), [("face-embedding", "bf16"), ("lenet-qat", "bf16"), ("lenet-qat", "int8")]
)
def test_a_lower_precision_is_really_used(load, name, precision):
    if not getattr(paddle.base.core, f"supports_{precision.replace('bf', 'bfloat')}")():
        pytest.skip(f"this CPU has no {precision}")
    backend = load(EXAMPLES / name, precision=precision)
    inputs, (expected,) = next(golden_cases(EXAMPLES / name, backend.describe()))
    (result,) = backend.run(inputs).values()
    assert result.dtype == np.float32
    assert 1e-5 < np.abs(result - expected).max() / np.abs(expected).max() < 0.1


@cpu_build
def test_the_gpu_config(two_gpus):
    config = config_for("face-embedding", instance=3, precision="fp16", gpu={"memory_pool_mb": 512})
    assert two_gpus.pop("enable_use_gpu") == (512, 1, inference.PrecisionType.Half, {})
    assert two_gpus.pop("set_flags") == ({"FLAGS_auto_growth_chunk_size_in_mb": 512}, {})
    assert paddle.get_flags("FLAGS_allocator_strategy") == {"FLAGS_allocator_strategy": "auto_growth"}
    assert two_gpus == {"set_cudnn_switch": False, "set_cublas_switch": False}
    assert not config.onednn_enabled()

    config_for("sparse-conv", device="gpu:0", instance=1, deterministic=True)
    assert two_gpus["enable_use_gpu"] == (100, 0, inference.PrecisionType.Float32, {})
    assert two_gpus["exp_sparse_conv_using_buffer"] == ({"kernels": [[3, 3]], "strides": [[2, 2]]},)
    assert two_gpus["set_flags"][0]["FLAGS_cudnn_deterministic"]


@cpu_build
def test_the_tensorrt_config(two_gpus):
    config = config_for("lenet-qat", precision="int8", gpu={"tensorrt": True})
    assert two_gpus["enable_use_gpu"][2] == inference.PrecisionType.Float32
    (arguments,) = two_gpus["enable_tensorrt_engine"]
    assert (arguments["precision_mode"], arguments["use_calib_mode"]) == (inference.PrecisionType.Int8, False)
    assert arguments["use_static"] and not config.trt_allow_build_at_runtime()


@cpu_build
def test_tensorrt_gets_every_tensors_range_at_load_and_from_the_cache_later(two_gpus, load, monkeypatch):
    """The ranges are really recorded, on the CPU. Only the predictor with TensorRT is not made."""
    create, recorded, seen = inference.create_predictor, [], []

    def on_the_cpu(config):
        if config.tuned_tensorrt_dynamic_shape():
            assert not config.trt_allow_build_at_runtime()
            seen.append(Path(config.shape_range_info_path()).read_text())
            return create(inference.Config(str(files.graph), str(files.params)))
        recorded.append(config.shape_range_info_collected())
        return create(config)

    files = files_in(EXAMPLES / "lenet-qat")
    monkeypatch.setattr(inference, "create_predictor", on_the_cpu)
    monkeypatch.setattr(paddle.device.cuda, "get_device_name", lambda gpu: "a GPU")
    monkeypatch.setattr(inference.Config, "enable_tensorrt_engine", lambda *args, **kwargs: None)
    for expected in ("built", "hit"):
        backend = load(EXAMPLES / "lenet-qat", gpu={"tensorrt": True}, batching={"max_size": 5})
        assert backend.describe().details["optim_cache"] == expected
    assert recorded == [True] and seen[0] == seen[1]
    assert seen[0].count("max_shape: 5\n") > 10 and "min_shape: 1\n" in seen[0]
    (spec,) = backend.describe().inputs
    with pytest.raises(InvalidInput, match=r"\[6, 1, 28, 28\] is outside what TensorRT was built for"):
        backend.run({spec.name: np.zeros((6, 1, 28, 28), np.float32)})


@cpu_build
@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("lenet-qat", {"device": "gpu:2"}, "only 2 GPU"),
        ("lenet-qat", {"paddle": {"onednn": True}}, "on a GPU"),
        ("lenet-qat", {"precision": "int8"}, "needs gpu.tensorrt"),
        ("lenet-qat", {"gpu": {"tensorrt": True}, "deterministic": True}, "not deterministic"),
        ("face-embedding", {"gpu": {"tensorrt": True}}, "legacy programs only"),
        ("sparse-conv", {"paddle": {"sparse_engine": "oarlock"}}, "CPU only"),
    ],
)
def test_a_setting_that_a_gpu_cannot_honour_is_refused(two_gpus, load, name, settings, message):
    with pytest.raises(LoadError, match=message):
        load(EXAMPLES / name, **settings)


@pytest.fixture
def upsampling(tmp_path):
    """As Paddle 3.3 exports it, whichever release runs the test, with an input and its answer."""
    conv = nn.Conv2D(2, 2, 3)
    export(tmp_path, lambda x: nn.functional.interpolate(conv(x), scale_factor=2), [conv], x=[-1, 2, -1, -1])
    x = np.random.default_rng(0).normal(size=(1, 2, 6, 6)).astype(np.float32)
    expected = plain_paddle(tmp_path)(x=x)
    document = json.loads((tmp_path / "model.json").read_text())
    (op,) = (op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if "interp" in op["#"])
    for item in next(entry["AT"]["D"] for entry in op["A"] if entry["N"] == "scale"):
        item["#"] = "0.a_f64"
    document["base_code"]["version"] = 4
    (tmp_path / "model.json").write_text(json.dumps(document))
    return tmp_path, x, expected


@cpu_build
def test_a_model_that_onednn_fails_on_is_served_without_it(load, upsampling):
    folder, x, expected = upsampling
    backend = load(folder)
    with pytest.raises(ModelError):  # A guess at a shape that fails either way decides nothing.
        backend.run({"x": x[:, :1]})
    assert backend.describe().notes == ()
    assert_same(backend.run({"x": x}), expected)
    description, is_affected = backend.describe(), paddle.__version__.startswith("3.3.")
    assert description.details["onednn"] != is_affected
    assert any("oneDNN is off" in note for note in description.notes) == is_affected
    if is_affected:
        insisting = load(folder, paddle={"onednn": True})
        for call in (lambda: insisting.run({"x": x}), insisting.describe):
            with pytest.raises(LoadError, match=r"paddle\.onednn: true cannot be honoured"):
                call()


@cpu_build
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_model_that_onednn_gets_wrong_in_silence_is_served_without_it(tmp_path, load, layout):
    """Channels first, it is wrong after a run without oneDNN, and channels last from the start."""

    def forward(x):
        if layout == "NCHW":
            return nn.functional.max_pool2d(x, 3, 1, 1)
        return nn.functional.avg_pool2d(nn.functional.softmax(x, 3), 3, 1, 1, data_format=layout)

    export(tmp_path, forward, x=[-1, 4, 4, 4])
    batches = np.random.default_rng(0).normal(size=(3, 2, 4, 4, 4)).astype(np.float32)
    reference, backend = plain_paddle(tmp_path), load(tmp_path)
    for x in batches:
        assert_same(backend.run({"x": x}), reference(x=x))
    assert "oneDNN is off" in backend.describe().notes[0]
    with pytest.raises(LoadError, match="its answer differs"):
        load(tmp_path, paddle={"onednn": True}).run({"x": x})
