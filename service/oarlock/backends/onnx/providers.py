"""model.yaml's predictor settings as ONNX Runtime's execution providers."""

import ctypes
from typing import Any

from oarlock.backends.base import LoadSpec
from oarlock.errors import LoadError
from oarlock.spec.manifest import Gpu, Paddle

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
Provider = tuple[str, dict[str, Any]]


def visible_gpus() -> int:
    """Asks the driver, which honours CUDA_VISIBLE_DEVICES. ONNX Runtime has no call for this."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def providers_for(spec: LoadSpec, gpu: int | None) -> list[Provider]:
    """In order of preference. The session must come up with the first."""
    manifest = spec.manifest
    if manifest.paddle != Paddle():
        raise LoadError(
            "model.yaml: paddle: these settings cannot be honoured for an ONNX model; remove them."
        )
    if manifest.gpu.memory_pool_mb != Gpu().memory_pool_mb:
        raise LoadError(
            "model.yaml: gpu.memory_pool_mb cannot be honoured: ONNX Runtime sizes its own pool; remove it."
        )
    if gpu is None:
        if manifest.gpu.tensorrt:
            raise LoadError("model.yaml: gpu.tensorrt cannot be honoured on the CPU.")
        return [(CPU, {})]

    # TF32 is on by default, and keeps only 10 bits of an fp32 product.
    cuda: dict[str, Any] = {"device_id": gpu, "use_tf32": 0}
    # The default search times the algorithms again for each new shape, so its choice varies between runs.
    cuda["cudnn_conv_algo_search"] = "DEFAULT" if manifest.deterministic else "HEURISTIC"
    if not manifest.gpu.tensorrt:
        return [(CUDA, cuda), (CPU, {})]
    if manifest.deterministic:
        raise LoadError(
            "model.yaml: deterministic cannot be honoured with TensorRT, which picks kernels by timing."
        )
    tensorrt: dict[str, Any] = {"device_id": gpu}
    if manifest.precision != "fp32":
        tensorrt[f"trt_{manifest.precision}_enable"] = True
    return [(TENSORRT, tensorrt), (CUDA, cuda), (CPU, {})]


def check_precision(spec: LoadSpec, quantized: bool) -> None:
    precision = spec.manifest.precision
    if precision == "int8" and not quantized:
        raise LoadError("model.yaml: precision: int8 needs a quantised file; `oarlock quantize` makes one.")
    if precision in ("fp16", "bf16") and not spec.manifest.gpu.tensorrt:
        raise LoadError(
            f"model.yaml: precision: {precision} cannot be honoured: without gpu.tensorrt, "
            "ONNX Runtime runs a file in the precision that it was exported in."
        )
