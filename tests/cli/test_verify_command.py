import json
import shutil

import numpy as np
import pytest

from support import onnx_models
from support.server import MODELS, ROOT

X = np.array([[1, 2, 3]], np.float32)


def test_cases_are_recorded_then_fail_and_are_replaced_only_on_request(oarlock, tmp_path):
    onnx_models.scale(tmp_path / "net/1", 2)
    np.save("small.npy", X)
    np.savez("large.npz", x=X * 10)
    assert oarlock("verify", "net", "--record", "small.npy", "large.npz").status == 0
    golden = tmp_path / "net/1/golden"
    assert np.load(golden / "large.npz")["y"].tolist() == [[20, 40, 60]]

    onnx_models.scale(tmp_path / "net/1", 3)
    X.tofile(golden / "lite.bin")
    (golden / "lite.out").write_text("y 2 1 3\n2 4 6.5\n")
    failed = oarlock("verify", "net", "--json")
    errors = {case["case"]: case["largest_difference"] for case in failed.json["models"][0]["golden"]}
    assert failed.status == 1 and errors == {"large": 30, "lite": 2.5, "small": 3}

    refused = oarlock("verify", "net", "--record", "small.npy")
    assert refused.status == 2 and "--force" in refused.err
    assert np.load(golden / "small.npz")["y"].tolist() == [[2, 4, 6]]

    assert oarlock("verify", "net", "--record", "--force").status == 0
    assert sorted(path.name for path in golden.iterdir()) == ["large.npz", "lite.npz", "small.npz"]
    assert np.load(golden / "lite.npz")["y"].tolist() == [[3, 6, 9]]


def test_a_broken_newest_version_fails_though_a_server_would_fall_back(oarlock, tmp_path):
    onnx_models.scale(tmp_path / "net/1")
    (tmp_path / "net/2").mkdir()
    ran = oarlock("verify", "net")
    assert ran.status == 1 and "version 1: ok" in ran.out and "version 2: FAILED" in ran.out
    assert "its answers were not checked" in ran.out


def test_an_image_is_recorded_with_the_models_settings_and_layout(oarlock, tmp_path):
    graph = "g (float[N, 3, 3, 3] x) => (float[N, 3, 3, 3] y) { y = Identity(x) }"
    onnx_models.save(tmp_path / "net", graph)
    settings = "{inputs: {x: {image: {layout: NCHW, mean: [0, 10, 20]}}}, golden: {output_layout: NHWC}}"
    (tmp_path / "net/model.yaml").write_text(settings)
    assert oarlock("verify", "net", "--record", ROOT / "examples/digit.png").status == 0
    case = np.load("net/golden/digit.npz")
    assert case["x"][0, 2].max() <= -19 and np.array_equal(case["y"], case["x"].transpose(0, 2, 3, 1))


def test_a_sparse_case_is_recorded_as_the_raw_pair(oarlock, tmp_path):
    shutil.copytree(MODELS / "voxel-backbone", "net", ignore=shutil.ignore_patterns("golden"))
    shipped = np.load(MODELS / "voxel-backbone/golden/one-patch.npz")
    np.savez("cloud.npz", indices=shipped["coors"].T, values=shipped["voxels"])
    assert oarlock("verify", "net", "--record", "cloud.npz").status == 0
    case = np.load("net/golden/cloud.npz")
    assert sorted(case["coors"].tolist()) == sorted(shipped["coors"].tolist())
    np.testing.assert_allclose(case["heatmap"][0], shipped["heatmap"][0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("body", "given", "status", "message"),
    [
        ("y = RandomUniformLike(x)", X, 1, "a second run gave another answer"),
        ("y = Relu(x)", X[:, :2], 2, "x.npy is no input for net"),
    ],
)
def test_nothing_is_recorded_that_would_keep_the_model_from_loading(
    oarlock, tmp_path, body, given, status, message
):
    onnx_models.save(tmp_path / "net", f"g (float[N, 3] x) => (float[N, 3] y) {{ {body} }}")
    np.save("x.npy", given)
    ran = oarlock("verify", "net", "--record", "x.npy")
    assert ran.status == status and message in ran.err and not (tmp_path / "net/golden").exists()


def test_two_models_are_compared_under_a_tolerance(oarlock, tmp_path):
    onnx_models.scale(tmp_path / "a", 2)
    graph = "g (float[N, 3] p) => (float[N, 3] q) { k = Constant<value = float {2.5}>() q = Mul(p, k) }"
    onnx_models.save(tmp_path / "b", graph)
    np.save("x.npy", X)
    apart = oarlock("verify", "a", "--against", "b", "x.npy", "--json")
    assert apart.status == 1
    assert apart.json["comparison"]["outputs"] == [
        {"output": "y", "largest": 1.5, "worst_input": "x.npy", "relative": 0.25, "within_tolerance": False}
    ]
    close = oarlock("verify", "a", "--against", "b", "--rtol", 0.26)
    assert close.status == 0 and "on 3 inputs" in close.out and "The models agree" in close.out


def test_nan_against_a_number_is_a_difference(oarlock, tmp_path):
    onnx_models.scale(tmp_path / "a")
    onnx_models.save(tmp_path / "b", "g (float[N, 3] x) => (float[N, 3] y) { y = Log(x) }")
    ran = oarlock("verify", "a", "--against", "b", "--atol", 1e30, "--json")
    assert ran.status == 1 and ran.json["comparison"]["outputs"][0]["largest"] == "Infinity"


def test_a_pipelines_folder_is_checked_with_the_models_beside_it(oarlock, tmp_path):
    onnx_models.scale(tmp_path / "double")
    (tmp_path / "unrelated-and-broken").mkdir()
    (tmp_path / "chain").mkdir()
    (tmp_path / "chain/pipeline.yaml").write_text("steps: [{model: double}, {op: argmax}]")
    np.save("x.npy", X)
    ran = oarlock("verify", "chain", "--record", "x.npy", "--json")
    (model,) = ran.json["models"]
    assert ran.status == 0 and [case["case"] for case in model["golden"]] == ["x"]
    assert np.load("chain/golden/x.npz")[model["golden"][0]["output"]].tolist() == [2]


def test_a_tasks_cases_run_from_any_folder_and_a_misspelt_one_is_named(oarlock, tmp_path):
    onnx_models.scale(tmp_path / "m")
    (tmp_path / "m/labels.txt").write_text("a\nb\nc")
    (tmp_path / "m/model.yaml").write_text("labels: labels.txt")
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/one.csv").write_text("1,5,2")

    def verified(**case):
        (tmp_path / "cases/one.json").write_text(json.dumps(case))
        return oarlock("verify", "m", "--cases", "cases")

    results = [{"labels": [{"label": "b"}]}]
    assert verified(top_k=1, results=results).status == 0
    assert "with a list of `results`" in verified(top_k=1, result=results).out
    assert "`top_k` cannot be 'all'" in verified(top_k="all", results=results).out
