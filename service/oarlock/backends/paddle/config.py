"""From `model.yaml` to Paddle's `Config`. What cannot be honoured is refused, never dropped."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import paddle
from paddle import inference

from oarlock.backends.base import LoadSpec, choose_gpu
from oarlock.backends.paddle.conv_buffer import choose_conv_buffer
from oarlock.backends.paddle.graph import Graph, walk
from oarlock.backends.tensorrt import ShapeRange, shape_ranges
from oarlock.errors import LoadError
from oarlock.spec.manifest import ConvBuffer
from oarlock.spec.shapes import takes_any_picture

_PRECISIONS = {
    "fp32": inference.PrecisionType.Float32,
    "fp16": inference.PrecisionType.Half,
    "bf16": inference.PrecisionType.Bfloat16,
    "int8": inference.PrecisionType.Int8,
}
_TENSORRT_WORKSPACE_BYTES = 1 << 30
# Paddle keeps oneDNN's buffers for each input shape, up to a count: 35 MiB a shape for PP-OCR's detector.
# A batch size or a length comes round again (caching few slows the recogniser by a fifth), but a picture's
# height and width seldom do.
_CACHED_SHAPES, _CACHED_PICTURE_SHAPES = 16, 1


@dataclass(frozen=True, slots=True)
class PaddleSettings:
    legacy: bool
    gpu: int | None
    onednn: bool
    onednn_required_by: str | None
    """The setting that rules out running without oneDNN."""
    precision: Literal["fp32", "fp16", "bf16", "int8"]
    tensorrt: bool
    memory_pool_mb: int
    deterministic: bool
    threads: int
    conv_buffer: ConvBuffer | None
    notes: tuple[str, ...]
    cached_shapes: int
    engine_inputs: tuple[tuple[str, str, ShapeRange], ...] = ()
    """With TensorRT, each input's name, dtype and shapes."""
    cached: bool = True
    """Whether the optim cache may be used."""

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"gpu:{self.gpu}"

    @property
    def shares_buffers(self) -> bool:
        """Whether Oarlock looks after the sharing that `enable_memory_optim` starts. Untried on a GPU."""
        return self.legacy and self.gpu is None


def choose_options(spec: LoadSpec, graph: Graph) -> PaddleSettings:
    manifest = spec.manifest
    if paddle.is_compiled_with_cuda():
        gpu = choose_gpu(spec, paddle.device.cuda.device_count(), "Paddle sees no GPU")
    else:
        gpu = choose_gpu(spec, 0, "the installed Paddle is a CPU build")
    required_by = None
    if manifest.paddle.onednn is True:
        required_by = "paddle.onednn: true"
    elif gpu is None and manifest.precision != "fp32":
        required_by = f"precision: {manifest.precision}"
    onednn = gpu is None and manifest.paddle.onednn is not False and _has_onednn()
    # oneDNN mixes up the axes of many such programs, and not always with an error.
    distrusted = onednn and graph.has_channels_last_ops and not required_by
    conv_buffer, notes = choose_conv_buffer(manifest.paddle.sparse_conv_buffer, graph)
    if distrusted:
        notes += ("oneDNN is off, because it is unreliable on channels-last ops.",)
    inputs = {name: graph.values[value] for name, value in graph.inputs.items()}
    any_picture = takes_any_picture(value.shape for value in inputs.values())
    options = PaddleSettings(
        legacy=spec.files.format == "paddle-legacy",
        gpu=gpu,
        onednn=onednn and not distrusted,
        notes=notes,
        onednn_required_by=required_by,
        precision=manifest.precision,
        tensorrt=manifest.gpu.tensorrt,
        memory_pool_mb=manifest.gpu.memory_pool_mb,
        deterministic=manifest.deterministic,
        threads=spec.threads,
        conv_buffer=conv_buffer,
        cached_shapes=_CACHED_PICTURE_SHAPES if any_picture else _CACHED_SHAPES,
    )
    if options.tensorrt and (why := _why_no_tensorrt(options)):
        raise LoadError(f"gpu.tensorrt: true cannot be honoured: {why}.")
    if why := _why_not_precision(options, graph):
        raise LoadError(f"precision: {options.precision} cannot be honoured: {why}.")
    if required_by and not options.onednn:
        why = "it is off or missing from this Paddle build" if gpu is None else "the model is on a GPU"
        raise LoadError(f"{required_by} cannot be honoured: it needs oneDNN, but {why}.")
    if not options.tensorrt:
        return options
    ranges = shape_ranges({name: value.shape for name, value in inputs.items()}, manifest)
    return replace(options, engine_inputs=tuple((name, inputs[name].dtype, ranges[name]) for name in inputs))


def _has_onednn() -> bool:
    return bool(inference.Config().onednn_enabled() or paddle.base.core.is_compiled_with_onednn())


def _why_no_tensorrt(options: PaddleSettings) -> str | None:
    if options.gpu is None:
        return "the model is on the CPU"
    if not options.legacy:
        return "Paddle applies it to legacy programs only; convert a .json one with paddle.tensorrt.convert"
    if not any(inference.get_trt_compile_version()):
        return "the installed Paddle was built without TensorRT"
    return "Paddle's TensorRT engines are not deterministic" if options.deterministic else None


def _why_not_precision(options: PaddleSettings, graph: Graph) -> str | None:
    on_cpu, core = options.gpu is None, paddle.base.core
    if options.precision != "fp32" and graph.has_sparse_ops:
        return "sparse ops run only in the precision that they were exported in"
    if options.precision == "fp16" and on_cpu:
        return "Paddle has it on GPU only"
    if options.precision == "bf16":
        supported = core.supports_bfloat16() if on_cpu else core.is_bfloat16_supported(_place(options))
        return None if supported else f"this {'CPU' if on_cpu else 'GPU'} does not have it"
    if options.precision == "int8":
        if not options.legacy or not quantization(graph):
            return "it needs a legacy program that holds quantisation scales"
        if on_cpu and not core.supports_int8():
            return "this CPU does not have it"
        if not on_cpu and not options.tensorrt:
            return "on GPU it needs gpu.tensorrt: true"
    return None


def _place(options: PaddleSettings) -> Any:
    return paddle.CUDAPlace(options.gpu)


def quantization(graph: Graph) -> str | None:
    """How the program was quantised, in a phrase."""
    kinds = {op.kind for op in walk(graph.ops)}
    if "quantize_linear" in kinds or "dequantize_linear" in kinds:
        return "quantise and dequantise ops"
    if any(kind.startswith("fake_") and "quantize" in kind for kind in kinds):
        return "fake quantisation ops"
    return None


def build_config(options: PaddleSettings, graph_file: str, params_file: str) -> Any:
    config = inference.Config(graph_file, params_file)
    config.disable_glog_info()
    # Importing Paddle sets OMP_NUM_THREADS=1, so the environment cannot carry this.
    config.set_cpu_math_library_num_threads(options.threads)
    if options.legacy:  # It makes a `.json` conv model fail to load.
        config.enable_memory_optim()
    if options.conv_buffer:
        config.exp_sparse_conv_using_buffer(**options.conv_buffer.model_dump(mode="json"))
    if options.onednn:
        config.enable_onednn()
        config.set_onednn_cache_capacity(options.cached_shapes)
        if options.precision == "bf16":
            config.enable_onednn_bfloat16()
        elif options.precision == "int8":
            config.enable_onednn_int8()
    else:
        config.disable_onednn()
    if options.gpu is None:
        config.disable_gpu()
    else:
        _use_gpu(config, options)
    return config


def _use_gpu(config: Any, options: PaddleSettings) -> None:
    precision = _PRECISIONS[options.precision]
    # With TensorRT the precision is its engines'; the ops between them stay in fp32.
    native = _PRECISIONS["fp32"] if options.tensorrt else precision
    # The size that `enable_use_gpu` takes reaches only an allocator that is no longer the default.
    # These flags and switches are process-wide, and a model on a GPU has its process to itself.
    paddle.set_flags({"FLAGS_auto_growth_chunk_size_in_mb": options.memory_pool_mb})
    config.enable_use_gpu(options.memory_pool_mb, options.gpu, native)
    if not config.use_gpu():  # A CPU build logs a line and goes on.
        raise LoadError(f"device: {options.device} cannot be honoured: Paddle did not take the GPU.")
    if options.tensorrt:
        config.enable_tensorrt_engine(
            workspace_size=_TENSORRT_WORKSPACE_BYTES,
            precision_mode=precision,
            use_static=True,
            use_calib_mode=False,
        )
    # They turn TF32 off in the kernels that predate the flags which `quiet_import` sets.
    paddle.base.core.set_cudnn_switch(False)
    paddle.base.core.set_cublas_switch(False)
    if options.deterministic:
        paddle.set_flags({"FLAGS_cudnn_deterministic": True, "FLAGS_cudnn_exhaustive_search": False})
