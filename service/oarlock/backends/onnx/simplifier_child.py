"""Writes a simplified graph, in a process of its own, since its library would stay in a worker's memory."""

import tempfile
from pathlib import Path
from typing import Any

from oarlock.backends.one_shot import serve_order
from oarlock.backends.onnx.backend import save_optimised
from oarlock.backends.onnx.graph import read_onnx
from oarlock.backends.onnx.rewrites import SPELLED_OUT, rewrite
from oarlock.errors import LoadError

_MOST_OPS_LEFT = 0.97


def simplify(original: str, target: str) -> dict[str, Any]:
    """How often each kind of rewrite was made."""
    model, done = rewrite(read_onnx(Path(original)).proto)
    if done:
        Path(target).write_bytes(model.SerializeToString())
        # ONNX Runtime makes some of these rewrites itself.
        if SPELLED_OUT in done or _ops_run(target) <= _ops_run(original) * _MOST_OPS_LEFT:
            return dict(done)
    raise LoadError("There is nothing to simplify.")


def _ops_run(graph: str) -> int:
    """After ONNX Runtime's own optimisations."""
    with tempfile.TemporaryDirectory() as scratch:
        save_optimised(Path(graph), optimised := Path(scratch, "optimised.onnx"))
        return len(read_onnx(optimised).operators)


if __name__ == "__main__":
    serve_order(simplify)
