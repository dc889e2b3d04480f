"""OpenVINO on the CPU, for ONNX files and Paddle's `.pdmodel` programs."""

import os
import sys

from oarlock.backends.base import Backend, LoadSpec

# Importing OpenVINO starts its telemetry, unless that package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
# Its converter is optional, and half of the import's time.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
# Beside OpenVINO's own cache, oneDNN would keep the kernels of a thousand more shapes of layers.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")


def load(spec: LoadSpec) -> Backend:
    from oarlock.backends.openvino.backend import OpenVinoBackend

    return OpenVinoBackend(spec)
