"""The physical limit of a model: its multiplications, at the rate at which these cores multiply matrices."""

import json
import tempfile
import time
from math import prod

import numpy as np

_SIDE, _TRIES = 2048, 15


def peak_flops():
    """In fp32, on all cores, at the best of several tries."""
    matrix, seconds = np.ones((_SIDE, _SIDE), np.float32), []
    for _ in range(_TRIES):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * _SIDE**3 / min(seconds)


def flops_of(file, samples):
    """The mean for one sample, in the convolutions and matrix products of the file's own graph."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.log_severity_level = True, 3
    # Weights that have been packed are missing from the profile.
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        options.profile_file_prefix = f"{scratch}/profile"
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        for sample in samples:
            session.run(None, sample)
        with open(session.end_profiling(), "rb") as profile:  # noqa: PTH123
            runs = [
                event["args"] for event in json.load(profile) if "input_type_shape" in event.get("args", {})
            ]
    return sum(map(_flops, runs)) / len(samples)


def _flops(run):
    inputs, outputs = (
        [shape for each in run[f"{side}_type_shape"] for shape in each.values()]
        for side in ("input", "output")
    )
    match run["op_name"]:
        case "Conv":
            return 2 * prod(outputs[0]) * prod(inputs[1][1:])
        case "ConvTranspose":
            return 2 * prod(inputs[0]) * prod(inputs[1][1:])
        case "MatMul" | "Gemm":
            return 2 * prod(outputs[0]) * inputs[0][-1]
    return 0
