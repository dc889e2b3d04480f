"""Runs inside Triton's Python back end, as `model.py` beside `model.onnx`."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(config["parameters"]["threads"]["string_value"])
        path = Path(__file__).with_name("model.onnx")
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs, self.output = [each["name"] for each in config["input"]], config["output"][0]["name"]

    def execute(self, requests):
        """Every request of the benchmark has one row, and Triton batches only those of one shape."""
        feed = {}
        for name in self.inputs:
            rows = [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            feed[name] = np.concatenate(rows) if len(rows) > 1 else rows[0]
        (answers,) = self.session.run([self.output], feed)
        return [triton.InferenceResponse([triton.Tensor(self.output, answer)]) for answer in answers[:, None]]
