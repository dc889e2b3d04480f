"""The kernels against a dense convolution that is masked to the active sites."""

import numpy as np
import pytest

from backends.sparse.cases import Layer, assert_close, random_cloud, random_layer
from oarlock.backends.sparse import Conv, SparseTensor, max_pool, rulebook


@pytest.fixture(params=[1, 20, None], ids=["tiny blocks", "a few blocks", "one block"])
def any_block_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(rulebook, "_ROWS_PER_BLOCK", request.param)


def windows(dense, layer, fill):
    """`[samples, *output space, channels, *kernel]`"""
    padded = np.pad(dense, [(0, 0), *((p, p) for p in layer.paddings), (0, 0)], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(layer.kernel, layer.dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=tuple(range(1, dense.ndim - 1)))
    return view[tuple(slice(None, None, step) for step in (1, *layer.strides, 1, *layer.dilations))]


def dense_conv(x, layer):
    return np.tensordot(
        windows(x.to_dense(), layer, 0), np.moveaxis(layer.weight, -2, 0), len(layer.kernel) + 1
    )


def active(x):
    return x.with_values(np.ones((x.nnz, 1), bool)).to_dense()


def reached(x, layer):
    return windows(active(x), layer, False).any(axis=tuple(range(-len(layer.kernel) - 1, 0)))


def as_subm(layer):
    return Layer(layer.weight, [1] * len(layer.kernel), [k // 2 for k in layer.kernel], layer.dilations)


def assert_masked(actual, dense, mask):
    assert actual.shape == dense.shape
    np.testing.assert_array_equal(actual.indices(), np.nonzero(mask))
    assert_close(actual.values, dense[mask])


def cases(rank, dtype="float32", count=30, **fixed):
    """The first has no sites."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng, rank, dtype, **fixed)
        yield layer, random_cloud(rng, layer.random_grid(rng), layer.channels, dtype, None if seed else 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rank", [2, 3])
def test_a_convolution_is_active_wherever_its_window_holds_a_site(rank, dtype, any_block_size):
    for layer, x in cases(rank, dtype):
        bias = np.arange(1, layer.weight.shape[-1] + 1, dtype=dtype)
        y = Conv(layer.weight, bias, **layer.geometry)(x)
        assert_masked(y, dense_conv(x, layer) + bias, reached(x, layer))


@pytest.mark.parametrize(
    "kernel", [[3, 3], [1, 5], [7, 1], [1, 1, 1], [3, 3, 3], [3, 1, 3], [5, 3, 1]], ids=str
)
def test_a_submanifold_convolution_keeps_its_sites(kernel, any_block_size):
    for seed, (layer, x) in enumerate(
        cases(len(kernel), count=10, kernel=kernel, dilations=[1] * len(kernel))
    ):
        rng = np.random.default_rng(seed)
        thin = random_cloud(rng, (3, *rng.integers(1, 4, len(kernel)).tolist()), layer.channels)
        conv = Conv(layer.weight, subm=True, **layer.geometry)
        assert not conv.mixes_samples
        for cloud in (x, thin):
            assert_masked(conv(cloud), dense_conv(cloud, as_subm(layer)), active(cloud)[..., 0])


@pytest.mark.parametrize("rank", [2, 3])
def test_an_even_or_dilated_submanifold_convolution_keeps_cell_numbers(rank, any_block_size):
    seen = 0
    for layer, x in cases(rank, count=60):
        conv = Conv(layer.weight, subm=True, **layer.geometry)
        mask = reached(x, as_subm(layer))
        mask &= np.isin(np.arange(mask.size), np.flatnonzero(active(x))).reshape(mask.shape)
        assert_masked(conv(x), dense_conv(x, as_subm(layer)), mask)
        assert conv.mixes_samples or mask.shape == x.shape[:-1]
        seen += conv.mixes_samples
    assert seen > 15


@pytest.mark.parametrize("rank", [2, 3])
def test_max_pool_ignores_empty_cells(rank, any_block_size):
    for layer, x in cases(rank):
        filled = np.where(active(x), x.to_dense(), np.float32(-np.inf))
        expected = windows(filled, layer, -np.inf).max(axis=tuple(range(-rank, 0)))
        assert_masked(max_pool(x, layer.kernel, **layer.geometry), expected, reached(x, layer))


@pytest.mark.parametrize("side", [2**11, 2**20], ids=["2^35 cells", "2^62 cells"])
@pytest.mark.parametrize("subm", [False, True])
def test_the_far_corner_of_a_huge_grid_behaves_like_a_small_one(side, subm):
    """Moving a cloud by a whole number of strides moves its result, and changes nothing else."""
    rng = np.random.default_rng(side)
    inner = random_cloud(rng, (2, 6, 6, 6), 2, count=150)
    start = np.array([[0], [2], [2], [2]])
    small = SparseTensor.from_indices(inner.indices() + start, inner.values, (2, 8, 8, 8, 2))
    move = np.array([[2], [side - 8], [side - 8], [side - 8]])
    huge = SparseTensor.from_indices(small.indices() + move, small.values, (4, side, side, side, 2))
    weight = rng.normal(size=(3, 3, 3, 2, 3)).astype("float32")
    conv = Conv(weight, strides=[2, 2, 2], paddings=[1, 1, 1], subm=subm)
    moved = move if subm else move // [[1], [2], [2], [2]]
    np.testing.assert_array_equal(conv(huge).indices(), conv(small).indices() + moved)
    assert_close(conv(huge).values, conv(small).values)


def test_a_cloud_of_many_real_blocks():
    rng = np.random.default_rng(0)
    x = random_cloud(rng, (2, 20, 30, 30), 3, count=15000)
    layer = Layer(rng.normal(size=(3, 3, 3, 3, 4)).astype("float32"), [2, 1, 2], [1, 0, 1], [1, 1, 1])
    assert_masked(Conv(layer.weight, **layer.geometry)(x), dense_conv(x, layer), reached(x, layer))
    assert_masked(Conv(layer.weight, subm=True)(x), dense_conv(x, as_subm(layer)), active(x)[..., 0])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("subm", [False, True])
def test_a_sample_that_is_not_finite_leaves_the_others_alone(subm):
    rng = np.random.default_rng(0)
    x = random_cloud(rng, (3, 4, 4), 2, count=48)
    spoiled = x.values.copy()
    spoiled[16:32] = [np.inf, -np.inf]
    conv = Conv(rng.normal(size=(3, 3, 2, 2)).astype("float32"), paddings=[1, 1], subm=subm)
    result = conv(x.with_values(spoiled)).to_dense()
    assert not np.isfinite(result[1]).any()
    assert_close(result[::2], conv(x).to_dense()[::2])
