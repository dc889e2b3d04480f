"""OpenVINO on the CPU, for ONNX files and Paddle's `.pdmodel` programs."""

import sys

from oarlock.backends.base import Backend, LoadSpec

# Importing OpenVINO starts its telemetry, unless that package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def load(spec: LoadSpec) -> Backend:
    from oarlock.backends.openvino.backend import OpenVinoBackend

    return OpenVinoBackend(spec)
