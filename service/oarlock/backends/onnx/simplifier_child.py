"""Writes a simplified graph, in a process of its own, since its library would stay in a worker's memory."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx import ModelProto, shape_inference
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from oarlock.backends.one_shot import serve_order
from oarlock.backends.onnx.backend import save_optimised
from oarlock.backends.onnx.copies import FEWER_COPIES
from oarlock.backends.onnx.folds import FOLDS
from oarlock.backends.onnx.graph import read_onnx

_MOST_OPS_LEFT = 0.97


def simplify(original: str, target: str) -> dict[str, Any]:
    """How often each kind of rewrite was made. Where none is worth it, `target` is left empty."""
    model, done = rewrite(read_onnx(Path(original)).proto)
    if done:
        Path(target).write_bytes(model.SerializeToString())
        # Fewer copies cost more ops. Folds alone must leave fewer, since ONNX Runtime makes some itself.
        if done.keys() & FEWER_COPIES or _ops_run(target) <= _ops_run(original) * _MOST_OPS_LEFT:
            return dict(done)
    Path(target).write_bytes(b"")
    return {}


def rewrite(proto: ModelProto) -> tuple[ModelProto, Counter[str]]:
    """The new model, and how often each kind of rewrite was made. Inputs and outputs keep their names."""
    model, done = ir.from_proto(shape_inference.infer_shapes(proto)), Counter[str]()
    for kind, rules in (FOLDS | FEWER_COPIES).items():
        for rule in rules:
            done[kind] += sum(map(rule, model.graph))
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    return ir.to_proto(model), +done


def _ops_run(graph: str) -> int:
    """After ONNX Runtime's own optimisations."""
    with tempfile.TemporaryDirectory() as scratch:
        save_optimised(Path(graph), optimised := Path(scratch, "optimised.onnx"))
        return len(read_onnx(optimised).operators)


if __name__ == "__main__":
    serve_order(simplify)
