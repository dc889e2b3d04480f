"""Seeded random nets, exported and run through both engines, against Paddle's predictor."""

import numpy as np
import paddle
import pytest
from paddle import nn, sparse

from backends.paddle.exports import assert_same, export_sparse, plain_paddle, random_coo, raw, sample_of
from oarlock.spec.tensors import Coo

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]

SEEDS = range(40)


class RandomNet:
    """A few blocks on a grid so small that most sites touch a border, then one kind of ending."""

    def __init__(self, rng):
        self.rng, self.layers, self.steps = rng, [], []
        self.rank = int(rng.choice([2, 3]))
        self.space, self.channels = rng.integers(4, 9, self.rank), int(rng.integers(1, 5))
        self.shape = (int(rng.integers(1, 4)), *self.space.tolist(), self.channels)
        self.batchable, self.stage = True, 0
        blocks = [self.conv, self.conv, self.subm, self.residual, self.branches, self.pool, self.per_point]
        self.steps.append(rng.choice(blocks[:3])())
        for _ in range(rng.integers(1, 4)):
            self.steps += [rng.choice([self.norm, self.activation])(), rng.choice(blocks)()]
        self.steps.append(rng.choice([self.grid, self.listed, self.head])())

    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return x

    def keep(self, layer):
        self.layers.append(layer)
        return layer

    def window(self):
        rng = self.rng
        kernel, dilation = rng.integers(1, 4, self.rank), rng.choice([1, 1, 2], self.rank)
        stride, reach = rng.integers(1, 3, self.rank), (kernel - 1) * dilation + 1
        padding = np.maximum(rng.integers(0, 2, self.rank), (reach - self.space + 1) // 2)
        self.space = (self.space + 2 * padding - reach) // stride + 1
        self.stage += 1
        return [part.tolist() for part in (kernel, stride, padding, dilation)]

    def layer(self, kind, channels_in, *window, **options):
        bias = None if self.rng.random() < 0.5 else False
        layer = getattr(sparse.nn, f"{kind}{self.rank}D")
        return self.keep(layer(channels_in, self.channels, *window, bias_attr=bias, **options))

    def conv(self):
        before, self.channels = self.channels, int(self.rng.integers(1, 5))
        return self.layer("Conv", before, *self.window())

    def subm(self):
        kernel = self.rng.choice([1, 2, 3, 3, 5], self.rank)
        if (kernel == 2).any():  # Paddle then grows the grid, and matches sites by their number.
            self.batchable, self.space, self.stage = False, self.space + (kernel == 2), self.stage + 1
        return self.layer("SubmConv", self.channels, kernel.tolist())

    def residual(self):
        first, second = (self.layer("SubmConv", self.channels, 3, key=f"k{self.stage}") for _ in range(2))
        return lambda x: sparse.add(second(sparse.nn.functional.relu(first(x))), x)

    def branches(self):
        """Their sites differ."""
        wide, narrow = self.layer("Conv", self.channels, 3, 1, 1), self.layer("SubmConv", self.channels, 3)
        self.stage += 1
        return lambda x: sparse.add(narrow(x), wide(x))

    def pool(self):
        if self.rank == 2:
            return self.conv()
        kernel, stride, padding, dilation = self.window()
        return lambda x: paddle._C_ops.sparse_maxpool(x, kernel, padding, dilation, stride)

    def per_point(self):
        linear = self.keep(nn.Linear(self.channels, self.channels))
        self.stage += 1
        return lambda x: sparse.sparse_coo_tensor(x.indices(), paddle.tanh(linear(x.values())), x.shape)

    def norm(self):
        frozen = bool(self.rng.random() < 0.8)
        self.batchable &= frozen
        layout = "NHWC" if self.rank == 2 else "NDHWC"
        return self.keep(
            sparse.nn.BatchNorm(self.channels, epsilon=0.01, data_format=layout, use_global_stats=frozen)
        )

    def activation(self):
        return self.rng.choice([sparse.nn.ReLU(), sparse.nn.ReLU6(), sparse.nn.LeakyReLU(0.1)])

    def grid(self):
        return lambda x: x.to_dense()

    def listed(self):
        return lambda x: (x.indices(), x.values())

    def head(self):
        """With the batch size written into it."""
        linear = self.keep(nn.Linear(self.channels * int(self.space.prod()), 3))
        return lambda x: (linear(x.to_dense().reshape([self.shape[0], -1])), x.to_dense())


@pytest.mark.parametrize("seed", SEEDS)
def test_both_engines_answer_as_paddle_does(tmp_path, load, seed):
    rng = np.random.default_rng(seed)
    net = RandomNet(rng)
    folder = export_sparse(tmp_path, net, net.layers, net.shape, seed=seed)
    reference = plain_paddle(folder)
    backends = {"oarlock": load(folder), "paddle": load(folder, "paddle")}
    for engine, backend in backends.items():
        description = backend.describe()
        assert description.details["sparse_engine"] == engine, description.notes
        assert (description.unbatchable is None) == net.batchable, description.unbatchable
        for count in (0, 1, 7, 60):
            coo = random_coo(rng, net.shape, count)
            assert_same(backend.run({"values": coo}), reference(**raw(coo)))
    if net.batchable:
        assert_samples_get_their_own_answers(
            backends["oarlock"], reference, random_coo(rng, (7, *net.shape[1:]), 90)
        )


def assert_samples_get_their_own_answers(backend, reference, coo):
    """More samples than the export has slots, against each alone in Paddle."""
    outputs = backend.run({"values": coo})
    specs = backend.describe().outputs
    for sample in range(coo.shape[0]):
        expected = reference(**raw(sample_of(coo, sample)))
        if specs[0].split == "indices":
            indices, values = outputs.values()
            own = sample_of(Coo(indices, values, coo.shape), sample)
            assert_same({"indices": own.indices, "values": own.values}, expected)
        else:
            own = {name: rows[sample] for name, rows in outputs.items()}
            assert_same(own, [rows[0] for rows in expected])
