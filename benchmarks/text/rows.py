"""What ten times as many CSV rows cost on /classify, in time and in the server's memory."""

import json
import statistics
import time

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from benchmarks.failure import BenchmarkError
from benchmarks.servers import oarlock
from benchmarks.text.connections import connect

SIZES = (10_000, 100_000)
COLUMNS = [f"feature_{number}" for number in range(10)]
WEIGHTS = np.random.default_rng(0).normal(size=(len(COLUMNS), 3)).astype(np.float32)
REPEATS = 5
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
rows (float[N, 10] x) => (float[N, 3] probabilities) {
    logits = MatMul(x, w)
    probabilities = Softmax(logits)
}"""


def measure(scratch):
    folder = scratch / "rows"
    folder.mkdir()
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, folder / "model.onnx")
    (folder / "model.yaml").write_text(json.dumps({"columns": COLUMNS, "labels": ["a", "b", "c"]}))
    small, large = (_cost(folder, rows) for rows in SIZES)
    ratios = {"time_ratio": large["ms"] / small["ms"], "memory_ratio": large["peak_mb"] / small["peak_mb"]}
    return {"small": small, "large": large, **ratios}


def _table(rows):
    values = np.random.default_rng(rows).normal(size=(rows, len(COLUMNS))).round(4)
    lines = [COLUMNS, *(map(str, row) for row in values.tolist())]
    return "\n".join(map(",".join, lines)).encode(), values


def _cost(folder, rows):
    """Each size gets a new server, since one that has grown would not have to grow again."""
    body, values = _table(rows)
    with oarlock(folder) as server, connect(server) as connection:
        connection.call("/classify", _table(10)[0], "text/csv")
        reply, peak = server.peak_growth(lambda: connection.call("/classify", body, "text/csv"))
        _check(json.loads(reply)["results"], values)
        seconds = []
        for _ in range(REPEATS):
            sent = time.perf_counter()
            connection.call("/classify", body, "text/csv")
            seconds.append(time.perf_counter() - sent)
    return {"rows": rows, "ms": statistics.median(seconds) * 1e3, "peak_mb": peak}


def _check(results, values):
    powers = np.exp(values @ WEIGHTS)
    best = [result["labels"][0]["score"] for result in results]
    if len(best) != len(values) or not np.allclose(best, powers.max(axis=1) / powers.sum(axis=1), 0, 1e-5):
        raise BenchmarkError("the rows' probabilities are wrong")
