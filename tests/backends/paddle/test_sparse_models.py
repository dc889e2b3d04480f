"""Sparse programs of every build, in both engines."""

import tracemalloc

import numpy as np
import paddle
import pytest
from paddle import nn, sparse

from backends.paddle.exports import (
    EXAMPLES,
    assert_same,
    export,
    export_legacy,
    export_sparse,
    plain_paddle,
    random_coo,
    raw,
    sample_of,
)
from oarlock.errors import InvalidInput, LoadError, TooLarge
from oarlock.spec.description import SparseSource
from oarlock.spec.merging import merge, split
from oarlock.spec.tensors import Coo

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]
both_engines = pytest.mark.parametrize("engine", ["oarlock", "paddle"])

SHAPE = (4, 6, 6, 4)  # As many slots as channels, so that a matching size proves nothing.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def after_conv(folder, ending, layers=(), **options):
    conv = sparse.nn.SubmConv2D(4, 4, 3)
    return export_sparse(folder, lambda x, *rest: ending(conv(x), *rest), [conv, *layers], SHAPE, **options)


def listed(x):
    return x.indices(), x.values()


def test_two_raw_tensors_are_one_sparse_input(load):
    (spec,) = load(EXAMPLES / "voxel-backbone", batching={"max_size": 5}).describe().inputs
    assert (spec.name, spec.dtype, spec.shape) == ("voxels", "float32", (-1, 41, 1600, 1408, 4))
    assert spec.sparse == SparseSource("coors", "int32", transposed=True, dims=4, max_samples=5)
    (spec,) = load(EXAMPLES / "sparse-conv", "paddle").describe().inputs
    assert spec.sparse == SparseSource("indices", "int32", transposed=False, dims=3, max_samples=1)


@both_engines
def test_through_transposes_and_casts(tmp_path, load, rng, engine):
    conv = sparse.nn.Conv2D(4, 2, 3)

    def forward(features, coors):
        indices = coors.astype("int32").transpose([1, 0])
        return listed(conv(sparse.sparse_coo_tensor(indices, features.astype("float32"), list(SHAPE))))

    export(tmp_path, forward, [conv], features=("float64", [-1, 4]), coors=("int64", [-1, 3]))
    backend, coo = load(tmp_path, engine), random_coo(rng, SHAPE, 30, "float64")
    (spec,) = backend.describe().inputs
    assert (spec.dtype, spec.sparse.indices_dtype, spec.sparse.transposed) == ("float64", "int64", True)
    assert_same(
        backend.run({"features": coo}), plain_paddle(tmp_path)(features=coo.values, coors=coo.indices.T)
    )


@both_engines
def test_indices_come_back_in_the_type_that_is_listed(tmp_path, load, rng, engine):
    backend, coo = load(after_conv(tmp_path, listed, index="int64"), engine), random_coo(rng, SHAPE, 30)
    indices, values = backend.describe().outputs
    assert (indices.dtype, indices.split, values.split, values.pair) == (
        "int64",
        "indices",
        "values",
        indices.name,
    )
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo, "int64")))


@pytest.mark.parametrize(
    ("engine", "index"), [("paddle", "int32"), ("oarlock", "int32"), ("oarlock", "int64")]
)
def test_transposed_indices_divide_among_requests(tmp_path, load, rng, engine, index):
    folder = after_conv(
        tmp_path, lambda x: (x.indices().transpose([1, 0]), x.values(), x.to_dense()), index=index
    )
    backend, requests = load(folder, engine), [random_coo(rng, (1, *SHAPE[1:]), count) for count in (5, 9)]
    description = backend.describe()
    assert description.unbatchable is None
    shares = split(backend.run(merge([{"values": coo} for coo in requests])), description.outputs, [1, 1])
    for share, coo in zip(shares, requests, strict=True):
        assert_same(share, list(backend.run({"values": coo}).values()))
        assert next(iter(share.values())).shape[1] == 3


@both_engines
def test_only_outputs_with_a_row_per_sample_are_trimmed(tmp_path, load, rng, engine):
    def ending(x):
        grid = x.to_dense()
        return grid.max(axis=[1, 2]), grid.transpose([3, 1, 2, 0]), grid.sum(axis=[0, 1, 2])

    backend, coo = load(after_conv(tmp_path, ending), engine), random_coo(rng, (2, *SHAPE[1:]), 30)
    description = backend.describe()
    assert [spec.shape for spec in description.outputs] == [(-1, 4), (4, 6, 6, 4), (4,)]
    assert "'fetch_name_1' has no row for each sample" in description.unbatchable
    assert description.inputs[0].sparse.max_samples == 4
    per_sample, *others = plain_paddle(tmp_path)(**raw(coo))
    assert_same(backend.run({"values": coo}), [per_sample[:2], *others])


def dense(ending):
    return lambda x: ending(x.to_dense())


ROW_PER_SAMPLE = {
    "flatten": dense(lambda x: x.flatten(1)),
    "reshape": dense(lambda x: x.reshape([-1, 144])),
    "there and back": dense(lambda x: x.transpose([1, 0, 2, 3]).tanh().transpose([1, 0, 2, 3])),
    "softmax": dense(lambda x: nn.functional.softmax(x, -1)),
    "concat": dense(lambda x: paddle.concat([x, x * 2 + 1], 1)),
    "stack": dense(lambda x: paddle.stack([x, x.abs()], 1)),
    "split": dense(lambda x: x.split(2, 3)[1]),
    "slice": dense(lambda x: x[:, 1:3, 0]),
    "unsqueeze": dense(lambda x: x.unsqueeze(1).squeeze(1)),
    "topk": dense(lambda x: x.flatten(1).topk(3)[0]),
    "gate": dense(lambda x: x * nn.functional.sigmoid(x.mean([1, 2], keepdim=True))),
    "pool": dense(lambda x: nn.functional.max_pool2d(x.transpose([0, 3, 1, 2]), 2)),
}
MIXING = {
    "centred": dense(lambda x: x - x.mean(0, keepdim=True)),
    "softmax": dense(lambda x: nn.functional.softmax(x, 0)),
    "flip": dense(lambda x: x.flip(0)),
    "by slot": dense(lambda x: x + paddle.arange(4, dtype="float32").reshape([4, 1, 1, 1])),
    "gram": dense(lambda x: paddle.matmul(x.flatten(1), x.flatten(1), transpose_y=True)),
    "regrouped": dense(lambda x: x.reshape([2, -1])),
    "values alone": lambda x: x.values(),
    "pooled values": lambda x: (x.indices(), x.values() - x.values().mean(0)),
}


@pytest.mark.parametrize("name", ROW_PER_SAMPLE)
def test_heads_that_keep_samples_apart_take_any_number(tmp_path, load, rng, name):
    backend, reference = load(after_conv(tmp_path, ROW_PER_SAMPLE[name])), plain_paddle(tmp_path)
    assert backend.describe().unbatchable is None
    coo = random_coo(rng, (6, *SHAPE[1:]), 80)
    alone = [reference(**raw(sample_of(coo, sample)))[0][0] for sample in range(6)]
    assert_same(backend.run({"values": coo}), [np.stack(alone)])


@pytest.mark.parametrize("name", MIXING)
def test_heads_that_mix_samples_run_as_exported(tmp_path, load, rng, name):
    backend, coo = load(after_conv(tmp_path, MIXING[name])), random_coo(rng, SHAPE, 50)
    assert backend.describe().unbatchable
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo)))


@both_engines
def test_a_dense_conv_after_to_dense(tmp_path, load, rng, engine):
    head = nn.Conv2D(4, 3, 3)
    after_conv(tmp_path, dense(lambda x: head(x.transpose([0, 3, 1, 2]))), [head])
    backend, coo = load(tmp_path, engine, device="cpu"), random_coo(rng, SHAPE, 30)
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo)))
    assert backend.describe().details["onednn"] == (engine == "oarlock")


@both_engines
def test_a_batch_norm_that_has_seen_training_is_served_unbatched(tmp_path, load, rng, engine):
    norm, coo = sparse.nn.BatchNorm(4, data_format="NHWC"), random_coo(rng, (1, *SHAPE[1:]), 20)
    norm(sparse.sparse_coo_tensor(coo.indices, coo.values, list(SHAPE)))
    backend = load(after_conv(tmp_path, lambda x: norm(x).to_dense(), [norm]), engine)
    description = backend.describe()
    assert "batch statistics" in description.unbatchable
    assert any("batch statistics" in note for note in description.notes)
    assert_same(backend.run({"values": coo}), [plain_paddle(tmp_path)(**raw(coo))[0][:1]])


@both_engines
def test_a_dense_input_beside_a_sparse_one(tmp_path, load, rng, engine):
    after_conv(tmp_path, lambda x, gain: (x.to_dense() * gain, gain * 2, paddle.ones([2])), gain=[4])
    backend, coo, gain = load(tmp_path, engine), random_coo(rng, SHAPE, 30), np.float32([1, 2, 3, 4])
    assert [spec.name for spec in backend.describe().inputs] == ["values", "gain"]
    assert backend.describe().unbatchable
    assert_same(backend.run({"values": coo, "gain": gain}), plain_paddle(tmp_path)(**raw(coo), gain=gain))


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """A feature encoder, indices from coordinates, convs that share a key, and a head on two scales."""
    encoder, head = nn.Linear(3, 4), nn.Conv2D(4, 2, 1)
    convs = nn.Sequential(*(sparse.nn.SubmConv2D(4, 4, 3, key="same") for _ in range(2)))
    down = sparse.nn.Conv2D(4, 4, 2, stride=2)

    def forward(points, where):
        features = nn.functional.relu(encoder(points)).max(axis=1)
        fine = convs(sparse.sparse_coo_tensor((where // 10).transpose([1, 0]), features, list(SHAPE)))
        fine, coarse = (x.to_dense().transpose([0, 3, 1, 2]) for x in (fine, down(fine)))
        return head(nn.functional.max_pool2d(fine, 2) + coarse), fine, features.sum(0)

    folder, layers = tmp_path_factory.mktemp("detector"), [encoder, head, convs, down]
    return export(folder, forward, layers, points=[-1, 5, 3], where=("int32", [-1, 3]))


def detector_inputs(rng, count=40):
    where = random_coo(rng, SHAPE, count).indices.T.astype(np.int32) * 10
    return {"points": rng.normal(size=(count, 5, 3)).astype(np.float32), "where": where}


@both_engines
def test_dense_ops_before_and_after_the_sparse_ones(detector, load, rng, engine):
    backend, inputs = load(detector, engine), detector_inputs(rng)
    description = backend.describe()
    assert [(spec.name, spec.sparse) for spec in description.inputs] == [("points", None), ("where", None)]
    assert "hides the sample index" in description.unbatchable
    assert "runs unbatched" in description.notes[-1]
    expected = plain_paddle(detector)(**inputs)
    assert_same(backend.run(inputs), expected)
    order = rng.permutation(40)
    assert_same(backend.run({name: array[order] for name, array in inputs.items()}), expected)


@both_engines
def test_indices_that_the_graph_computes_are_checked(detector, load, rng, engine):
    backend, inputs = load(detector, engine), detector_inputs(rng)
    for column, wrong in ((0, 4), (1, 6), (2, -1), (2, 10**8)):
        where = inputs["where"].copy()
        where[7, column] = wrong * 10
        with pytest.raises(InvalidInput, match=f"Index {wrong} in dimension {column} is outside"):
            backend.run(inputs | {"where": where})
    with pytest.raises(InvalidInput, match=r"40 indices have shape \[39, 4\]"):
        backend.run(inputs | {"points": inputs["points"][1:]})


def test_entries_that_the_graph_lists_keep_their_order(tmp_path, load):
    def forward(indices, values):
        return (
            sparse.nn.functional.relu(sparse.sparse_coo_tensor(indices, values, [1, 9, 1])).values() + values
        )

    backend = load(export(tmp_path, forward, indices=("int32", [2, -1]), values=[-1, 1]))
    outputs = backend.run({"indices": np.int32([[0, 0], [8, 2]]), "values": np.float32([[1], [5]])})
    assert_same(outputs, [np.float32([[2], [10]])])


def test_an_op_that_the_engine_lacks_is_named(tmp_path, load, rng):
    backend = load(after_conv(tmp_path, lambda x: sparse.tanh(x).to_dense()), device="cpu")
    description, coo = backend.describe(), random_coo(rng, SHAPE, 30)
    assert (description.details["sparse_engine"], description.unbatchable) == ("paddle", None)
    assert "tanh_coo_sp" in description.notes[0]
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo)))
    with pytest.raises(LoadError, match=r"sparse_engine: oarlock cannot be honoured: .*tanh_coo_sp"):
        load(tmp_path, "oarlock", device="cpu")


def test_the_engine_is_not_used_where_it_differs_from_paddle(tmp_path, load, rng):
    """With one key for two windows, Paddle applies the first one's neighbours to both."""
    net = nn.Sequential(*(sparse.nn.SubmConv2D(4, 4, size, key="same") for size in ([1, 3], [3, 1])))
    export_sparse(tmp_path, lambda x: net(x).to_dense(), [net], SHAPE)
    backend, coo = load(tmp_path, device="cpu"), random_coo(rng, SHAPE, 60)
    assert "differs from Paddle's" in backend.describe().notes[0]
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo)))
    with pytest.raises(LoadError, match="differs from Paddle's"):
        load(tmp_path, "oarlock", device="cpu")


def test_a_request_too_slow_for_paddle_is_refused(load, rng):
    backend = load(EXAMPLES / "voxel-backbone", "paddle", device="cpu", max_run_ms=3000)
    description = backend.describe()
    limit = description.inputs[0].sparse.max_points
    assert description.max_batch_points < limit < 50_000
    assert f"{limit} points at most" in description.notes[0]
    shape = (1, 41, 1600, 1408, 4)
    with pytest.raises(TooLarge, match="max_run_ms"):  # Scattered points spread over many more cells.
        backend.run({"voxels": random_coo(rng, shape, limit)})
    assert backend.run({"voxels": random_coo(rng, shape, limit // 50)})["fetch_name_0"].shape == (
        1,
        3,
        100,
        88,
    )


def test_a_grid_past_32_bits_costs_no_memory_and_does_not_overflow(tmp_path, load):
    conv, shape = sparse.nn.SubmConv3D(1, 1, 3), (1, 4000, 4000, 4000, 1)
    backend = load(export_sparse(tmp_path, lambda x: listed(conv(x)), [conv], shape), device="cpu")
    near = Coo(np.array([[0, 0], [1, 1], [1, 1], [1, 2]]), np.float32([[1], [2]]), shape)
    far = Coo(near.indices + np.array([[63], [3990], [3990], [3990]]), near.values, (64, *shape[1:]))
    _, values = plain_paddle(tmp_path)(**raw(near))
    tracemalloc.start()
    outputs = backend.run({"values": far})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(outputs, [far.indices.astype(np.int32), values])
    assert peak < 1 << 20
    with pytest.raises(LoadError, match=r"overflows Paddle's 32-bit numbering; export .* int64"):
        load(tmp_path, "paddle", device="cpu")


def test_paddle_gets_only_the_slots_that_it_can_number(tmp_path, load):
    conv = sparse.nn.SubmConv3D(1, 1, 3)
    export_sparse(tmp_path, lambda x: listed(conv(x)), [conv], (8, 1000, 1000, 1000, 1))
    assert load(tmp_path, "paddle").describe().inputs[0].sparse.max_samples == 2


def test_a_run_holds_fewer_samples_when_each_makes_a_huge_grid(tmp_path, load):
    export_sparse(tmp_path, lambda x: x.to_dense()[:, 0], [], (1, 4096, 4096, 1))
    description = load(tmp_path, device="cpu").describe()
    assert description.inputs[0].sparse.max_samples == 32
    assert "64 MiB for each" in description.notes[1]


def test_a_sparse_tensor_without_a_fixed_shape_is_refused(tmp_path, load):
    with pytest.raises(LoadError, match=r"shape \[-1, 6, 4\], .* export it with a fixed shape"):
        load(export_sparse(tmp_path, listed, [], (-1, 6, 4)))


@both_engines
def test_a_legacy_sparse_program(tmp_path, load, rng, engine):
    shape = (2, 6, 6, 6, 3)

    def forward(values, indices):
        x = sparse.nn.Conv3D(3, 4, 2, stride=2)(sparse.sparse_coo_tensor(indices, values, list(shape)))
        x = sparse.nn.BatchNorm(4, use_global_stats=True)(x)
        return nn.Conv3D(4, 2, 1)(x.to_dense().transpose([0, 4, 1, 2, 3]))

    export_legacy(tmp_path, forward, values=[-1, 3], indices=("int32", [4, -1]))
    backend, coo = load(tmp_path, engine), random_coo(rng, shape, 50)
    assert backend.describe().unbatchable is None
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo)))


@both_engines
def test_a_branch_and_a_loop_in_the_head(tmp_path, load, rng, engine):
    def head(x):
        control, start = paddle.static.nn, [paddle.full([1], 0), x]
        _, total = control.while_loop(lambda turn, _: turn < 3, lambda turn, y: (turn + 1, y + x), start)
        return control.cond(x.sum() > 0, lambda: total * 2, lambda: x * 3)

    backend, coo = load(after_conv(tmp_path, dense(head)), engine), random_coo(rng, SHAPE, 30)
    assert_same(backend.run({"values": coo}), plain_paddle(tmp_path)(**raw(coo)))


@both_engines
def test_a_sparse_matrix_of_plain_numbers(tmp_path, load, engine):
    def forward(indices, values):
        return sparse.sparse_coo_tensor(indices, values, [4, 10]).to_dense().cumsum(1)

    backend = load(export(tmp_path, forward, indices=("int64", [2, -1]), values=[-1]), engine)
    coo = Coo(np.array([[0, 2], [3, 5]]), np.float32([1, 2]), (3, 10))
    assert_same(backend.run({"values": coo}), [coo.to_dense().cumsum(1)])
