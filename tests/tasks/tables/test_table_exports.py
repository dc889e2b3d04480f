"""Real exports from scikit-learn, LightGBM and XGBoost, served, against the library's own answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from support.server import Server, arrays

CSV = {"content-type": "text/csv"}
NUMBERS = ["Age", "Income ($)", "2nd score"]

chance = np.random.default_rng(0)
FRAME = pd.DataFrame(chance.normal(size=(200, 3)).round(2).astype(np.float32), columns=NUMBERS)
FRAME["city"] = pd.Series(chance.choice(["Oslo", "Århus", "Paris, Texas"], 200), dtype=object)
MATRIX = FRAME[NUMBERS].to_numpy()
GAPPED = np.where(chance.random(MATRIX.shape) < [0, 0.2, 0.2], np.nan, MATRIX).astype(np.float32)
CLASSES = np.digitize(MATRIX[:, 0] + MATRIX[:, 1] + (FRAME["city"] == "Oslo"), [-0.5, 1])
NAMES = np.array(["low", "middle", "high"])[CLASSES]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    import lightgbm
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from skl2onnx import to_onnx
    from sklearn import compose, ensemble, linear_model, naive_bayes, pipeline, preprocessing

    encode = [("n", preprocessing.StandardScaler(), NUMBERS), ("c", preprocessing.OneHotEncoder(), ["city"])]
    steps = pipeline.make_pipeline(compose.ColumnTransformer(encode), linear_model.LogisticRegression())
    models = {
        "pipeline": steps.fit(FRAME, NAMES),
        "forest": ensemble.RandomForestClassifier(5, random_state=0).fit(MATRIX, CLASSES + 5),
        "bayes": naive_bayes.GaussianNB().fit(MATRIX, NAMES),
        "ridge": linear_model.RidgeClassifier().fit(MATRIX, NAMES),
        "regressor": linear_model.LinearRegression().fit(MATRIX, CLASSES),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(GAPPED, NAMES),
        "xgboost": xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(GAPPED, CLASSES > 0),
    }
    opsets = {"": 18, "ai.onnx.ml": 3}
    graphs = {
        "pipeline": to_onnx(models["pipeline"], FRAME[:1], target_opset=opsets),
        **{
            name: to_onnx(models[name], MATRIX[:1], target_opset=opsets, options={"zipmap": False})
            for name in ("forest", "bayes")
        },
        **{name: to_onnx(models[name], MATRIX[:1], target_opset=opsets) for name in ("ridge", "regressor")},
        "lightgbm": onnxmltools.convert_lightgbm(
            models["lightgbm"], initial_types=[("x", FloatTensorType([None, 3]))]
        ),
        "xgboost": onnxmltools.convert_xgboost(
            models["xgboost"], initial_types=[("x", FloatTensorType([1, 3]))]
        ),
    }
    root = tmp_path_factory.mktemp("tables")
    for name, graph in graphs.items():
        (root / name).mkdir()
        (root / name / "model.onnx").write_bytes(graph.SerializeToString())
    (root / "lightgbm" / "model.yaml").write_text(f"columns: {NUMBERS}")
    return root, models


@pytest.fixture(scope="module")
def server(trained):
    with Server(trained[0]) as server:
        yield server


def check(response, model, rows):
    """Every class has the library's probability, under the library's name, best first."""
    assert response.status_code == 200, response.text
    results = [result["labels"] for result in response.json()["results"]]
    scores = [
        [{each["label"]: each["score"] for each in row}[str(c)] for c in model.classes_] for row in results
    ]
    np.testing.assert_allclose(scores, model.predict_proba(rows), rtol=0, atol=1e-5)
    assert [row[0]["score"] for row in results] == list(map(max, scores))


def as_csv(rows, **options):
    return pd.DataFrame(rows, columns=getattr(rows, "columns", NUMBERS)).to_csv(**{"index": False} | options)


CLASSIFIERS = {"pipeline": FRAME, "forest": MATRIX, "bayes": MATRIX, "lightgbm": GAPPED, "xgboost": GAPPED}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_csv_file_gets_predict_proba(server, trained, name):
    rows = CLASSIFIERS[name]
    check(
        server.http.post(f"/classify?model={name}&match=position", content=as_csv(rows), headers=CSV),
        trained[1][name],
        rows,
    )


def test_records_and_a_european_spreadsheet_get_the_same(server, trained):
    model, shuffled = trained[1]["pipeline"], FRAME.iloc[:, ::-1].rename(columns=str.upper)
    body = {"model": "pipeline", "input": {"rows": shuffled.to_dict("records")}}
    check(server.http.post("/classify", json=body), model, FRAME)
    sheet = "Customers\r\n\r\n" + as_csv(shuffled, index=True, sep=";", decimal=",", lineterminator="\r\n")
    check(
        server.http.post("/classify?model=pipeline", files={"input": ("a.csv", sheet.encode("utf-8-sig"))}),
        model,
        FRAME,
    )


def test_answers_stay_the_same_under_mixed_load(server, trained):
    def ask(number):
        name = list(CLASSIFIERS)[number % len(CLASSIFIERS)]
        rows = CLASSIFIERS[name][number : number + 1 + number % 3]
        if number % 7 == 0:
            reply = server.http.post(
                f"/classify?model={name}&match=position", content=as_csv(rows) + "oops", headers=CSV
            )
            assert reply.status_code == 400
        return (
            server.http.post(f"/classify?model={name}&match=position", content=as_csv(rows), headers=CSV),
            trained[1][name],
            rows,
        )

    with ThreadPoolExecutor(16) as pool:
        for answer in list(pool.map(ask, range(100))):
            check(*answer)


def test_a_regressor_takes_rows_on_predict_and_does_not_classify(server, trained):
    body = {"model": "regressor", "input": {"rows": MATRIX.tolist()}}
    values = arrays(server.http.post("/predict", json=body))["variable"]
    np.testing.assert_allclose(values.ravel(), trained[1]["regressor"].predict(MATRIX), rtol=0, atol=1e-5)
    assert "cannot classify" in server.http.post("/classify", json=body).json()["error"]


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("ridge", [[1, 2, 3]], "decision values, not probabilities"),
        ("bayes", [[1, 2, 3], [1, None, 3]], "Row 2 gets NaN from the model"),
    ],
)
def test_what_is_not_a_probability_is_never_given_as_one(server, name, rows, message):
    reply = server.http.post("/classify", json={"model": name, "input": {"rows": rows}})
    assert reply.status_code == 400
    assert message in reply.json()["error"]
