"""The op that a model ends in, which tells whether its scores are probabilities already."""

from pathlib import Path

from oarlock.backends.files import model_at
from oarlock.backends.onnx.graph import open_onnx

# They keep the values as they are, or as nearly as another dtype can.
_PASSING = {"identity", "assign", "cast", "reshape", "flatten", "squeeze", "unsqueeze", "dropout"}
_PASSING |= {"quantizelinear", "dequantizelinear", "quantize_linear", "dequantize_linear"}


def last_op(graph: Path, position: int) -> str:
    """In lower case, for the output at `position`. Only a model's worker may ask: this can import Paddle."""
    makers, value = (
        _onnx_makers(graph, position) if graph.suffix.lower() == ".onnx" else _paddle_makers(graph, position)
    )
    while value in makers:
        kind, value = makers.pop(value)
        if kind not in _PASSING:
            return kind
    return ""


def _onnx_makers(path: Path, position: int) -> tuple[dict[str, tuple[str, str]], str]:
    """For each value the op that makes it and that op's first input, and then the output's value."""
    with open_onnx(path) as file:
        ops = [op for op in file.graph.operators if op.inputs and op.outputs]
        return {op.outputs[0]: (op.kind.lower(), op.inputs[0]) for op in ops}, file.graph.outputs[position][0]


def _paddle_makers(path: Path, position: int) -> tuple[dict[str, tuple[str, str]], str]:
    from oarlock.backends.paddle.model import read_program

    files = model_at(path)
    assert files is not None
    graph = read_program(files).graph
    makers: dict[str, tuple[str, str]] = {}
    for op in graph.ops:
        kind = op.kind
        if kind == "scale":  # Exporters put a scale by 1 before each output.
            factor = graph.producers.get(op.inputs[-1]) if len(op.inputs) > 1 else None
            if (factor.attrs.get("value") if factor else op.attrs.get("scale")) == 1 and not op.attrs.get(
                "bias"
            ):
                kind = "identity"
        makers |= {value: (kind, op.inputs[0]) for value in op.outputs if op.inputs}
    return makers, list(graph.outputs.values())[position]
