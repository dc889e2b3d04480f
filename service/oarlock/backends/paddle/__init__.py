"""Paddle Inference, for `.json`, `.pdmodel` and `__model__` programs."""

from oarlock.backends.paddle.quiet_import import paddle

# isort: split
from oarlock.backends.base import Backend, LoadSpec
from oarlock.backends.paddle.backend import PaddleBackend
from oarlock.backends.products import keeping_rows_sparse
from oarlock.backends.sparse import keep_compiled_in

__all__ = ["load"]


def load(spec: LoadSpec) -> Backend:
    paddle.disable_signal_handler()  # Its handlers print a crash banner on SIGTERM.
    keep_compiled_in(spec.cache_dir)
    whole = PaddleBackend(spec)
    return keeping_rows_sparse(whole, spec, whole.split)
