"""What a row's result carries, rows that are marked, and replies in CSV."""

import csv
import io
import json

import numpy as np
import pytest

import oarlock
from support import onnx_models
from support.server import Server

CSV, IN_CSV = {"content-type": "text/csv"}, {"content-type": "text/csv", "accept": "text/csv"}
SOFTMAX = "g (float[N, 2] x) => (float[N, 2] y) { y = Softmax(x) }"
SUM = """g (float[N, 2] x) => (float[N, 1] y, int64[N] best) {
    y = ReduceL1<axes = [1]>(x) best = ArgMax<axis = 1, keepdims = 0>(x) }"""
STRICT = """g (string[N, 1] city) => (float[N, 1, 2] y) {
    y = ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Rome"], zeros = 0>(city) }"""
GAPPED = "id,a,b\n1,0,0\n,,\n\n3,1,1\n,,\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    settings = {
        "soft": "columns: [a, b]\nlabels: [007, no]",
        "bare": "labels: [x, y]",
        "sum": "columns: [a, b]",
    }
    for name, graph in {"soft": SOFTMAX, "bare": SOFTMAX, "sum": SUM}.items():
        onnx_models.save(root / name, graph)
        (root / name / "model.yaml").write_text(settings[name])
    onnx_models.lookup(root / "ids")
    onnx_models.save(root / "strict", STRICT, opset='17, "ai.onnx.ml": 3')
    # As format 2 stored it: a header for a matrix without names, and no result for the empty row.
    (root / "bare/golden").mkdir()
    (root / "bare/golden/old.csv").write_text("p,q\n0,0\n,\n0,0\n")
    result = {"labels": [{"label": "x", "index": 0, "score": 0.5}]}
    (root / "bare/golden/old.json").write_text(json.dumps({"top_k": 1, "results": [result] * 2}))
    with Server(root) as running:
        yield running


def post(server, url, text, headers=CSV):
    return server.http.post(url, content=text, headers=headers)


def cells_of(reply):
    assert reply.headers["content-type"] == "text/csv; charset=utf-8", reply.text
    assert reply.content.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def test_a_golden_case_of_format_2_still_passes(server):
    assert server.model("bare")["state"] == "ready"


def test_an_empty_row_keeps_its_place_and_is_marked_where_the_model_cannot_answer(server):
    first, empty, last = post(server, "/classify?model=soft&keep=id", GAPPED).json()["results"]
    assert [each["label"] for each in first["labels"]] == ["007", "no"]
    assert [(row["row"], row["kept"]["id"]) for row in (first, empty, last)] == [(2, "1"), (3, ""), (5, "3")]
    assert (empty["code"], "labels" in empty) == ("invalid_input", False) and "Row 3 gets NaN" in empty[
        "error"
    ]


def test_a_bad_row_fails_the_request_unless_it_may_be_marked(server):
    text = "id,a,b\n1,0,0\n2,oops,0\n3,1\n4,,1\n5,0,9\n"
    assert "Row 3, column 'a'" in post(server, "/classify?model=soft", text).json()["error"]
    results = post(server, "/classify?model=soft&on_error=mark&keep=id&top_k=1", text).json()["results"]
    assert [row["kept"]["id"] for row in results] == list("12345")
    assert [row.get("error", "")[:9] for row in results] == ["", "Row 3, co", "Row 4 has", "Row 5 get", ""]
    assert results[-1]["labels"][0]["label"] == "no"
    assert (
        "lacks the column" in post(server, "/classify?model=soft&on_error=mark", "a,c\n1,2").json()["error"]
    )


@pytest.mark.parametrize("route", ["/classify?model=soft", "/predict?model=sum"])
def test_a_table_of_only_bad_rows_is_answered_with_their_errors(server, route):
    results = post(server, f"{route}&on_error=mark", "a,b\nx,1\n").json()["results"]
    assert [(row["row"], row["code"]) for row in results] == [(2, "invalid_input")]
    assert cells_of(post(server, f"{route}&on_error=mark", "a,b\nx,1\n", IN_CSV))[1][-1].startswith("Row 2")


def test_records_are_kept_and_marked_too(server):
    rows = [{"a": 1, "id": 1}, {"id": 7.5, "a": 0, "b": 1}, {"id": 1 << 70, "a": 0, "b": 1}, 5]
    body = {"model": "soft", "input": {"rows": rows}, "keep": ["id"], "on_error": "mark"}
    results = server.http.post("/classify", json=body).json()["results"]
    assert [(row["row"], row["kept"]["id"], "error" in row) for row in results] == [
        (1, 1, True),
        (2, 7.5, False),
        (3, None, True),
        (4, None, True),
    ]


def test_rows_that_the_runtime_fails_on_are_found(server):
    text = "ids\n" + "".join("9\n" if row in (3, 700) else f"{row % 4}\n" for row in range(1000))
    assert post(server, "/predict?model=ids", text).status_code == 422
    reply = post(server, "/predict?model=ids&on_error=mark", text).json()
    assert [(row["row"], row["code"]) for row in reply["results"] if "error" in row] == [
        (5, "model_error"),
        (702, "model_error"),
    ]
    assert reply["outputs"]["y"]["data"] == [
        "NaN" if row in (3, 700) else row % 4 * 10 + 10 for row in range(1000)
    ]


def test_a_category_that_the_encoder_refuses_is_named_with_its_row(server):
    error = post(server, "/predict?model=strict", "city\nOslo\nBern\n").json()["error"]
    assert "Row 3, column 'city': the model's encoder refuses 'Bern'" in error


def test_on_predict_a_marked_row_has_no_value_that_could_pass_for_an_answer(server):
    outputs = post(server, "/predict?model=sum", GAPPED).json()["outputs"]
    assert (outputs["y"]["data"], outputs["best"]["data"]) == ([[0], ["NaN"], [2]], [0, None, 0])
    as_file = CSV | {"accept": "application/x-npz"}
    assert "'best' has no NaN" in post(server, "/predict?model=sum", GAPPED, as_file).json()["error"]
    reply = post(server, "/predict?model=sum&outputs=y", GAPPED, as_file)
    assert reply.headers["x-oarlock-marked"] == "1" and np.isnan(
        np.load(io.BytesIO(reply.content))["y"][1, 0]
    )
    header, first, empty, _ = cells_of(post(server, "/predict?model=sum&keep=id", GAPPED, IN_CSV))
    assert (header, first, empty[:3]) == (["id", "y", "best", "error"], ["1", "0.0", "0", ""], [""] * 3)


def test_a_kept_cell_stays_text_in_a_spreadsheet(server):
    typed = ["=1+1", "+1+1", "@SUM(A1)", " =A1", "-2+3", "\t=1", "-3.5", 'say "Århus",\nplease', " 007"]
    csv.writer(file := io.StringIO()).writerows([["=name", "a", "b"], *([cell, 0, 1] for cell in typed)])
    header, *rows = cells_of(post(server, "/classify?model=soft&keep==name&top_k=1", file.getvalue(), IN_CSV))
    assert header == ["'=name", "label", "007", "no"]
    assert [row[0] for row in rows] == [f"'{cell}" for cell in typed[:6]] + typed[6:]
    assert rows[0][1] == "no" and float(rows[0][3]) == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_header_for_a_matrix_without_names_needs_a_word(server):
    assert "match=position" in post(server, "/classify?model=bare", "p,q\n0,1\n").json()["error"]
    reply = post(server, "/classify?model=bare&match=position&keep=id", "p,id,q\n0,r1,1\n")
    assert [(row["kept"], row["labels"][0]["label"]) for row in reply.json()["results"]] == [
        ({"id": "r1"}, "y")
    ]
    with oarlock.Client(server.url) as client:
        assert client.predict("bare", rows=b"p,q\n0,0\n", match="position")["y"].tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("terms", [{"params": {"keep": "a"}}, {"headers": {"accept": "text/csv"}}])
def test_what_is_for_rows_is_refused_for_tensors(server, terms):
    reply = server.http.post("/predict", json={"model": "sum", "input": [[1, 2]]}, **terms)
    assert reply.status_code == 400 and "is for table rows" in reply.text
