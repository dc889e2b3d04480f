"""Wide inputs whose first product is computed from the sparse rows."""

from functools import partial

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import linear_model, naive_bayes, neural_network, pipeline, preprocessing, svm

from oarlock.backends import products
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Coo
from support.checked import loaded
from support.wide_models import random, rows, save

WIDE = 6000
X = rows(12, WIDE, each=200)
WEIGHTS = {"w": random(WIDE, 3), "t": random(3, WIDE, seed=1), "b": random(3, seed=2)}


def as_coo(matrix):
    matrix = matrix.tocoo()
    return Coo(np.array(matrix.coords, np.int64), matrix.data, matrix.shape)


def expect_sparse_like_dense(folder, monkeypatch, **others):
    monkeypatch.setattr(Coo, "to_dense", allowing(3))  # For the comparison with the whole model.
    model, report = loaded(folder)
    assert report.description.details.get("sparse_product"), report.description.notes
    assert any("Sparse rows stay sparse" in note for note in report.description.notes)
    assert report.batching.batches, report.batching.reason
    name = report.description.inputs[0].name
    ours, whole = model.run({name: as_coo(X), **others}), model.run({name: X.toarray(), **others})
    for key, array in whole.items():
        assert ours[key].dtype == array.dtype
        np.testing.assert_allclose(ours[key], array, rtol=1e-3, atol=1e-4)
    return model


def allowing(most_rows, to_dense=Coo.to_dense):
    def guarded(coo):
        assert coo.shape[0] <= most_rows
        return to_dense(coo)

    return guarded


def graph(body, more=""):
    return f"g (float[N, {WIDE}] x{more}) => (float[N, 3] y) {{ {body} }}"


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, w)",
        "h = Gemm<alpha = 0.5, beta = 2.0, transB = 1>(x, t, b) y = Softmax(h)",
        "u = Transpose(t) same = Identity(x) p = MatMul(same, u) q = MatMul(x, w) y = Mul(p, q)",
    ],
)
def test_onnx_products(tmp_path, monkeypatch, body, external):
    expect_sparse_like_dense(save(tmp_path, graph(body), external=external, **WEIGHTS), monkeypatch)


def test_a_dense_input_beside_the_wide_one(tmp_path, monkeypatch):
    folder = save(tmp_path, graph("p = MatMul(x, w) y = Add(p, z)", ", float[N, 3] z"), **WEIGHTS)
    expect_sparse_like_dense(folder, monkeypatch, z=random(12, 3))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (linear_model.LogisticRegression(), 2),
        (linear_model.LogisticRegression(), 3),
        (linear_model.Ridge(), 5),
        (svm.LinearSVC(), 2),
        (naive_bayes.MultinomialNB(), 3),
        (neural_network.MLPClassifier(4, max_iter=3, random_state=0), 3),
        (pipeline.make_pipeline(preprocessing.MaxAbsScaler(), linear_model.LogisticRegression()), 3),
    ],
)
def test_scikit_learn_exports(tmp_path, monkeypatch, estimator, classes):
    estimator.fit(X.toarray(), np.arange(12) % classes)
    (tmp_path / "model.onnx").write_bytes(to_onnx(estimator, X[:1].toarray()).SerializeToString())
    first = next(iter(expect_sparse_like_dense(tmp_path, monkeypatch).run({"X": as_coo(X)}).values()))
    np.testing.assert_allclose(first.ravel(), estimator.predict(X), atol=1e-4)


def test_a_classifier_refuses_a_row_that_would_spoil_its_other_scores(tmp_path):
    estimator = linear_model.LogisticRegression().fit(X, np.arange(12) % 3)
    (tmp_path / "model.onnx").write_bytes(to_onnx(estimator, X[:1].toarray()).SerializeToString())
    with pytest.raises(InvalidInput, match="infinity"):
        loaded(tmp_path)[0].run({"X": as_coo(rows(1, WIDE, each=1) * np.inf)})


@pytest.mark.paddle
@pytest.mark.parametrize(
    "kind", ["linear", "matmul", "static.nn.fc", "legacy fc", "legacy matmul", "legacy matmul_v2"]
)
def test_paddle_products(tmp_path, monkeypatch, kind):
    import paddle

    from backends.paddle.exports import export, export_legacy, legacy_op

    if kind == "linear":
        layer = paddle.nn.Linear(WIDE, 3)
        export(tmp_path, lambda x: paddle.tanh(layer(x)), [layer], x=[-1, WIDE])
    elif kind == "matmul":
        layer = paddle.nn.Linear(3, WIDE, bias_attr=False)
        export(tmp_path, lambda x: paddle.matmul(x, layer.weight, transpose_y=True), [layer], x=[-1, WIDE])
    elif kind == "static.nn.fc":
        export_legacy(tmp_path, lambda x: paddle.static.nn.fc(x, 3, activation="tanh"), x=[-1, WIDE])
    else:

        def product(x):
            weight = partial(paddle.static.create_parameter, dtype="float32")
            if kind == "legacy fc":
                return legacy_op(
                    "fc", {"Input": x, "W": weight([WIDE, 3]), "Bias": weight([3])}, activation_type="relu"
                )
            attrs = {"transpose_Y": True, "alpha": 0.5} if kind == "legacy matmul" else {"trans_y": True}
            return legacy_op(kind.split()[1], {"X": x, "Y": weight([3, WIDE])}, **attrs)

        export_legacy(tmp_path, product, x=[-1, WIDE])
    expect_sparse_like_dense(tmp_path, monkeypatch)


def test_an_input_with_another_use_is_made_dense(tmp_path):
    body = "p = MatMul(x, w) top = ReduceMax<axes = [1]>(x) y = Add(p, top)"
    model, report = loaded(save(tmp_path, graph(body), **WEIGHTS))
    assert "sparse_product" not in report.description.details
    expected = X @ WEIGHTS["w"] + X.toarray().max(axis=1, keepdims=True)
    np.testing.assert_allclose(model.run({"x": as_coo(X)})["y"], expected, atol=1e-4)


def test_a_product_that_disagrees_is_not_used(tmp_path, monkeypatch):
    right = products.Product.of
    monkeypatch.setattr(products.Product, "of", lambda product, rows: right(product, rows) * 1.01)
    model, report = loaded(save(tmp_path, graph("y = MatMul(x, w)"), **WEIGHTS))
    assert "sparse_product" not in report.description.details
    assert "gave another 'y' than the whole model" in report.description.notes[0]
    np.testing.assert_allclose(model.run({"x": as_coo(X)})["y"], X @ WEIGHTS["w"], atol=1e-4)
