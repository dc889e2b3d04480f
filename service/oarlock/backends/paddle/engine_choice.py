"""`paddle.sparse_engine`: Oarlock's kernels are used only after they have agreed with Paddle's."""

from typing import Any

from oarlock.backends.paddle.engine import CannotRun, SparseEngine
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.paddle.oarlock_engine import OarlockEngine
from oarlock.backends.paddle.paddle_engine import PaddleEngine
from oarlock.backends.paddle.sparse_steps import SparseStep
from oarlock.backends.paddle.trunk import Trunk, clusters
from oarlock.errors import LoadError, OarlockError
from oarlock.spec.comparing import Tolerance, compare

_TOLERANCE = 1e-4  # Of the largest element.


def choose_engine(model: PaddleModel) -> SparseEngine:
    setting, on_gpu = model.manifest.paddle.sparse_engine, model.options.gpu is not None
    if setting == "oarlock" and (on_gpu or not model.graph.has_sparse_ops):
        why = "it runs on the CPU only; set device: cpu" if on_gpu else "the program has no sparse ops"
        raise LoadError(f"paddle.sparse_engine: oarlock cannot be honoured: {why}.")
    if setting == "paddle" or on_gpu or not model.graph.has_sparse_ops:
        return PaddleEngine(model)
    engine: SparseEngine
    try:
        engine = OarlockEngine(model)
        _compare(Trunk(model), engine.steps)  # It runs every step, so no request waits for a compiler.
        note = "Oarlock's sparse engine runs the sparse ops, and matched Paddle on a sample."
    except (CannotRun, OarlockError) as error:
        why = str(error).rstrip(".")
        if setting == "oarlock":
            raise LoadError(f"paddle.sparse_engine: oarlock cannot be honoured: {why}.") from None
        engine = PaddleEngine(model)
        note = f"Paddle runs the sparse ops, not Oarlock's sparse engine: {why}."
    engine.notes.insert(0, note)
    return engine


def _compare(trunk: Trunk, steps: list[SparseStep]) -> None:
    """Where values leave the sparse ops: a dense head could hide a difference, or magnify a rounding."""
    clouds = trunk.clouds(clusters)
    theirs = trunk.run(clouds)
    ours: dict[str, Any] = dict(clouds)
    for step in steps:
        if step.output not in clouds:
            ours |= step.run(ours)
    for value, kind in trunk.exits.items():
        if not compare(ours.pop(value), theirs.pop(value), Tolerance(of_largest=_TOLERANCE)).agrees:
            raise CannotRun(f"on a sample, its result at {kind} differs from Paddle's")
