"""Sequences of any lengths for a program that pools them."""

import numpy as np
import paddle
import pytest

from backends.paddle.exports import export, export_legacy, legacy_op
from oarlock.errors import InvalidInput
from oarlock.spec.limits import NO_LIMIT
from oarlock.spec.merging import merge
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Ragged
from support.checked import loaded

pytestmark = pytest.mark.paddle

TABLE = np.random.default_rng(0).standard_normal((20, 4), np.float32)


def ragged(rows):
    return Ragged.of(
        np.array([each for row in rows for each in row], np.int64), np.array(list(map(len, rows)))
    )


def legacy_sums(ids):
    ids.desc.set_lod_level(1)
    start = paddle.nn.initializer.Assign(TABLE)
    table = paddle.static.create_parameter([20, 4], "float32", default_initializer=start)
    found = legacy_op("lookup_table", {"Ids": ids, "W": table})
    return legacy_op("sequence_pool", {"X": found}, ("Out", "MaxIndex"), pooltype="SUM", is_test=True)


def json_sums(ids):
    found = paddle.nn.functional.embedding(ids, paddle.to_tensor(TABLE))
    return paddle._C_ops.sequence_pool(found, True, "SUM", 0.0)


@pytest.mark.parametrize("legacy", [True, False])
def test_lod_inputs_are_ragged_and_batch(tmp_path, legacy):
    if legacy:
        export_legacy(tmp_path, legacy_sums, ids=("int64", [-1, 1]))
    else:
        export(tmp_path, json_sums, ids=("int64", [-1]))
    model, report = loaded(tmp_path)
    assert report.batching.batches, report.batching.reason
    signature = Signature(report.description.inputs, report.description.outputs)
    rows = [[4, 9], [], [7], [1, 1, 19], []]
    plain = {"ids": np.array([7, 1, 1, 19]), "ids.lod": np.array([0, 1, 4, 4])}
    requests = [signature.bind(given, NO_LIMIT) for given in ({"ids": ragged(rows[:2])}, plain)]
    (answer,) = model.run(merge(requests)).values()
    np.testing.assert_allclose(answer, [TABLE[row].sum(axis=0) for row in rows], atol=1e-6)
    with pytest.raises(InvalidInput, match="cannot pool 2 rows that have 1 values"):
        signature.bind({"ids": ragged([[3], []])}, NO_LIMIT)


def test_a_lod_that_no_op_reads_leaves_the_input_plain(tmp_path):
    def plain(x):
        x.desc.set_lod_level(1)
        return paddle.static.nn.fc(x, 2)

    assert loaded(export_legacy(tmp_path, plain, x=[-1, 3]))[1].description.inputs[0].ragged is None
