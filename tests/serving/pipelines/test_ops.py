import numpy as np
import pytest
from scipy import special

from oarlock.errors import InvalidInput, ModelError
from oarlock.serving.pipelines.ops import BuiltinOp
from oarlock.serving.pipelines.schema import PipelineStep

X = np.random.default_rng(0).normal(0, 30, (2, 3, 4)).astype(np.float32)


def run(x, labels=None, mask=None, **step):
    return BuiltinOp(PipelineStep(**step), labels).run({"x": x} | ({} if mask is None else {"mask": mask}))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"op": "sigmoid"}, special.expit(X)),
        ({"op": "softmax"}, special.softmax(X, -1)),
        ({"op": "softmax", "axis": 1}, special.softmax(X, 1)),
        ({"op": "argmax", "axis": 1}, X.argmax(1)),
        ({"op": "l2_normalize"}, X / np.linalg.norm(X, axis=-1, keepdims=True)),
        ({"op": "mean_pool"}, X.mean(1)),
        ({"op": "transpose", "perm": [0, 2, 1]}, X.swapaxes(1, 2)),
    ],
)
def test_an_op_gives_the_reference_answer_in_its_dtype(step, expected):
    result = run(X, **step)["output"]
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-30)


def test_extreme_values_stay_finite():
    extreme = np.array([[-1e30, 0, 1e30]], np.float32)
    assert run(extreme, op="sigmoid")["output"].tolist() == [[0, 0.5, 1]]
    assert run(extreme, op="softmax")["output"].tolist() == [[0, 0, 1]]
    np.testing.assert_allclose(run(extreme, op="l2_normalize")["output"], [[-(0.5**0.5), 0, 0.5**0.5]])
    assert run(np.zeros((1, 2), np.float32), op="l2_normalize")["output"].tolist() == [[0, 0]]


@pytest.mark.parametrize("step", [{"op": "argmax"}, {"op": "top_k", "k": 1}])
def test_no_class_is_made_of_nan(step):
    with pytest.raises(ModelError, match="NaN"):
        run(np.float32([[1, np.nan, -np.inf]]), **step)


def test_mean_pool_leaves_out_padding_whatever_it_holds():
    x = np.array([[[1, 2], [3, 4], [np.nan, np.inf]]], np.float32)
    assert run(x, mask=np.array([[1, 1, 0]]), op="mean_pool")["output"].tolist() == [[2, 3]]


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int64"])
def test_top_k_ranks_with_ties_in_order(dtype):
    ranked = run(np.array([[0, 9, 5, 9]], dtype), labels=["a", "b", "c", "d"], op="top_k", k=3)
    assert {name: array.tolist() for name, array in ranked.items()} == {
        "scores": [[9, 9, 5]],
        "indices": [[1, 3, 2]],
        "labels": [["b", "d", "c"]],
    }
    assert ranked["scores"].dtype == dtype


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"op": "softmax", "axis": 3}, "axis 3"),
        ({"op": "top_k", "labels": ["one"]}, "1 labels for 4 classes"),
        ({"op": "mean_pool", "mask": np.ones((2, 1))}, r"mask of shape \[2, 3\]"),
        ({"op": "transpose", "perm": [1, 0]}, "takes 2 dimensions"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        run(X, **arguments)
