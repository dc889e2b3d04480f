"""The kernels against Paddle's own, on seeded random layers and clouds."""

import numpy as np
import pytest

from backends.sparse.cases import assert_close, random_cloud, random_layer
from oarlock.backends import sparse
from oarlock.backends.sparse import Conv, SparseTensor

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def paddle():
    import paddle

    return paddle


def to_paddle(paddle, x):
    return paddle.sparse.sparse_coo_tensor(x.indices(), x.values, list(x.shape))


def assert_same(ours, theirs):
    assert ours.shape == tuple(theirs.shape)
    np.testing.assert_array_equal(ours.indices(), theirs.indices().numpy())
    assert_close(ours.values, theirs.values().numpy())


def paddle_conv(paddle, x, layer, subm, key=""):
    weight = paddle.to_tensor(layer.weight)
    return paddle._C_ops.sparse_conv3d(
        x, weight, layer.paddings, layer.dilations, layer.strides, 1, subm, key
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("subm", [False, True])
@pytest.mark.parametrize("rank", [2, 3])
def test_convolutions(paddle, rank, subm, dtype):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng, rank, dtype)
        x = random_cloud(rng, layer.random_grid(rng), layer.channels, dtype)
        ours = Conv(layer.weight, subm=subm, **layer.geometry)(x)
        assert_same(ours, paddle_conv(paddle, to_paddle(paddle, x), layer, subm))


def test_max_pool(paddle):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng, 3)
        x = random_cloud(rng, layer.random_grid(rng), layer.channels)
        theirs = paddle._C_ops.sparse_maxpool(
            to_paddle(paddle, x), layer.kernel, layer.paddings, layer.dilations, layer.strides
        )
        assert_same(sparse.max_pool(x, layer.kernel, **layer.geometry), theirs)


def test_residual_blocks_that_share_a_key(paddle):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        ours = random_cloud(rng, (2, 6, 7, 8), 3)
        theirs = to_paddle(paddle, ours)
        for block in range(4):
            layer = paddle.sparse.nn.SubmConv3D(3, 3, 3, key=f"stage{block // 2}")
            layer.bias.set_value(rng.normal(size=3).astype("float32"))
            conv = Conv(layer.weight.numpy(), layer.bias.numpy(), subm=True)
            ours = sparse.relu(sparse.add(ours, conv(ours)))
            theirs = paddle.sparse.nn.functional.relu(paddle.sparse.add(theirs, layer(theirs)))
            assert_same(ours, theirs)


def test_activations(paddle):
    x = random_cloud(np.random.default_rng(0), (2, 5, 6), 4, count=40)
    x = x.with_values(x.values * 5)
    functional = paddle.sparse.nn.functional
    assert_same(sparse.relu(x), functional.relu(to_paddle(paddle, x)))
    assert_same(sparse.relu6(x), functional.relu6(to_paddle(paddle, x)))
    for slope in (0.1, 2.0, -0.5):
        assert_same(sparse.leaky_relu(x, slope), functional.leaky_relu(to_paddle(paddle, x), slope))


@pytest.mark.parametrize("count", [1, 2, 90])
def test_batch_norm_with_batch_statistics(paddle, count):
    rng = np.random.default_rng(count)
    x = random_cloud(rng, (2, 4, 5, 6), 3, count=count)
    scale, shift = rng.normal(size=(2, 3)).astype("float32")
    layer = paddle.sparse.nn.BatchNorm(3, epsilon=1e-3)
    layer.weight.set_value(scale)
    layer.bias.set_value(shift)
    assert_same(sparse.batch_norm(x, scale, shift, 1e-3), layer(to_paddle(paddle, x)))


def test_frozen_batch_norm(paddle):
    rng = np.random.default_rng(0)
    x = random_cloud(rng, (2, 4, 5, 6), 3, count=50)
    mean, variance = rng.uniform(0.5, 2, (2, 3)).astype("float32")
    layer = paddle.sparse.nn.BatchNorm(3, epsilon=1e-3)
    layer._mean.set_value(mean)
    layer._variance.set_value(variance)
    layer.eval()
    scale = 1 / np.sqrt(variance + 1e-3)
    assert_same(sparse.scale_shift(x, scale, -mean * scale), layer(to_paddle(paddle, x)))


def test_add_on_different_sites_and_to_dense(paddle):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, y = (random_cloud(rng, (2, 3, 4, 5), 2) for _ in range(2))
        theirs = paddle.sparse.add(to_paddle(paddle, x), to_paddle(paddle, y))
        assert_same(sparse.add(x, y), theirs)
        assert_close(sparse.add(x, y).to_dense(), theirs.to_dense().numpy())


def test_a_site_whose_values_cancel_stays_active(paddle):
    x = SparseTensor.from_indices(np.array([[0, 0], [1, 2]]), np.float32([[1], [2]]), (1, 4, 1))
    y = SparseTensor.from_indices(np.array([[0, 0], [1, 3]]), np.float32([[-1], [3]]), (1, 4, 1))
    assert_same(sparse.add(x, y), paddle.sparse.add(to_paddle(paddle, x), to_paddle(paddle, y)))


@pytest.mark.parametrize("subm", [False, True])
def test_a_convolution_of_unsorted_and_repeated_indices(paddle, subm):
    rng = np.random.default_rng(0)
    indices, values = rng.integers(0, 4, (4, 200)), rng.normal(size=(200, 2)).astype("float32")
    layer = random_layer(rng, 3, kernel=[3, 3, 3], channels=2, dilations=[1, 1, 1])
    raw = paddle.sparse.sparse_coo_tensor(indices, values, [4, 4, 4, 4, 2])
    ours = SparseTensor.from_indices(indices, values, raw.shape)
    assert_same(Conv(layer.weight, subm=subm, **layer.geometry)(ours), paddle_conv(paddle, raw, layer, subm))
