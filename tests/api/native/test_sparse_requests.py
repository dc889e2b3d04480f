import numpy as np
import pytest

from oarlock import Coo
from support.server import MODELS

CASE = dict(np.load(MODELS / "sparse-conv" / "golden" / "few-points.npz"))
INDICES, VALUES = CASE["indices"], CASE["values"]
DENSE = Coo(INDICES, VALUES, (1, 32, 32, 3)).to_dense()
ELEMENTS = Coo.from_dense(DENSE, 4)
ROWS = Coo.from_dense(DENSE, 2)


def coo(indices, values, **rest):
    return {
        "values": {"indices": np.asarray(indices).tolist(), "values": np.asarray(values).tolist(), **rest}
    }


@pytest.mark.parametrize(
    "inputs",
    [
        coo(INDICES, VALUES),
        coo(INDICES[:, ::-1], VALUES[::-1], shape=[1, 32, 32, 3]),
        coo(np.tile(INDICES, 2), np.tile(VALUES / 2, (2, 1))),
        coo(ELEMENTS.indices, ELEMENTS.values),
        coo(ROWS.indices, ROWS.values),
        {"values": {"points": INDICES.T.tolist(), "values": VALUES.tolist()}},
        {"values": DENSE},
        {"indices": INDICES[:, ::-1], "values": VALUES[::-1]},
    ],
    ids=["coo", "unsorted", "duplicates", "elements", "rows", "points", "dense", "raw pair"],
)
def test_every_way_to_send_a_sparse_input(examples, inputs):
    np.testing.assert_allclose(examples.predict("sparse-conv", inputs)["output"], CASE["output"], atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "samples"),
    [
        (coo([], []), 1),
        (coo([[], [], []], [], shape=[2, 32, 32, 3]), 2),
        ({"indices": [[], [], []], "values": []}, 1),
        (coo([[2], [0], [0]], [[1, 1, 1]]), 3),
    ],
)
def test_dimension_0_counts_samples(examples, inputs, samples):
    output = examples.predict("sparse-conv", inputs)["output"]
    assert output.shape == (samples, 16, 16, 3)
    assert not output[:2].any()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (coo([[0], [32], [0]], [[1, 1, 1]]), "index 32 is out of range for dimension 1"),
        (coo([[-1], [0], [0]], [[1, 1, 1]]), "negative"),
        (coo([[1], [0], [0]], [[1, 1, 1]], shape=[1, 32, 32, 3]), "index 1 is out of range for dimension 0"),
        (coo([[64], [0], [0]], [[1, 1, 1]]), "65 samples"),
        (coo([[0], [0], [0]], [[1, 1]]), "do not make a tensor"),
        (coo([[0], [0], [0]], [[1, 1, 1]], shape=[1, 64, 64, 3]), "expected shape [-1, 32, 32, 3]"),
        ({"indices": [[0], [0], [32]], "values": [[1, 1, 1]]}, "out of range for dimension 2"),
        ({"indices": [[0, 0], [0, 1], [0, 1]], "values": [[1, 1, 1]]}, "values has 1"),
        ({"indices": [[0], [0]], "values": [[1, 1, 1]]}, "raw tensor 'indices'"),
        ({"values": [[1, 1, 1]]}, "this input is sparse"),
    ],
)
def test_what_would_mislead_or_crash_paddle_is_refused(examples, inputs, message):
    response = examples.post("sparse-conv", inputs)
    assert response.status_code == 400
    assert message in response.json()["error"]
