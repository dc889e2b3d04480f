"""Faults for the ONNX workers of a test server, which has this folder on its PYTHONPATH.

A fault is set off by a marked value in a request, or by a file in the folder $FAULT_SWITCHES.
"""

import ctypes
import os
import sys
import time
import zlib
from pathlib import Path

GATE, SEGFAULT, BREAK = -7001.0, -7002.0, -7003.0


def _wait_at(switch):
    if switch.exists():
        switch.with_suffix(".reached").touch()
    while switch.exists():
        time.sleep(0.005)


def _install(switches):
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        is_broken = False

        def __init__(self, path, *arguments, **options):
            _wait_at(switches / f"load-{Path(path).stem}")
            if (switches / "die-at-start").exists():
                os.abort()
            self.gated = switches / f"gated-{zlib.crc32(str(path).encode())}"
            if self.gated.exists() and not (switches / "spares").exists():
                _wait_at(switches / "run")  # Or a spare worker would answer those that a test keeps waiting.
            super().__init__(path, *arguments, **options)

        def run(self, outputs, inputs, options=None):
            if (switches / "runs").exists():
                with (switches / "runs").open("a") as tally:
                    tally.write("x")
            marks = set(inputs["x"].flat[:1000].tolist()) if "x" in inputs else set()
            if GATE in marks:
                self.gated.touch()
                _wait_at(switches / "run")
            if SEGFAULT in marks:
                ctypes.string_at(0)
            if BREAK in marks or (switches / "break-once").exists():
                (switches / "break-once").unlink(missing_ok=True)
                self.is_broken = True
            if self.is_broken:
                raise RuntimeError("CUDA error 700: an illegal memory access was encountered")
            return super().run(outputs, inputs, options)

    onnxruntime.InferenceSession = Session


if "oarlock.workers.model_child" in sys.orig_argv:
    _install(Path(os.environ["FAULT_SWITCHES"]))
