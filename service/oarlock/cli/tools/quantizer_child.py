"""The process that runs ONNX Runtime's quantiser."""

import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from oarlock.backends.model import summarize
from oarlock.backends.one_shot import say, serve_order
from oarlock.errors import LoadError, OarlockError, SetupError, quote, suggest

_WITH_WEIGHTS = ["Conv", "Gemm", "MatMul"]
# Between convolutions these stay in int8 too, or the conversions would eat the gain. In a transformer
# they carry the attention mask and the residual stream, whose outliers int8 cannot hold.
_BETWEEN_CONVOLUTIONS = ["Relu", "Clip", "Add", "MaxPool", "AveragePool", "GlobalAveragePool", "Concat"]
# TensorRT takes no zero point, and no int32 bias.
_FOR_TENSORRT = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}
_FIRST_PER_CHANNEL_OPSET = 13
_LARGEST_IN_ONE_FILE = 1 << 30


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, files: list[str]) -> None:
        self._waiting = enumerate(files)

    def get_next(self) -> dict[str, Any] | None:
        for step, file in self._waiting:
            say(step=step)
            with np.load(file) as arrays:
                return dict(arrays)
        return None


def quantize(
    graph: str, size: int, folder: str, calibration: int, skip: list[str], target: str, symmetric: bool
) -> dict[str, Any]:
    """The inputs are `calibration` numbered files in `folder`. Their names would not fit a command line."""
    reader = _Calibration([f"{folder}/{number}.npz" for number in range(calibration)])
    try:
        return _quantize(Path(graph), size > _LARGEST_IN_ONE_FILE, reader, skip, target, symmetric)
    except OarlockError:
        raise
    except Exception as error:
        raise LoadError(f"ONNX Runtime's quantiser failed: {summarize(error)}") from None


def _quantize(
    original: Path, external: bool, reader: _Calibration, skip: list[str], target: str, symmetric: bool
) -> dict[str, Any]:
    prepared = _prepare(original, external)
    graph = onnx.load(prepared, load_external_data=False).graph
    nodes = {node.name: node.op_type for node in graph.node}
    weights = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    products = [node for node in graph.node if node.op_type in _WITH_WEIGHTS]
    layers = [node.name for node in products if node.input[1] in weights]
    skipped = _skipped(skip, nodes, layers)
    quantized = [name for name in layers if name not in skipped]
    if not quantized:
        raise SetupError("No Conv, Gemm or MatMul with float32 weights is left to quantise.")
    attention = [node.name for node in products if node.name not in layers]
    is_convolutional = "Conv" in nodes.values() and not attention
    quantization.quantize_static(
        prepared,
        target,
        reader,
        op_types_to_quantize=_WITH_WEIGHTS + (_BETWEEN_CONVOLUTIONS if is_convolutional else []),
        nodes_to_exclude=skipped + attention,
        per_channel=True,
        reduce_range=True,  # With all 8 bits, sums overflow on x86 processors that lack VNNI.
        activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
        use_external_data_format=external,
        calibration_providers=["CPUExecutionProvider"],
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]}
        | (_FOR_TENSORRT if symmetric else {}),
    )
    if skipped:
        _keep_in_float(target, set(skipped) & set(layers))
    return {"quantized": quantized, "skipped": skipped}


def _keep_in_float(file: str, layers: set[str]) -> None:
    """At load, ONNX Runtime quantises a float layer that lies between int8 ones. A Sum of one hides it."""
    model = onnx.load(file, load_external_data=False)
    nodes = model.graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for at, node in reversed(list(enumerate(nodes))):
        if node.name in layers and node.input[0] in dequantized:
            source, node.input[0] = node.input[0], f"{node.name}/in_float"
            nodes.insert(at, onnx.helper.make_node("Sum", [source], [node.input[0]], node.input[0]))
    onnx.save(model, file)


def _prepare(graph: Path, external: bool) -> Path:
    """Fold constants and BatchNorms into the weights."""
    folder = Path(tempfile.mkdtemp())
    named, prepared = folder / "named.onnx", folder / "prepared.onnx"
    model = onnx.load(graph)
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _FIRST_PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _FIRST_PER_CHANNEL_OPSET)
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{number}"
    onnx.save(model, named, save_as_external_data=external)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(prepared)
    if external:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    onnxruntime.InferenceSession(str(named), options, ["CPUExecutionProvider"])
    return prepared


def _skipped(patterns: list[str], nodes: dict[str, str], layers: list[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        # A fused node is named after its first part: `fc/MatMul` becomes `fc/MatMul/MatMulAddFusion`.
        matches = [
            name
            for name, kind in nodes.items()
            if pattern in (name, kind) or name.startswith(f"{pattern}/") or fnmatchcase(name, pattern)
        ]
        if not matches:
            raise SetupError(f"--skip {quote(pattern)} matches no layer; {suggest(pattern, layers)}")
        found += matches
    return list(dict.fromkeys(found))


if __name__ == "__main__":
    serve_order(quantize)
