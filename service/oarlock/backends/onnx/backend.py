"""ONNX Runtime."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from oarlock.backends.axes.follow import analyse
from oarlock.backends.base import CUSTOM_OPS_ADVICE, LoadSpec, choose_gpu
from oarlock.backends.onnx.graph import OnnxFile, read_onnx, read_outline
from oarlock.backends.onnx.locales import missing_locale, standing_in_for
from oarlock.backends.onnx.nodes import read_net
from oarlock.backends.onnx.products import split_graph
from oarlock.backends.onnx.providers import CUDA, check_precision, providers_for, visible_gpus
from oarlock.backends.onnx.signature import class_labels, read_signature, stack_maps
from oarlock.backends.products import Product, Rest
from oarlock.errors import LoadError
from oarlock.spec.description import Description, InputSpec
from oarlock.spec.tensors import Outputs, Tensors

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and read at import.
import onnxruntime

_FATAL_ONLY = 4  # Every error also comes as an exception.
_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_DYNAMIC_QUANTIZERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_STATIC_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul"}
# The status code, and the C++ source line and function, that surround the sentence.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(cc|h|cpp|cu):\d+ [^()]*\(.*?\)( const)?( \[with .*?\])? "
)


class OnnxBackend:
    def __init__(self, spec: LoadSpec) -> None:
        file = read_outline(spec.files.graph)
        self._session, gpu, notes = _open(spec)
        self._spec, self._gpu = spec, gpu
        quantization = _quantization(file)
        signature = read_signature(self._session, file)
        with_rows = [spec for spec in signature.optional_inputs if (spec.shape or ())[:1] == (-1,)]
        facts = analyse(read_net(file, [*signature.inputs, *with_rows]))
        details = {"runtime": f"onnxruntime {onnxruntime.__version__}", "quantization": quantization}
        found = {"classes": class_labels(file), "metadata": file.metadata}
        check_precision(spec, quantized=quantization is not None)
        self._description = Description(
            device="cpu" if gpu is None else f"gpu:{gpu}",
            inputs=signature.inputs,
            optional_inputs=signature.optional_inputs,
            outputs=signature.outputs,
            notes=notes,
            graph=facts,
            details=details | {key: value for key, value in found.items() if value},
        )
        self._outputs = [output.name for output in signature.outputs]
        self._maps = signature.maps

    def describe(self) -> Description:
        return self._description

    def split(self, wide: Sequence[InputSpec]) -> tuple[list[Product], Rest] | None:
        graph, optional = self._spec.files.graph, {spec.name for spec in self._description.optional_inputs}
        found = split_graph(read_onnx(graph), graph.parent, wide, optional)
        return found and (found[0], partial(self._run, _session(self._spec, self._gpu, found[1])))

    def run(self, inputs: Tensors) -> Outputs:
        return self._run(self._session, inputs)

    def _run(self, session: Any, inputs: Tensors) -> Outputs:
        try:
            outputs = dict(zip(self._outputs, session.run(self._outputs, inputs, None), strict=True))
        except Exception as error:
            raise RuntimeError(_NOISE.sub("", str(error))) from None
        for name, labels in self._maps.items():
            outputs[name] = stack_maps(outputs[name], labels)
        return outputs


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
    """Of the model's file, or of `content`, which is a part of it."""
    providers = providers_for(spec, gpu)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = spec.threads
    options.use_deterministic_compute = spec.manifest.deterministic
    # Idle pool threads spin, which starves the front on a small machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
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


def _quantization(file: OnnxFile) -> str | None:
    kinds = {operator.kind for operator in file.operators}
    if kinds & _DYNAMIC_QUANTIZERS:
        return "dynamic"
    return "static" if kinds & _STATIC_QUANTIZERS else None
