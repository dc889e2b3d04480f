"""Models of wide features and of bags of ids, and sparse rows for them."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper
from scipy import sparse


def save(folder, graph, manifest="", external=False, **weights):
    """`graph` is in ONNX's text form, and `weights` are its initializers."""
    folder.mkdir(parents=True, exist_ok=True)
    header = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1, "tests": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{graph}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items()
    )
    onnx.save(model, str(folder / "model.onnx"), save_as_external_data=external, location="weights")
    (folder / "model.yaml").write_text(manifest)
    return folder


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rows(count, columns, seed=0, each=30):
    rng = np.random.default_rng(seed)
    places = np.repeat(np.arange(count), each), rng.integers(columns, size=count * each)
    return sparse.csr_array((rng.random(count * each, np.float32), places), (count, columns))


def csr_form(matrix):
    parts = {"indptr": matrix.indptr, "indices": matrix.indices, "values": matrix.data}
    return {key: part.tolist() for key, part in parts.items()} | {"shape": matrix.shape}


def bags(folder, table, has_end=False, then="y = Identity(sums)", manifest=""):
    """Sums of weighted rows of `table`, in a loop over the offsets, as PyTorch exports an EmbeddingBag."""
    edges = "Identity(offsets)" if has_end else "Concat<axis = 0>(offsets, last)"
    graph = f"""bags (int64[V] ids, float[V] weights, int64[B] offsets) => (float[R, 4] y) {{
        edges = {edges}  size = Size(edges)  turns = Sub(size, one)
        sums = Loop(turns, yes) <body = bag (int64 i, bool go) => (bool more, float[4] sum) {{
            more = Identity(go)  at = Unsqueeze(i, first)  next = Add(at, one)
            start = Gather(edges, at)  end = Gather(edges, next)
            own = Slice(ids, start, end)  shares = Slice(weights, start, end)  found = Gather(table, own)
            column = Unsqueeze(shares, second)  scaled = Mul(found, column)
            sum = ReduceSum<keepdims = 0>(scaled, first)
        }}>
        {then}
    }}"""
    manifest += "inputs: {ids: {offsets: offsets}, weights: {offsets: offsets}}"
    constants = {"one": 1, "yes": True, "first": [0], "second": [1], "last": [2**62]}
    return save(folder, graph, manifest, table=table, **constants)
