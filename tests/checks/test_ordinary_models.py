"""Models that their runtime loads are served, whatever becomes of made-up input."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from oarlock.checks.warm_up import warm_up
from oarlock.errors import LoadError, ModelError
from oarlock.spec.description import Description, InputSpec
from support import onnx_models
from support.checked import checked, loaded

REFUSING = {
    "shape": ("g (float[6] x, int64[2] s) => (float[H, W] y) { y = Reshape(x, s) }", False),
    "integer division": ("g (int64[N, 32] a, int64[N, 32] b) => (int64[N, 32] y) { y = Div(a, b) }", True),
    "scales": (
        'g (float[1, 1, 4, 4] x, float[4] s) => (float[] y) { y = Resize<mode = "linear">(x, , s) }',
        True,
    ),
}


@pytest.mark.parametrize("name", REFUSING)
def test_made_up_input_that_fails_is_a_note(tmp_path, name):
    graph, warmed_up = REFUSING[name]
    report = checked(onnx_models.save(tmp_path, graph).parent)
    assert report.warmed_up == warmed_up
    assert "first guess" in report.description.notes[0]


def test_a_fault_of_the_runtime_still_fails_the_load():
    def run(_):
        raise ModelError("(Unimplemented) ConvertPirAttribute2RuntimeAttribute not support.")

    with pytest.raises(LoadError, match="failed in the runtime"):
        warm_up(run, Description("cpu", (InputSpec("x", "float32", (-1, 3)),), ()))


def test_strict_categories_are_found_in_the_graph(tmp_path):
    node = helper.make_node(
        "OneHotEncoder", ["c"], ["y"], domain="ai.onnx.ml", cats_strings=["r", "b"], zeros=0
    )
    given = helper.make_tensor_value_info("c", TensorProto.STRING, ["N"])
    graph = helper.make_graph(
        [node], "g", [given], [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    )
    save(
        tmp_path, helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 2)], ir_version=8)
    )
    model, report = loaded(tmp_path)
    assert report.batching.batches
    assert "own ids and words" in report.description.notes[0]
    assert model.run({"c": np.array(["b"], object)})["y"].tolist() == [[0, 1]]


def save(folder, model):
    (folder / "model.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    "classifier", [RandomForestClassifier(3, random_state=0), GaussianNB(), KNeighborsClassifier(3)]
)
def test_a_classifier_gives_scores_in_the_order_of_its_classes_and_batches(tmp_path, classifier, zipmap):
    rows = np.random.default_rng(0).normal(50_000, 1000, (40, 3)).astype(np.float32)
    classifier.fit(rows, np.array(["low", "right", "high"])[rows.argmax(1)])
    save(tmp_path, to_onnx(classifier, rows, options={"zipmap": zipmap}, target_opset=18))
    model, report = loaded(tmp_path)
    assert report.description.details["classes"] == ["high", "low", "right"]
    assert report.batching.batches, report.batching.reason
    labels, scores = model.run({"X": rows}).values()
    assert labels.tolist() == classifier.predict(rows).tolist()
    np.testing.assert_allclose(scores, classifier.predict_proba(rows), atol=1e-3)


def test_tf_idf_needs_no_english_locale_and_batches(tmp_path):
    steps = make_pipeline(TfidfVectorizer(), LogisticRegression())
    steps.fit(["good film", "fine cast", "dull film", "poor cast"], [1, 1, 0, 0])
    save(tmp_path, to_onnx(steps, initial_types=[("text", StringTensorType([None, 1]))], target_opset=18))
    model, report = loaded(tmp_path)
    assert report.batching.batches, report.batching.reason
    _, scores = model.run({"text": np.array([["GOOD cast"], ["dull Film"]], object)}).values()
    np.testing.assert_allclose(scores, steps.predict_proba(["GOOD cast", "dull Film"]), atol=1e-6)
