"""The soak's models, each with requests and the answers that NumPy works out for them."""

import base64
import shutil

import numpy as np
import onnx
from tests.support.onnx_models import save

VARIANTS = 3
"""Each model comes with this many sets of weights, so that an answer from the wrong version shows."""


class Dense:
    """y = x @ weights, in ONNX."""

    def __init__(self, scratch):
        self._folders = [scratch / f"dense-{variant}" for variant in range(VARIANTS)]
        self._weights = np.random.default_rng(1).normal(size=(VARIANTS, 16, 8)).astype(np.float32)
        for folder, weights in zip(self._folders, self._weights, strict=True):
            file = save(folder, "dense (float[N, 16] x) => (float[N, 8] y) { y = MatMul(x, weights) }")
            model = onnx.load(file)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
            onnx.save(model, file)

    def write(self, folder, variant, golden_variant):
        shutil.copytree(self._folders[variant], folder, dirs_exist_ok=True)
        (folder / "golden").mkdir(exist_ok=True)
        np.savez(folder / "golden/case.npz", **self._golden(golden_variant))

    def _golden(self, variant):
        x = np.ones((1, 16), np.float32)
        return {"x": x, "y": self.answer(x, variant)}

    def request(self, rng):
        """The dense input, and the tensor to send for it."""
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
        for folder, weights in zip(self._folders, self._weights, strict=True):
            self._export(folder, weights)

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
