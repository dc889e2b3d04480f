"""ONNX Runtime. Only `load` imports it, so the front can read a graph's facts from this package."""

from oarlock.backends.base import Backend, LoadSpec


def load(spec: LoadSpec) -> Backend:
    from oarlock.backends.onnx.backend import OnnxBackend

    return OnnxBackend(spec)
