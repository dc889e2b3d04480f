"""A mosec service that reads the same bodies as the other servers, and checks nothing.

Runs in mosec's own environment. mosec takes the command line, so settings come as BENCH_* variables.
"""

import math
import os

import mosec
import numpy as np
import onnxruntime
import orjson
import simdjson


class Inference(mosec.Worker):
    def __init__(self):
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        path = os.environ["BENCH_MODEL"]
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.shape = (1, *self.session.get_inputs()[0].shape[1:])
        self.binary = os.environ["BENCH_ENCODING"] == "binary"
        self.parser = simdjson.Parser()

    def deserialize(self, data):
        if self.binary:  # A worker sees no headers, but the tensor is the end of the body.
            start = len(data) - 4 * math.prod(self.shape)
            return np.frombuffer(data, np.float32, offset=start).reshape(self.shape)
        numbers = self.parser.parse(data).at_pointer("/inputs/0/data").as_buffer(of_type="d")
        return np.frombuffer(numbers).astype(np.float32).reshape(self.shape)

    def forward(self, data):
        if self.max_batch_size == 1:
            return self.session.run(None, {"x": data})[0][0]
        return list(self.session.run(None, {"x": np.concatenate(data)})[0])

    def serialize(self, data):
        output = {"name": "y", "datatype": "FP32", "shape": [1, len(data)], "data": data}
        return orjson.dumps({"outputs": [output]}, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    server = mosec.Server()
    batch = int(os.environ["BENCH_BATCH"])
    server.append_worker(Inference, max_batch_size=batch, max_wait_time=2, route=os.environ["BENCH_ROUTE"])
    server.run()
