"""The process that runs paddle2onnx."""

import json
import tempfile
from pathlib import Path
from typing import Any

import onnx
import paddle
import paddle2onnx

from oarlock.backends.base import ModelFiles
from oarlock.backends.paddle.config import quantization
from oarlock.backends.paddle.model import read_program
from oarlock.backends.paddle.weights import Weights
from oarlock.errors import LoadError
from oarlock.tools.children import serve_order


def convert(kind: Any, graph: str, params: str | None, target: str, opset: int) -> dict[str, Any]:
    paddle.disable_signal_handler()
    files = ModelFiles(kind, Path(graph), Path(params) if params else None)
    program = read_program(files)
    if program.graph.has_sparse_ops:
        raise LoadError("It has sparse ops, and ONNX has none. Oarlock serves it as it is.")
    if quantization(program.graph):
        raise LoadError(
            "It is quantised, and paddle2onnx aborts on such a model. Convert the float model, and then "
            "run `oarlock quantize`."
        )

    # paddle2onnx goes by these names, and reads only a combined weights file.
    plain = Path(tempfile.mkdtemp()) / f"model{program.suffix}"
    content = files.graph.read_bytes()
    plain.write_bytes(_with_float32_scales(content) if kind == "paddle-json" else content)
    if program.graph.parameters:
        Weights(files, program.graph).write(program.graph.parameters, plain.with_suffix(".pdiparams"))
    # Its default optimiser installs packages unasked. ONNX Runtime folds constants itself.
    exported = paddle2onnx.export(
        str(plain), str(plain.with_suffix(".pdiparams")), opset_version=opset, optimize_tool=None
    )
    model = onnx.load_model_from_string(exported)
    _name_outputs(model.graph, list(program.graph.outputs))
    onnx.save(model, target)
    return {"converter": f"paddle2onnx {paddle2onnx.__version__}"}


def _with_float32_scales(content: bytes) -> bytes:
    """Paddle 3.3 widened the scale of `interpolate` to float64, and paddle2onnx reads only float32."""

    def narrow(node: dict[str, Any]) -> dict[str, Any]:
        for entry in node["A"] if str(node.get("#")).endswith("_interp") else ():
            if entry["N"] == "scale" and entry["AT"]["#"] == "0.a_array":
                for item in entry["AT"]["D"] or ():
                    item["#"] = "0.a_f32"
        return node

    return json.dumps(json.loads(content, object_hook=narrow)).encode()


def _name_outputs(graph: Any, names: list[str]) -> None:
    """A legacy program's outputs lose their names, and keep their order."""
    if len(graph.output) != len(names):
        raise LoadError(f"It has {len(names)} outputs, and paddle2onnx wrote {len(graph.output)}.")
    renamed = {output.name: name for output, name in zip(graph.output, names, strict=True)}
    if set(renamed) != set(names):
        _rename(graph, {name: f"{name}.inner" for name in names} | renamed)


def _rename(graph: Any, names: dict[str, str]) -> None:
    for value in (*graph.output, *graph.value_info, *graph.initializer):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


if __name__ == "__main__":
    serve_order(convert)
