"""A wide linear model: sparse rows against the same rows made dense, and what ten times as many cost."""

import base64
import io
import statistics
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import orjson
from onnx import numpy_helper
from scipy import sparse

from benchmarks.failure import BenchmarkError
from benchmarks.servers import oarlock
from benchmarks.text.connections import connect
from oarlock.backends.base import LoadSpec, ModelFiles
from oarlock.backends.model import Model
from oarlock.spec.manifest import Manifest
from oarlock.spec.tensors import Coo

COLUMNS, CLASSES, NON_ZEROS = 1_000_000, 4, 30
COMPARED_ROWS = 12  # Dense, they are 46 MiB, near the most that a body may hold.
FULL_BATCH = 64
GROWING_ROWS = (2_000, 20_000, 200_000)
LEAST_REPEATS, LEAST_SECONDS = 5, 0.5
GRAPH = f"""<ir_version: 8, opset_import: ["": 17]>
wide (float[N, {COLUMNS}] x) => (float[N, {CLASSES}] y) {{
    logits = MatMul(x, w)
    y = Softmax(logits)
}}"""


def measure():
    weights = np.random.default_rng(0).standard_normal((COLUMNS, CLASSES), np.float32)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        (folder := Path(scratch) / "wide").mkdir()
        model = onnx.parser.parse_model(GRAPH)
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        onnx.save(model, folder / "model.onnx")
        (folder / "model.yaml").write_text("{runtime: native, threads: 1}")
        costs = [_cost(folder, weights, rows) for rows in GROWING_ROWS]
        return {
            "columns": COLUMNS,
            "non_zeros_per_row": NON_ZEROS,
            "over_http": _over_http(folder, weights),
            "in_process": _in_process(folder, weights, Path(scratch)),
            "growth": costs,
            "time_ratios": [large["ms"] / small["ms"] for small, large in pairwise(costs)],
            "memory_ratios": [large["peak_mb"] / small["peak_mb"] for small, large in pairwise(costs)],
        }


def _rows(count):
    rng = np.random.default_rng(count)
    places = np.repeat(np.arange(count), NON_ZEROS), rng.integers(COLUMNS, size=count * NON_ZEROS)
    places = tuple(each.astype(np.int32) for each in places)  # As scikit-learn makes them.
    return sparse.csr_array((rng.random(count * NON_ZEROS, np.float32), places), (count, COLUMNS))


def _check(answer, rows, weights):
    powers = np.exp(rows @ weights)
    if not np.allclose(answer, powers / powers.sum(axis=1, keepdims=True), 0, 1e-4):
        raise BenchmarkError("the wide model's answer is wrong")


def _median_ms(call):
    seconds = []
    while len(seconds) < LEAST_REPEATS or sum(seconds) < LEAST_SECONDS:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds) * 1e3


def _compared(sparse_call, dense_call, rows, weights):
    for call in (sparse_call, dense_call):
        _check(call(), rows, weights)
    sparse_ms, dense_ms = _median_ms(sparse_call), _median_ms(dense_call)
    return {
        "rows": rows.shape[0],
        "sparse_ms": sparse_ms,
        "dense_ms": dense_ms,
        "speedup": dense_ms / sparse_ms,
    }


def _as_json(rows):
    form = {"indptr": rows.indptr, "indices": rows.indices, "values": rows.data, "shape": rows.shape}
    return orjson.dumps(
        {"input": form, "output_format": "b64"}, option=orjson.OPT_SERIALIZE_NUMPY
    ), "application/json"


def _as_file(rows):
    file, is_sparse = io.BytesIO(), sparse.issparse(rows)
    if is_sparse:
        sparse.save_npz(file, rows, compressed=False)
    else:
        np.save(file, rows)
    return file.getvalue(), "application/x-npz" if is_sparse else "application/x-npy"


def _poster(connection, rows, encode=_as_file):
    body, kind = encode(rows)

    def post():
        output = orjson.loads(connection.call("/predict?output_format=b64", body, kind))["outputs"]["y"]
        return np.frombuffer(base64.b64decode(output["b64"]), np.float32).reshape(output["shape"])

    return post


def _over_http(folder, weights):
    rows = _rows(COMPARED_ROWS)
    with oarlock(folder) as server, connect(server) as connection:
        dense = _poster(connection, rows.toarray())
        forms = {"json": _as_json, "npz": _as_file}
        return {
            name: _compared(_poster(connection, rows, encode), dense, rows, weights)
            for name, encode in forms.items()
        }


def _in_process(folder, weights, cache):
    """The model's run alone, with no body to read."""
    model = Model(LoadSpec(ModelFiles("onnx", folder / "model.onnx"), Manifest(), cache))
    rows = _rows(FULL_BATCH)
    entries = rows.tocoo()
    forms = Coo(np.array(entries.coords, np.int64), entries.data, rows.shape), rows.toarray()
    return _compared(*(partial(lambda x: model.run({"x": x})["y"], form) for form in forms), rows, weights)


def _cost(folder, weights, count):
    """Each size gets a new server, since one that has grown would not have to grow again."""
    rows = _rows(count)
    with oarlock(folder) as server, connect(server) as connection:
        _poster(connection, _rows(2))()
        answer, peak = server.peak_growth(post := _poster(connection, rows))
        _check(answer, rows, weights)
        return {"rows": count, "ms": _median_ms(post), "peak_mb": peak}
