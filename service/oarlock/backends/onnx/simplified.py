"""The simplified form of an ONNX file, which the cache keeps. It blocks, so only workers ask."""

from pathlib import Path

from oarlock.backends.base import ModelFiles
from oarlock.backends.cache_folders import cached_file, digest
from oarlock.backends.onnx.external_data import external_data_names
from oarlock.errors import LoadError
from oarlock.host.software import software_key

_MOST_OPS_LEFT = 0.97


def simplified(files: ModelFiles, cache_dir: Path) -> tuple[ModelFiles, str]:
    """The new file, and what was done to it. Raises `LoadError` where nothing is to be gained."""
    if external_data_names(files.graph):
        raise LoadError("Its weights lie in other files.")
    facts = digest(files.graph), software_key()
    graph = cached_file(cache_dir / "simplified", facts, "model.onnx", lambda at: _write(files.graph, at))
    return ModelFiles("onnx", graph), graph.with_name("done.txt").read_text()


def _write(original: Path, target: Path) -> None:
    from oarlock.backends.onnx.graph import read_onnx
    from oarlock.backends.onnx.rewrites import SPELLED_OUT, rewrite

    try:
        model, done = rewrite(read_onnx(original).proto)
    except Exception as error:
        # The library does not know all that the runtime does, such as sparse constants.
        raise LoadError(f"It cannot be rewritten: {error}") from None
    if done:
        target.write_bytes(model.SerializeToString())
    # ONNX Runtime makes some of these rewrites itself.
    if SPELLED_OUT not in done and (
        not done or _ops_run(target, target.parent) > _ops_run(original, target.parent) * _MOST_OPS_LEFT
    ):
        raise LoadError("There is nothing to simplify.")
    target.with_name("done.txt").write_text(", ".join(f"{count} {kind}" for kind, count in done.items()))


def _ops_run(graph: Path, scratch: Path) -> int:
    """After ONNX Runtime's own optimisations."""
    from oarlock.backends.onnx.backend import save_optimised
    from oarlock.backends.onnx.graph import read_onnx

    save_optimised(graph, optimised := scratch / "optimised.onnx")
    try:
        return len(read_onnx(optimised).operators)
    finally:
        optimised.unlink()
