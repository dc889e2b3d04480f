"""Decides a contest for a test that has this folder on its PYTHONPATH.

ONNX Runtime is slow. OpenVINO does what the name of the model's file says.
"""

import ctypes
import sys
import time


def _work(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def _install():
    from oarlock.backends import runtimes

    load = runtimes._load

    def load_with_faults(name, spec):
        backend, fault = load(name, spec), spec.files.graph.stem
        run = backend.run

        def run_with_faults(inputs, beside=False):
            if name == "onnxruntime":
                _work(0.01)
            elif fault == "crashes":
                ctypes.string_at(0)
            elif fault == "hangs":
                time.sleep(600)
            error = 0.01 if (name, fault) == ("openvino", "errs") else 0
            return {output: array + error for output, array in run(inputs, beside).items()}

        backend.run = run_with_faults
        return backend

    runtimes._load = load_with_faults


if {"oarlock.workers.model_child", "oarlock.workers.contest_child"} & set(sys.orig_argv):
    _install()
