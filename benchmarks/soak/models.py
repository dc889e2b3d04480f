"""The models whose versions the soak changes, with requests and the answers that NumPy gives for them."""

import base64
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import onnx.parser
from onnx.numpy_helper import from_array

VARIANTS = 3
"""Each model comes with this many sets of weights, so that an answer from the wrong version shows."""


class Dense:
    """y = x @ first @ second, in ONNX. `hidden` sets its size."""

    def __init__(self, seed=1, hidden=16):
        rng = np.random.default_rng(seed)
        self._first = (rng.normal(size=(16, hidden)) / np.sqrt(hidden)).astype(np.float32)
        self._second = rng.normal(size=(VARIANTS, hidden, 8)).astype(np.float32)
        self._weights = self._first.astype(float) @ self._second

    def write(self, folder, variant, golden_variant):
        self.write_model(folder, variant)
        self.write_golden(folder / "golden/case.npz", golden_variant)

    def write_golden(self, file, variant):
        file.parent.mkdir(exist_ok=True)
        np.savez(file, **self._golden(variant))

    def write_with_nan(self, folder):
        self._save(folder, np.full_like(self._second[0], np.nan))

    def write_model(self, folder, variant):
        self._save(folder, self._second[variant])

    def _save(self, folder, second):
        model = onnx.parser.parse_model(
            """<ir_version: 8, opset_import: ["": 17]>
            dense (float[N, 16] x) => (float[N, 8] y) { h = MatMul(x, first) y = MatMul(h, second) }"""
        )
        model.graph.initializer.extend([from_array(self._first, "first"), from_array(second, "second")])
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / "model.onnx")

    def _golden(self, variant):
        x = np.ones((1, 16), np.float32)
        return {"x": x, "y": self.answer(x, variant).astype(np.float32)}

    def request(self, rng):
        """The dense input, and the `input` to send for it."""
        x = rng.normal(size=(rng.integers(1, 9), 16)).astype(np.float32)
        form = rng.choice(["lists", "b64", "coo"])
        if form == "b64":
            return x, {"shape": x.shape, "b64": base64.b64encode(x).decode()}
        if form == "lists":
            return x, x.tolist()
        x[rng.random(x.shape) < 0.7] = 0
        return x, {"indices": np.argwhere(x).T.tolist(), "values": x[x != 0].tolist(), "shape": x.shape}

    def answer(self, x, variant):
        return x @ self._weights[variant]


class Sparse(Dense):
    """A 3 x 3 submanifold convolution on a sparse input, in Paddle."""

    SIDE, CHANNELS, SLOTS = 12, 2, 8

    def __init__(self, scratch):
        self._folders = [scratch / f"sparse-{variant}" for variant in range(VARIANTS)]
        shape = (VARIANTS, 3, 3, self.CHANNELS, self.CHANNELS)
        self._weights = np.random.default_rng(2).normal(size=shape).astype(np.float32)
        # Importing Paddle would take over this process's signals, and turn on every logger.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as exporter:
            list(exporter.map(self._export, self._folders, self._weights))

    def write_model(self, folder, variant):
        shutil.copytree(self._folders[variant], folder, dirs_exist_ok=True)

    def _export(self, folder, weights):
        import paddle

        grid = [self.SLOTS, self.SIDE, self.SIDE, self.CHANNELS]

        class Net(paddle.nn.Layer):
            def __init__(self):
                super().__init__()
                self.conv = paddle.sparse.nn.SubmConv2D(grid[-1], grid[-1], 3, padding=1, bias_attr=False)
                self.conv.weight.set_value(weights)

            def forward(self, indices, values):
                return self.conv(paddle.sparse.sparse_coo_tensor(indices, values, grid)).to_dense()

        spec = paddle.static.InputSpec
        inputs = [spec([3, -1], "int32", "indices"), spec([-1, self.CHANNELS], "float32", "values")]
        paddle.jit.save(paddle.jit.to_static(Net(), inputs, full_graph=True), str(folder / "model"))

    def _golden(self, variant):
        x = np.ones((1, self.SIDE, self.SIDE, self.CHANNELS), np.float32)
        indices, values = np.argwhere(x.any(-1)).T.astype(np.int32), x.reshape(-1, self.CHANNELS)
        return {"indices": indices, "values": values, "fetch_name_0": self.answer(x, variant)}

    def request(self, rng):
        x = rng.normal(size=(rng.integers(1, 4), self.SIDE, self.SIDE, self.CHANNELS)).astype(np.float32)
        x[rng.random(x.shape[:-1]) > rng.uniform(0, 0.3)] = 0
        points = rng.permutation(np.argwhere(x.any(-1)))
        return x, {"points": points.tolist(), "values": x[tuple(points.T)].tolist(), "shape": x.shape}

    def answer(self, x, variant):
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
        return np.einsum("nhwcij,ijco->nhwo", windows, self._weights[variant]) * x.any(-1, keepdims=True)
