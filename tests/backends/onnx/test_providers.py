"""The options that ONNX Runtime's GPU providers get."""

from pathlib import Path

import pytest

from oarlock.backends.base import LoadSpec, ModelFiles
from oarlock.backends.onnx.providers import CPU, CUDA, TENSORRT, providers_for
from oarlock.errors import LoadError
from oarlock.spec.manifest import Manifest
from support import onnx_models

TWO_INPUTS = "g (float[N, 3, H, W] x, float[N, 2] k, float[1] c) => (float[N, 3, H, W] y) { y = Mul(x, c) }"
USUAL = {"x": {"warmup_shape": [2, 3, 64, 64]}}


def providers(file, **manifest):
    return providers_for(LoadSpec(ModelFiles("onnx", file), Manifest(**manifest), file.parent), 1)


def test_determinism_keeps_the_quick_search_and_tf32_is_off(tmp_path):
    cuda = {"device_id": 1, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    assert providers(tmp_path / "model.onnx", deterministic=True) == [(CUDA, cuda), (CPU, {})]


def test_tensorrt_gets_a_profile_for_each_dynamic_input(tmp_path):
    gpu = {"tensorrt": True, "shape_ranges": {"x": [[1, 3, 32, 32], [4, 3, 960, 960]]}}
    file = onnx_models.save(tmp_path, TWO_INPUTS)
    name, options = providers(file, gpu=gpu, inputs=USUAL, batching={"max_size": 4}, precision="fp16")[0]
    assert Path(options.pop("trt_engine_cache_path")).parent == tmp_path / "onnx-optim"
    assert name == TENSORRT and options == {
        "device_id": 1,
        "trt_fp16_enable": True,
        "trt_engine_cache_enable": True,
        "trt_profile_min_shapes": "x:1x3x32x32,k:1x2",
        "trt_profile_opt_shapes": "x:2x3x64x64,k:1x2",
        "trt_profile_max_shapes": "x:4x3x960x960,k:4x2",
    }


def test_other_weights_or_shapes_get_other_engines(tmp_path):
    def folder(factor, **manifest):
        file = onnx_models.scale(tmp_path, factor=factor)
        return providers(file, gpu={"tensorrt": True}, **manifest)[0][1]["trt_engine_cache_path"]

    assert folder(2) == folder(2)
    assert len({folder(2), folder(3), folder(2, batching={"max_size": 3})}) == 3


@pytest.mark.parametrize(
    ("inputs", "ranges", "message"),
    [
        ({}, {}, r"set inputs\.x\.warmup_shape"),
        (USUAL, {"z": [[1], [2]]}, "the model file has no 'z'"),
        (USUAL, {"x": [[1, 3, 8, 8], [4, 3, 32, 32]]}, "lie around the warmup_shape"),
        (USUAL, {"x": [[1, 1, 8, 8], [4, 3, 99, 99]]}, "must fit the model's"),
    ],
)
def test_tensorrt_without_a_usable_range_is_refused(tmp_path, inputs, ranges, message):
    file = onnx_models.save(tmp_path, TWO_INPUTS)
    with pytest.raises(LoadError, match=message):
        providers(file, gpu={"tensorrt": True, "shape_ranges": ranges}, inputs=inputs)
