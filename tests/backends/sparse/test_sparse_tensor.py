"""Building sparse tensors, what is refused, and what memory they keep."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from backends.sparse.cases import random_cloud
from oarlock.backends import sparse
from oarlock.backends.sparse import Conv, SparseTensor, rulebook
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.tensors import Coo

ONES = np.ones((3, 3, 1, 1), "float32")


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "uint64"])
def test_raw_indices_are_sorted_and_duplicates_summed(dtype):
    indices = np.array([[1, 0, 1, 0], [200, 7, 200, 3]], dtype)
    x = SparseTensor.from_indices(indices, np.float32([[1], [2], [4], [8]]), (2, 250, 1))
    assert x.indices().tolist() == [[0, 0, 1], [3, 7, 200]]
    assert (x.values.tolist(), x.values.dtype) == ([[8], [2], [5]], np.float32)
    assert x.indices(np.int32).dtype == np.int32


@pytest.mark.parametrize("sparse_dims", [1, 2, 3])
def test_a_coo_comes_back_as_the_same_dense_tensor(sparse_dims):
    dense = np.random.default_rng(0).integers(0, 2, (3, 4, 2)).astype("float64")
    np.testing.assert_array_equal(SparseTensor.from_coo(Coo.from_dense(dense, sparse_dims)).to_dense(), dense)


@pytest.mark.parametrize(
    ("indices", "values", "message"),
    [
        ([[0], [5]], (1, 3), r"Index 5 in dimension 1 is outside .* \[2, 5, 3\]"),
        ([[2], [0]], (1, 3), "Index 2 in dimension 0"),
        ([[1, 1], [0, -1]], (2, 3), "Index -1 in dimension 1"),
        (np.uint64([[0], [2**64 - 1]]), (1, 3), "Index 18446744073709551615"),
        ([[0, 1], [0, 1]], (1, 3), r"have shape \[1, 3\]; expected \[2, 3\]"),
        ([[0], [0]], (1, 4), r"expected \[1, 3\]"),
        ([[0.0], [1.0]], (1, 3), "expected integers"),
        ([0, 1], (2, 3), "one row per sparse dimension"),
        ([[0]] * 4, (1,), "one row per sparse dimension"),
    ],
)
def test_bad_entries_are_refused(indices, values, message):
    with pytest.raises(InvalidInput, match=message):
        SparseTensor.from_indices(np.array(indices), np.ones(values, "float32"), (2, 5, 3))


def test_a_grid_whose_keys_could_overflow_is_refused():
    entry = np.zeros((3, 1), int), np.ones((1, 1), "float32")
    with pytest.raises(TooLarge, match=r"more than 2\^62 cells"):
        SparseTensor.from_indices(*entry, (2, 2**32, 2**32, 1))
    with pytest.raises(TooLarge, match=r"more than 2\^62 cells"):
        Conv(ONES, paddings=[2, 2])(SparseTensor.from_indices(*entry, (1, 2**31, 2**31, 1)))


@pytest.mark.parametrize(
    ("grid", "channels", "message"),
    [((1, 4, 4), 2, "over 1 channels"), ((1, 4, 4, 4), 1, "needs 3 sparse"), ((1, 2, 4), 1, "smaller than")],
)
def test_a_tensor_that_does_not_fit_the_layer_is_refused(grid, channels, message):
    with pytest.raises(InvalidInput, match=message):
        Conv(ONES)(random_cloud(np.random.default_rng(0), grid, channels))


@pytest.mark.parametrize(
    "geometry", [{"strides": [1]}, {"dilations": [0, 1]}, {"paddings": [-1, 0]}], ids=str
)
def test_a_bad_layer_is_refused_when_it_is_built(geometry):
    with pytest.raises(ValueError, match=f"Expected 2 {next(iter(geometry))}"):
        Conv(ONES, **geometry)


def test_tensors_of_different_shapes_are_not_added():
    rng = np.random.default_rng(0)
    with pytest.raises(InvalidInput, match="cannot be added"):
        sparse.add(random_cloud(rng, (1, 4, 6), 1), random_cloud(rng, (1, 6, 4), 1))


@pytest.mark.parametrize("count", [0, 20])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_operation_keeps_the_dtype_and_leaves_its_input_alone(dtype, count):
    rng = np.random.default_rng(0)
    x, other = (random_cloud(rng, (2, 5, 5), 1, dtype, count) for _ in range(2))
    x.values.flags.writeable = False
    two = np.float64([2])
    for y in [
        Conv(ONES, two, subm=True)(x),
        sparse.max_pool(x, [3, 3], paddings=[1, 1]),
        sparse.relu(x),
        sparse.relu6(x),
        sparse.leaky_relu(x, np.float64(0.1)),
        sparse.scale_shift(x, None, two),
        sparse.scale_shift(x, two, two),
        sparse.batch_norm(x, two, two, 1e-5),
        sparse.add(x, x),
        sparse.add(x, other),
    ]:
        assert (y.to_dense().dtype, y.shape, y.nnz > 0) == (dtype, x.shape, count > 0)


def test_layers_on_the_same_sites_search_for_neighbours_once(monkeypatch):
    searches = []
    search = rulebook._blocks
    monkeypatch.setattr(rulebook, "_blocks", lambda *args: searches.append(args) or search(*args))
    x = random_cloud(np.random.default_rng(0), (1, 9, 9), 1, count=30)
    for _ in range(3):
        x = sparse.relu(sparse.add(Conv(ONES, subm=True)(x), x))
    assert len(searches) == 1
    Conv(ONES[:1], subm=True)(x)
    assert len(searches) == 2


def test_rulebooks_go_with_their_tensor_without_a_collection():
    gc.disable()
    try:
        x = random_cloud(np.random.default_rng(0), (1, 9, 9), 1)
        y = Conv(ONES)(Conv(ONES, subm=True)(x))
        sites = weakref.ref(x.sites), weakref.ref(y.sites)
        del x, y
        assert [alive() for alive in sites] == [None, None]
    finally:
        gc.enable()


def test_memory_does_not_follow_the_grid():
    cloud = random_cloud(np.random.default_rng(0), (1, 60, 60), 1, count=2000)

    def peak(side):
        tracemalloc.start()
        try:
            x = SparseTensor.from_indices(cloud.indices(), cloud.values, (1, side, side, 1))
            Conv(ONES, strides=[2, 2])(Conv(ONES, subm=True)(x))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(64)  # Compiles the kernels.
    assert peak(2**30) < 1.2 * peak(64)
