"""The graph guard on both of Paddle's formats."""

import numpy as np
import paddle
import pytest
from paddle import nn, sparse, static
from paddle.base.layer_helper import LayerHelper
from paddle.nn import functional

from backends.paddle.exports import export, export_legacy, files_in
from oarlock.backends.axes.follow import analyse
from oarlock.backends.paddle.model import read_program
from oarlock.backends.paddle.nodes import read_net
from oarlock.spec.merging import merge, split
from support.checked import checked, loaded

formats = pytest.mark.parametrize("save", [export, export_legacy])


def flat_gather(x):
    starts = paddle.arange(paddle.shape(x)[0], dtype="int64") * 4
    return x * paddle.gather(x.flatten(), starts + x.argmax(1)).unsqueeze(1)


def in_a_loop(x):
    def turn(count, value):
        return count + 1, value - value.max(0, keepdim=True)

    return static.nn.while_loop(lambda count, _: count < 2, turn, [paddle.zeros([1], "int64"), x * 2])[1]


def own_columns(x):
    rows = paddle.arange(paddle.shape(x)[0], dtype="int64")
    return x * paddle.gather_nd(x, paddle.stack([rows, x.argmax(1)], -1)).unsqueeze(1)


def attention(x):
    heads = x.reshape([0, 2, 2]).transpose([0, 2, 1])
    weights = functional.softmax(paddle.matmul(heads, heads, transpose_y=True))
    return paddle.matmul(weights, heads).reshape([paddle.shape(x)[0], -1])


MIXING = {
    "mean": lambda x: x - x.mean(0, keepdim=True),
    "max": lambda x: x / x.max(),
    "sum": lambda x: x / paddle.concat(x.tanh().split(2, 1), 1).transpose([1, 0]).sum(-1),
    "softmax": lambda x: functional.softmax(x.reshape([-1, 2]), 0).reshape([-1, 4]),
    "argsort": lambda x: x.sort(0),
    "cumsum": lambda x: x.cumsum(0),
    "flip": lambda x: x.flip(0),
    "slice": lambda x: x - x[:1],
    "matmul": lambda x: x @ paddle.matmul(x, x, transpose_x=True),
    "gather": flat_gather,
    "max in a loop": in_a_loop,
    "mean in a branch": lambda x: static.nn.cond(
        paddle.shape(x)[0] > 9, lambda: x - x.mean(0), lambda: x * 2
    ),
}
APART = {
    "softmax": lambda x: functional.softmax(x - x.mean(1, keepdim=True)),
    "slices": lambda x: paddle.concat([x[:, 2:], x[:, :2].sort(1)], 1),
    "own columns": own_columns,
    "attention": attention,
}


def legacy_op(kind, inputs, dtype="float32", **attrs):
    """Paddle 3 no longer builds every op into a legacy program."""
    helper = LayerHelper(kind)
    result = helper.create_variable_for_type_inference(dtype)
    helper.append_op(type=kind, inputs=inputs, outputs={"Out": result}, attrs=attrs)
    return result


def legacy_max(x, axis):
    return legacy_op("reduce_max", {"X": x}, dim=[axis], keep_dim=True)


def legacy_loop(x):
    go, value = paddle.full([1], True, "bool"), x * 2
    with static.nn.control_flow.While(go).block():
        paddle.assign(value - legacy_max(value, 0), value)
        paddle.assign(paddle.full([1], False, "bool"), go)
    return value + x


LEGACY = {
    "reduce_max": lambda x: x - legacy_max(x, 0),
    "reduce_max in a loop": legacy_loop,
    "gather": lambda x: paddle.gather(x.flatten(), legacy_max(x, 1).astype("int64")),
    "matmul_v2": lambda x: legacy_op("matmul_v2", {"X": x, "Y": x}, trans_x=True),
    "fake_quantize_dequantize_abs_max": lambda x: paddle.nn.quant.quant_layers.FakeQuantAbsMax(name="q")(x),
    **{name: MIXING[name] for name in ("softmax", "cumsum", "flip", "slice")},
    "reduce_mean": MIXING["mean"],
}


def mixing_op(folder):
    found = analyse(read_net(read_program(files_in(folder)).graph)).mixes_rows
    return found and found.split()[0]


@pytest.mark.parametrize("name", MIXING)
def test_an_op_that_works_across_the_batch_is_named(tmp_path, name):
    assert mixing_op(export(tmp_path, lambda x: MIXING[name](x).argmax(1), x=[-1, 4])) == name.split()[0]


@pytest.mark.parametrize("name", LEGACY)
def test_such_an_op_is_named_in_a_legacy_program(tmp_path, name):
    assert mixing_op(export_legacy(tmp_path, LEGACY[name], x=[-1, 4])) == name.split()[0]


@pytest.mark.parametrize("name", APART)
def test_ops_that_keep_rows_apart_pass(tmp_path, name):
    assert mixing_op(export(tmp_path, APART[name], x=[-1, 4])) is None


def test_a_legacy_program_that_keeps_rows_apart_batches(tmp_path):
    export_legacy(tmp_path, lambda x: APART["softmax"](x[:, 1:] - legacy_max(x, 1)), x=[-1, 4])
    assert checked(tmp_path).batching.batches


@formats
def test_random_outputs_get_a_note(tmp_path, save):
    report = checked(save(tmp_path, lambda x: x + paddle.rand(paddle.shape(x)), x=[-1, 4]))
    assert not report.batching.batches
    assert "outputs are random" in report.description.notes[-1]


@pytest.mark.paddle
def test_a_list_of_boxes_is_divided_by_its_counts(tmp_path):
    def detect(x):
        boxes, scores = x[:, :, :4].cumsum(2), x[:, :, 4:].transpose([0, 2, 1])
        kept, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.6, 10, 10, 0.5, False, 1.0, -1)
        return kept, counts

    model, report = loaded(export(tmp_path, detect, x=[-1, 5, 6]))
    assert report.batching.batches, report.batching.reason
    rng = np.random.default_rng(0)
    requests = [{"x": rng.uniform(0, top, (1, 5, 6)).astype(np.float32)} for top in (1, 0.5, 2)]
    shares = split(model.run(merge(requests)), report.description.outputs, [1, 1, 1])
    for share, request in zip(shares, requests, strict=True):
        for name, alone in model.run(request).items():
            np.testing.assert_array_equal(share[name], alone, strict=True)


@pytest.mark.parametrize("columns", [3, 4])
def test_a_model_with_its_own_voxel_encoder_is_warmed_up(tmp_path, columns):
    conv = sparse.nn.SubmConv3D(4, 2, 3)

    def forward(voxels, counts, coords):
        means = voxels.sum(1) / counts.astype("float32").unsqueeze(1)
        coords = coords if columns == 4 else paddle.concat([coords[:, :1] * 0, coords], 1)
        return conv(sparse.sparse_coo_tensor(coords.transpose([1, 0]), means, [1, 4, 8, 8, 4])).to_dense()

    inputs = {"voxels": [-1, 5, 4], "counts": ("int32", [-1]), "coords": ("int32", [-1, columns])}
    report = checked(export(tmp_path, forward, [conv], **inputs))
    assert (report.warmed_up, report.batching.batches) == (True, False)
    assert not any("guess" in note for note in report.description.notes)


def test_a_transformer_layer_batches(tmp_path):
    table, layer = nn.Embedding(50, 8), nn.TransformerEncoderLayer(8, 2, 16)

    def forward(ids, mask):
        return layer(table(ids), (mask.astype("float32").unsqueeze([1, 2]) - 1) * 1e4)

    report = checked(
        export(tmp_path, forward, [table, layer], ids=("int64", [-1, -1]), mask=("int64", [-1, -1]))
    )
    assert report.description.padding, (report.batching.reason, report.description.notes)
