"""ONNX Runtime."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.backends.base import CUSTOM_OPS_ADVICE, LoadSpec, choose_gpu
from oarlock.backends.onnx.external_data import external_data_names
from oarlock.backends.onnx.locales import missing_locale, standing_in_for
from oarlock.backends.onnx.providers import CPU, CUDA, check_precision, providers_for, visible_gpus
from oarlock.backends.products import Product, Rest
from oarlock.errors import LoadError
from oarlock.spec.description import Description, InputSpec
from oarlock.spec.tensors import Outputs, Tensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Telemetry is on by default, and this is read at import.
import onnxruntime

if TYPE_CHECKING:
    from oarlock.backends.onnx.graph import OnnxFile

_FATAL_ONLY = 4  # Every error also comes as an exception.
_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_MOST_BYTES_TWICE = 256 << 20
# The status code, and the C++ source line and function, that surround the sentence.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(cc|h|cpp|cu):\d+ [^()]*\(.*?\)( const)?( \[with .*?\])? "
)


class OnnxBackend:
    def __init__(self, spec: LoadSpec) -> None:
        file = None if spec.known else _outline(spec)
        self._session, gpu, notes = _open(spec)
        self._spec, self._gpu = spec, gpu
        self._maps: dict[str, list[int] | list[str]] = {}
        if spec.known is None or any(out.type.startswith("seq(") for out in self._session.get_outputs()):
            described = self._read(_outline(spec) if file is None else file)
        else:
            described = spec.known
        check_precision(spec, quantized=described.details.get("quantization") is not None)
        self._description = replace(
            described,
            device="cpu" if gpu is None else f"gpu:{gpu}",
            notes=notes,
            row_step=1,
            side_by_side=gpu is None and not spec.libraries,
            details=described.details | {"runtime": f"onnxruntime {onnxruntime.__version__}"},
        )
        self._outputs = [output.name for output in described.outputs]
        self._narrow: Any = None
        self._opening = threading.Lock()

    def _read(self, file: "OnnxFile") -> Description:
        from oarlock.backends.onnx.signature import describe

        description, self._maps = describe(self._session, file)
        return description

    def describe(self) -> Description:
        return self._description

    def split(self, wide: Sequence[InputSpec]) -> tuple[list[Product], Rest] | None:
        from oarlock.backends.onnx.graph import read_onnx
        from oarlock.backends.onnx.products import split_graph

        graph, optional = self._spec.files.graph, {spec.name for spec in self._description.optional_inputs}
        found = split_graph(read_onnx(graph), graph.parent, wide, optional)
        return found and (found[0], partial(self._run, _session(self._spec, self._gpu, found[1])))

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        return self._run(self._narrow_session() if beside else self._session, inputs)

    def _narrow_session(self) -> Any:
        """A second session with no thread pool, on which runs side by side are a tenth faster."""
        with self._opening:
            if self._narrow is None:
                graph, self._narrow = self._spec.files.graph, self._session
                with suppress(OSError, LoadError):  # The cache may have dropped a simplified graph.
                    if graph.stat().st_size <= _MOST_BYTES_TWICE and not external_data_names(graph):
                        self._narrow = _session(replace(self._spec, threads=1), None)
        return self._narrow

    def _run(self, session: Any, inputs: Tensors) -> Outputs:
        try:
            outputs = dict(zip(self._outputs, session.run(self._outputs, inputs, None), strict=True))
        except Exception as error:
            raise RuntimeError(_NOISE.sub("", str(error))) from None
        for name, labels in self._maps.items():
            rows = [[row[label] for label in labels] for row in outputs[name]]
            outputs[name] = np.array(rows, np.float32).reshape(-1, len(labels))
        return outputs


def _outline(spec: LoadSpec) -> "OnnxFile":
    """The onnx package is imported only for a model that is not known yet."""
    from oarlock.backends.onnx.graph import read_outline

    return read_outline(spec.files.graph)


def save_optimised(graph: Path, target: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = _FATAL_ONLY, str(target)
    try:
        onnxruntime.InferenceSession(str(graph), options, [CPU])
    except Exception as error:
        raise LoadError(_NOISE.sub("", str(error))) from None


def _open(spec: LoadSpec) -> tuple[Any, int | None, tuple[str, ...]]:
    if CUDA in onnxruntime.get_available_providers():
        gpu = choose_gpu(spec, visible_gpus(), "no NVIDIA GPU is visible")
    else:
        gpu = choose_gpu(spec, 0, "this is the CPU build of ONNX Runtime")
    if gpu is None:
        return _session(spec, None), None, ()
    try:
        onnxruntime.preload_dlls()  # Finds CUDA and cuDNN where pip put them.
        return _session(spec, gpu), gpu, (f"Runs on gpu:{gpu}.",) if spec.manifest.device == "auto" else ()
    except LoadError as error:
        if spec.manifest.device != "auto" or spec.manifest.gpu.tensorrt:
            raise
        return _session(spec, None), None, (f"Runs on the CPU, because the GPU failed: {error}",)


def _session(spec: LoadSpec, gpu: int | None, content: bytes | None = None) -> Any:
    """A session of the model's file, or of `content`, which is a part of its graph."""
    providers = providers_for(spec, gpu)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = spec.threads
    options.use_deterministic_compute = spec.manifest.deterministic
    # Idle pool threads spin, which starves the front on a small machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if gpu is None:
        # The arena keeps its largest run's memory for good, and a pattern is kept for every shape.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    if content:
        options.add_session_config_entry(_EXTERNAL_DATA_FOLDER, str(spec.files.graph.parent))
    _register_custom_ops(spec, options)
    name = spec.files.graph.name
    try:
        session = _create(spec, content, options, providers)
    except Exception as error:
        reason = _NOISE.sub("", str(error)).strip().rstrip(".")
        if "not a registered function/op" in reason or "No Op registered" in reason:
            reason += f"; {CUSTOM_OPS_ADVICE}"
        raise LoadError(f"ONNX Runtime cannot load {name}: {reason}.") from None
    # Where a provider does not start, ONNX Runtime logs a line and carries on with the next.
    if providers[0][0] not in session.get_providers():
        raise LoadError(
            f"ONNX Runtime could not start {providers[0][0]}; check its CUDA and TensorRT libraries."
        )
    return session


def _register_custom_ops(spec: LoadSpec, options: Any) -> None:
    for library in spec.libraries:
        try:
            options.register_custom_ops_library(str(library))
        except Exception as error:
            reason = _NOISE.sub("", str(error)).strip().rstrip(".")
            raise LoadError(
                f"model.yaml: custom_ops: ONNX Runtime cannot load {library.name}: {reason}."
            ) from None


def _create(spec: LoadSpec, content: bytes | None, options: Any, providers: Any) -> Any:
    create = partial(
        onnxruntime.InferenceSession, content or str(spec.files.graph), options, providers, enable_fallback=0
    )
    try:
        return create()
    except Exception as error:
        if not (locale := missing_locale(error)):
            raise
    with standing_in_for(locale, spec.cache_dir):
        return create()
