"""The process that runs paddle2onnx."""

import json
import tempfile
from pathlib import Path
from typing import Any

import onnx
import paddle
import paddle2onnx
from paddle2onnx.paddle2onnx_cpp2py_export import get_all_supported_operators_pir

from oarlock.backends.base import ModelFiles
from oarlock.backends.one_shot import say, serve_order
from oarlock.backends.paddle.graph import walk
from oarlock.backends.paddle.model import read_program
from oarlock.backends.paddle.weights import Weights
from oarlock.errors import LoadError

_EDGES = {"data", "feed", "fetch", "if", "while"}  # It handles these without listing them.


def convert(kind: Any, graph: str, params: str | None, target: str, opset: int) -> dict[str, Any]:
    paddle.disable_signal_handler()
    files = ModelFiles(kind, Path(graph), Path(params) if params else None)
    program = read_program(files)
    if program.graph.has_sparse_ops:
        raise LoadError("It has sparse ops, and ONNX has none. Oarlock serves it as it is.")
    if any(op.kind.startswith("fake_") for op in walk(program.graph.ops)):
        raise LoadError(
            "It is quantised with fake ops, on which paddle2onnx aborts. Convert the float model, and then "
            "run `oarlock quantize`."
        )

    plain = Path(tempfile.mkdtemp()) / f"model{program.suffix}"
    plain.write_bytes(program.patched() or files.graph.read_bytes())
    if program.graph.parameters:  # Some legacy models have a file for each.
        Weights(files, program.graph).write(program.graph.parameters, plain.with_suffix(".pdiparams"))
    if kind == "paddle-legacy":
        plain = _translate(plain)
    kinds = _narrow_scales(plain)
    # It aborts over an op that it lacks, and does not say which.
    known = {name.removesuffix("_") for name in get_all_supported_operators_pir()} | _EDGES
    say(lacking=sorted(kinds - known))
    # Its default optimiser installs packages unasked. ONNX Runtime folds constants itself.
    exported = paddle2onnx.export(
        str(plain), str(plain.with_suffix(".pdiparams")), opset_version=opset, optimize_tool=None
    )
    model = onnx.load_model_from_string(exported)
    _name_outputs(model.graph, list(program.graph.outputs))
    while _lift_joined_scalars(model):  # Each repair lets shape inference see further.
        pass
    onnx.save(model, target)
    return {"converter": f"paddle2onnx {paddle2onnx.__version__}"}


def _translate(legacy: Path) -> Path:
    """To a `.json` program. paddle2onnx would do it too, but then fail on the scales that result."""
    target = legacy.with_name("translated.json")
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.pir_utils.OldIrGuard():
        old, _, _ = paddle.static.load_inference_model(str(legacy.with_suffix("")), executor)
    program = paddle.pir.translate_to_pir(old.desc)
    paddle2onnx.load_parameter(program)
    paddle2onnx.save_program(program, str(target.with_suffix("")))
    return target


def _narrow_scales(file: Path) -> set[str]:
    """Paddle 3.3 widened the scale of `interpolate`, and paddle2onnx reads only float32. Returns the ops."""
    kinds = set()

    def narrow(node: dict[str, Any]) -> dict[str, Any]:
        if "A" in node and str(node.get("#")).startswith("1."):
            kinds.add(node["#"].removeprefix("1.").removesuffix("_"))
            for entry in node["A"] if node["#"].endswith("_interp") else ():
                if entry["N"] == "scale" and entry["AT"]["#"] == "0.a_array":
                    for item in entry["AT"]["D"] or ():
                        item["#"] = "0.a_f32"
        return node

    file.write_text(json.dumps(json.loads(file.read_bytes(), object_hook=narrow), separators=(",", ":")))
    return kinds


def _lift_joined_scalars(model: Any) -> bool:
    """Before Paddle 2.5 a size had shape [1]. paddle2onnx makes it a scalar, which Concat refuses."""
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {value.name: value.type.tensor_type for value in inferred}
    scalars = {name for name, kind in types.items() if kind.HasField("shape") and not kind.shape.dim}
    nodes, count = model.graph.node, len(model.graph.node)
    for at, node in reversed(list(enumerate(nodes))):
        for position, name in enumerate(node.input if node.op_type == "Concat" else ()):
            if name in scalars:
                lifted = node.input[position] = f"{node.output[0]}.{position}.lifted"
                nodes.insert(at, onnx.helper.make_node("Reshape", [name, f"{lifted}.shape"], [lifted]))
                one = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [1], [1])
                nodes.insert(at, onnx.helper.make_node("Constant", [], [f"{lifted}.shape"], value=one))
    return len(nodes) > count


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
