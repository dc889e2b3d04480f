"""ONNX Runtime. Only `load` imports it, so the front can read a graph's facts from this package."""

from oarlock.backends.base import Backend, LoadSpec
from oarlock.backends.products import keeping_rows_sparse


def load(spec: LoadSpec) -> Backend:
    from oarlock.backends.onnx.backend import OnnxBackend

    whole = OnnxBackend(spec)
    return keeping_rows_sparse(whole, spec, whole.split)
