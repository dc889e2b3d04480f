"""Seeded random tables as people save them, against the training library on `pandas.read_csv` of each."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

from support.server import Server

CSV = {"content-type": "text/csv"}
TEXTS, NUMBERS = ["coach", "boat", "zip", "code", "member"], ["age", "weight"]
CHOICES = {
    "coach": ["club", "school", "", "NA", "n/a"],
    "boat": [" single", " pair", "eight ", "Paris, Texas"],
    "zip": ["007", "010", "20"],  # pandas reads these as numbers,
    "code": ["007", "7", "A1", ""],  # and these as text.
    "member": ["TRUE", "false"],
}
LIBRARIES, SEEDS = ["sklearn", "lightgbm", "xgboost"], range(3)


def random_table(seed):
    pick, file = random.Random(seed), io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["id", *TEXTS, *NUMBERS])
    for number in range(150):
        numbers = [
            pick.choice(["", "NULL"]) if pick.random() < 0.2 else pick.randrange(400) / 4 for _ in NUMBERS
        ]
        row = [f"{number:04}", *(pick.choice(CHOICES[name]) for name in TEXTS), *numbers]
        writer.writerow([""] * len(row) if seed and 0 < number < 149 and pick.random() < 0.05 else row)
        file.write("\r\n" * (pick.random() < 0.03))
    return file.getvalue()


def as_pandas_reads(text):
    return pd.read_csv(io.StringIO(text)).astype(dict.fromkeys(TEXTS, object))


def fit(library, table, seed):
    import lightgbm
    import xgboost
    from sklearn import compose, impute, linear_model, pipeline, preprocessing

    estimator = {
        "sklearn": linear_model.LogisticRegression(max_iter=1000),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=8, min_child_samples=5, n_jobs=1, verbose=-1),
        "xgboost": xgboost.XGBClassifier(n_estimators=8, n_jobs=1),
    }[library]
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    numbers = impute.SimpleImputer() if library == "sklearn" else "passthrough"
    steps = pipeline.make_pipeline(
        compose.make_column_transformer((encoder, TEXTS), (numbers, NUMBERS)), estimator
    )
    return steps.fit(table[TEXTS + NUMBERS], np.random.default_rng(seed).integers(3, size=len(table)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    import lightgbm
    import xgboost
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
    from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
    from skl2onnx import to_onnx, update_registered_converter
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes as shapes

    options = {"nocl": [True, False], "zipmap": [True, False]}
    update_registered_converter(lightgbm.LGBMClassifier, "LGBM", shapes, convert_lightgbm, options=options)
    update_registered_converter(xgboost.XGBClassifier, "XGB", shapes, convert_xgboost, options=options)
    types = [
        (name, (StringTensorType if name in TEXTS else FloatTensorType)([None, 1]))
        for name in TEXTS + NUMBERS
    ]
    root, models = tmp_path_factory.mktemp("tables"), {}
    for name in (f"{library}-{seed}" for library in LIBRARIES for seed in SEEDS):
        library, seed = name[:-2], int(name[-1])
        models[name] = fit(library, as_pandas_reads(random_table(seed)), seed)
        graph = to_onnx(models[name], initial_types=types, target_opset={"": 18, "ai.onnx.ml": 3})
        (root / name).mkdir()
        (root / name / "model.onnx").write_bytes(graph.SerializeToString())
    with Server(root) as server:
        yield server, models


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_row_gets_the_librarys_answer(trained, library, seed):
    (server, models), text, name = trained, random_table(seed), f"{library}-{seed}"
    table = as_pandas_reads(text)
    expected = models[name].predict_proba(table[TEXTS + NUMBERS])

    results = server.http.post(f"/classify?model={name}&keep=id", content=text, headers=CSV).json()["results"]
    scores = [[each["score"] for each in sorted(row["labels"], key=lambda e: e["index"])] for row in results]
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-5)
    assert not any("unknown" in row for row in results)
    lines = text.splitlines()
    assert all(lines[row["row"] - 1].startswith(row["kept"]["id"] + ",") for row in results)

    reply = server.http.post(
        f"/classify?model={name}&keep=id", content=text, headers=CSV | {"accept": "text/csv"}
    )
    sheet = pd.read_csv(io.BytesIO(reply.content))
    assert list(sheet) == ["id", "label", "0", "1", "2"] and sheet["id"].equals(table["id"])
    np.testing.assert_allclose(sheet[["0", "1", "2"]], expected, rtol=0, atol=1e-5)


def test_a_category_that_the_encoder_never_saw_is_named(trained):
    server, models = trained
    text = "coach,boat,zip,code,member,age,weight\nclub,kayak,0020,7,,30,70\n"
    [result] = server.http.post("/classify?model=sklearn-0", content=text, headers=CSV).json()["results"]
    assert result["unknown"] == ["boat", "member"]
    table = as_pandas_reads(text).assign(code="7")
    assert result["labels"][0]["score"] == pytest.approx(
        models["sklearn-0"].predict_proba(table).max(), abs=1e-5
    )
