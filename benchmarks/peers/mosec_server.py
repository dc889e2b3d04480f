"""A mosec service that reads the same JSON bodies as the other servers, and checks nothing.

Runs in mosec's own environment. mosec takes the command line, so settings come as BENCH_* variables.
"""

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
        self.parser = simdjson.Parser()

    def deserialize(self, data):
        document = self.parser.parse(data)
        numbers = document.at_pointer("/inputs/0/data").as_buffer(of_type="d")
        return document["id"], np.frombuffer(numbers).astype(np.float32).reshape(self.shape)

    def forward(self, data):
        if self.max_batch_size == 1:
            return data[0], self.session.run(None, {"x": data[1]})[0][0]
        ids, rows = zip(*data, strict=True)
        return list(zip(ids, self.session.run(None, {"x": np.concatenate(rows)})[0], strict=True))

    def serialize(self, data):
        request_id, answer = data
        output = {"name": "y", "datatype": "FP32", "shape": [1, len(answer)], "data": answer}
        return orjson.dumps({"id": request_id, "outputs": [output]}, option=orjson.OPT_SERIALIZE_NUMPY)


if __name__ == "__main__":
    server = mosec.Server()
    batch = int(os.environ["BENCH_BATCH"])
    server.append_worker(Inference, max_batch_size=batch, max_wait_time=2, route=os.environ["BENCH_ROUTE"])
    server.run()
