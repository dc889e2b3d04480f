import base64
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.server import arrays

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "string"]
MATRIX = np.array([[0, 1.5, 0], [2, 0, 0]], np.float32)


def send(server, model, tensor_text, padding=0):
    """Padding moves the same request onto the parser for larger bodies, or into the reader process."""
    return server.http.post(
        "/predict", content=f'{{"model": "{model}", "input": {tensor_text}{" " * padding}}}'
    )


def refusal(response, status=400, code="invalid_input"):
    assert (response.status_code, response.json().get("code")) == (status, code), response.text
    assert response.json().keys() == {"error", "code"}
    return response.json()["error"]


every_parser = pytest.mark.parametrize("padding", [0, 10_000, 5_000_000])


@pytest.mark.parametrize(
    "tensor",
    [
        MATRIX.tolist(),
        {"data": MATRIX.tolist()},
        {"dtype": "float32", "shape": [2, 3], "data": MATRIX.ravel().tolist()},
        {"dtype": "FP32", "shape": [2, 3], "data": MATRIX.tolist()},
        {"dtype": "float", "shape": [2, 3], "b64": base64.b64encode(MATRIX).decode()},
        {
            "dtype": "float64",
            "shape": [2, 3],
            "b64": base64.encodebytes(MATRIX.astype(float).tobytes()).decode(),
        },
        {"indices": [[0, 1], [1, 0]], "values": [1.5, 2], "shape": [2, 3]},
        {"points": [[1, 0], [0, 1]], "values": [2, 1.5], "shape": [2, 3]},
        {"points": [[1, 0], [0, 1], [1, 0]], "values": [3, 1.5, -1], "shape": [2, 3]},
        {"indices": [[1, 0]], "values": MATRIX[::-1].tolist(), "shape": [2, 3]},
    ],
)
@every_parser
def test_every_form_gives_the_same_tensor(plain, tensor, padding):
    assert arrays(send(plain, "float32", json.dumps(tensor), padding))["y"].tolist() == MATRIX.tolist()


@pytest.mark.parametrize(
    ("model", "tensor", "message"),
    [
        ("int64", "[[1.5]]", "1.5 is not a whole number"),
        ("int64", '[["NaN"]]', "expected int64 values"),
        ("int64", "[[9223372036854775808]]", "does not fit int64"),
        ("int64", "[[9007199254740993, 2.0]]", "too large to be exact"),
        ("uint8", "[[300]]", "300 does not fit uint8"),
        ("uint8", "[[-1]]", "-1 does not fit uint8"),
        ("bool", "[[2]]", "2 does not fit bool"),
        ("string", "[[1]]", "expected strings"),
        ("string", '[["a", 1]]', "mixes 'a'"),
        ("float32", "[[1e39]]", "1e+39 does not fit float32"),
        ("float32", "[[1, null]]", "null"),
        ("float32", "[[true]]", "true or false"),
        ("float32", "[[0.5, true]]", "mixes true"),
        ("float32", '[["2"]]', "'2' where a number belongs"),
        ("float32", "[[1, {}]]", "an object"),
        ("float32", "[[1, 2], [3], [4, 5, 6]]", "ragged"),
        ("float32", "[[1, [2]], [3, 4]]", "ragged"),
        ("float32", "[[1, 2], 3, 4]", "ragged"),
        ("float32", "[1, 2]", "wrap it in a list"),
        ("double", "[[1, 2]]", "expected shape [-1, 3], not [1, 2]"),
        ("float32", '{"dtype": "uint8", "data": [[300]]}', "300 does not fit uint8"),
        ("float32", '{"dtype": "flaot32", "data": [[1]]}', "did you mean 'float32'"),
        ("float32", '{"shape": [2, 2], "data": [1, 2, 3]}', "needs 4 values, not 3"),
        ("float32", '{"shape": [1, 4], "data": [[1, 2], [3, 4]]}', "nested as [2, 2]"),
        ("float32", '{"shape": [-1, 2], "data": [1, 2]}', "`shape` must be"),
        ("float32", '{"shape": [1.5, 2], "data": [1, 2]}', "integers from 0 up, but it holds 1.5"),
        ("float32", '{"dta": [[1]]}', "did you mean 'data'"),
        ("float32", '{"shape": [1, 2], "b64": "AAAAAA=="}', "needs 8 bytes, not 4"),
        ("float32", '{"shape": [1, 1], "b64": "AA*AAA=="}', "not valid base64"),
        ("float32", '{"indices": [[0], [3]], "values": [1], "shape": [1, 3]}', "index 3 is out of range"),
        ("float32", '{"indices": [[0], [-1]], "values": [1], "shape": [1, 3]}', "is negative"),
        ("float32", '{"indices": [[0], [0.5]], "values": [1], "shape": [1, 3]}', "not a whole number"),
        ("float32", '{"indices": [[0, 0], [0, 1]], "values": [1], "shape": [1, 3]}', "values has 1"),
        ("float32", '{"indices": [[0], [1]], "values": [1]}', "needs a `shape`"),
        ("float32", '{"points": [[0, 0], [0, 0]], "values": [3e38, 3e38], "shape": [1, 1]}', "sum"),
        ("int64", '{"points": [[0, 1], [0, 1]], "values": [1, 2], "shape": [1, 3]}', "[0, 1] appears twice"),
    ],
)
@every_parser
def test_a_bad_tensor_is_refused_by_name(plain, model, tensor, message, padding):
    error = refusal(send(plain, model, tensor, padding))
    assert error.startswith("Input 'x': ")
    assert message in error


@pytest.mark.parametrize(
    ("model", "tensor", "data"),
    [
        ("int64", "[[2.0, -3]]", [[2, -3]]),
        ("int64", "[[9223372036854775807, -9223372036854775808]]", [[2**63 - 1, -(2**63)]]),
        ("float32", "[[NaN, Infinity, -Infinity, 1]]", [["NaN", "Infinity", "-Infinity", 1]]),
        ("float32", '[["NaN", "-Infinity"]]', [["NaN", "-Infinity"]]),
        ("float32", "[[100000000000000000000000]]", [[1e23]]),
        ("float32", "[[], []]", [[], []]),
        ("float32", '{"shape": [0, 3], "data": []}', []),
        ("float32", '{"points": [], "values": [], "shape": [1, 2]}', [[0, 0]]),
        ("bool", "[[1, 0]]", [[True, False]]),
        ("string", r'[["NaN", "", "\u00e9 [\"", "a\u0000b"]]', [["NaN", "", 'é ["', "a\0b"]]),
        ("scalar", "2.5", 2.5),
    ],
)
@every_parser
def test_values_arrive_exactly_and_replies_are_strict_json(plain, model, tensor, data, padding):
    response = send(plain, model, tensor, padding)
    assert json.loads(response.text, parse_constant=pytest.fail)["outputs"]["y"]["data"] == data


def extremes(dtype):
    if dtype in ("bool", "string"):
        return [True, False] if dtype == "bool" else ["päddle", ""]
    limits = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    return np.array([limits.min, limits.max], dtype).tolist()


@pytest.mark.parametrize("output_format", ["dense", "b64", "coo"])
def test_every_dtype_and_every_output_form_is_a_valid_input(plain, output_format):
    first = plain.post("every", {f"{d}_in": extremes(d) for d in DTYPES}, output_format=output_format).json()
    key = {"dense": "data", "b64": "b64", "coo": "indices"}[output_format]
    assert key in first["outputs"]["float32_out"]
    again = plain.predict("every", {f"{d}_in": first["outputs"][f"{d}_out"] for d in DTYPES})
    assert {d: again[f"{d}_out"].tolist() for d in DTYPES} == {d: extremes(d) for d in DTYPES}
    assert [first["outputs"][f"{d}_out"]["dtype"] for d in DTYPES] == DTYPES


@pytest.mark.parametrize(
    ("model", "value"), [("scalar", 0), ("scalar", 3), ("float32", [[0, 0]]), ("float32", [[]])]
)
@pytest.mark.parametrize("output_format", ["b64", "coo"])
def test_scalar_and_empty_outputs_are_valid_inputs(plain, model, value, output_format):
    written = plain.post(model, {"x": value}, output_format=output_format).json()["outputs"]["y"]
    assert plain.predict(model, {"x": written})["y"].tolist() == value


def test_a_large_tensor_comes_back_with_the_same_bits(plain):
    bits = np.random.default_rng(0).integers(0, 2**32, (3, 100_000), np.uint32)
    x = np.nan_to_num(bits.view(np.float32))
    assert plain.predict("float32", {"x": x})["y"].tobytes() == x.tobytes()


def test_a_layout_that_has_passed_is_still_checked_for_its_values(plain):
    good = {"dtype": "int64", "data": [[1, 2]]}
    assert [plain.post("ranged", {"ids": good}).status_code for _ in range(2)] == [200, 200]
    assert plain.post("ranged", {"ids": good | {"data": [[1, 99]]}}).status_code == 400
    sparse = {"points": [[0, 0]], "values": [1.5], "shape": [1, 3]}
    assert plain.post("double", {"x": [[1.5, 0.5, 0.5]]}).status_code == 200
    assert plain.post("double", {"x": sparse | {"points": [[0, 3]]}}).status_code == 400


def test_large_bodies_that_arrive_together_each_get_their_own_answer(plain):
    def echo(value):
        return arrays(send(plain, "float32", f"[[{value}.5]]", padding=3 << 20))["y"].item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(32))) == [value + 0.5 for value in range(32)]


def test_the_envelope(plain):
    inputs = {f"{dtype}_in": extremes(dtype) for dtype in DTYPES}
    reply = plain.post("every", inputs, id="abc", version=1, outputs=["bool_out"]).json()
    outputs = {"bool_out": {"dtype": "bool", "shape": [2], "data": [True, False]}}
    assert reply == {"model": "every", "version": "1", "id": "abc", "outputs": outputs}
    by_query = plain.http.post("/predict?model=double&version=1", json={"input": [[1, 2, 3]]})
    assert arrays(by_query)["y"].tolist() == [[2, 4, 6]]
    assert plain.post("double", {"x": [[1, 2, 3]]}, version="1").status_code == 200


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "The body is empty"),
        ("{'model': 'double'}", "not valid JSON: Expecting property name"),
        ("[1]", "must be a JSON object"),
        ('{"input": [[1]]}', "`model` is required"),
        ('{"model": "double"}', "needs `inputs`"),
        ('{"model": "double", "inptus": {}}', "did you mean 'inputs'"),
        ('{"model": "double", "inputs": {}}', "Input 'x' is missing"),
        ('{"model": "double", "inputs": {"x": [[1, 2, 3]], "z": 1}}', "no input 'z'"),
        ('{"model": "double", "inputs": [1]}', "inputs: expected a mapping"),
        ('{"model": "double", "input": [[1, 2, 3]], "outputs": ["yy"]}', "did you mean 'y'"),
        (
            '{"model": "double", "input": [[1, 2, 3]], "output_format": "csv"}',
            "output_format: expected 'dense'",
        ),
        ('{"model": "double", "input": [[1, 2, 3]], "timeout_ms": -1}', "timeout_ms"),
        ('{"model": "double", "input": [[1, 2, 1e999]]}', "too large for any dtype"),
        ('{"model": "every", "input": [1]}', "each must be sent by name"),
        (r'{"model": "string", "input": [["\ud800"]]}', "surrogate"),
        (b'{"model": "string", "input": [["\xe9"]]}', "not UTF-8"),
    ],
)
def test_a_bad_body_names_its_cause(plain, body, message):
    assert message in refusal(plain.http.post("/predict", content=body))


BODY = '{\r\n  "model": "string",\r\n  "input": [["é"]]\r\n}\r\n'


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (BODY.encode(), {}),
        (BODY.encode(), {"content-type": "application/x-www-form-urlencoded"}),
        (BODY.encode(), {"content-type": "text/plain"}),
        (BODY.encode("utf-8-sig"), {"content-type": "application/json; charset=utf-8"}),
        (BODY.encode("utf-16"), {}),
        (BODY.encode("utf-16-be"), {}),
        ((BODY + " " * 200_000).encode("utf-16"), {}),
        (gzip.compress(BODY.encode(), mtime=0), {"content-encoding": "gzip"}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(len(value)),
)
def test_a_body_as_people_send_it(plain, content, headers):
    assert arrays(plain.http.post("/predict", content=content, headers=headers))["y"].tolist() == [["é"]]


def test_what_is_not_found(plain):
    assert "did you mean 'double'" in refusal(plain.post("dubble", {}), 404, "not_found")
    assert "no version '7'" in refusal(plain.post("double", {}, version=7), 404, "not_found")
    assert "no route" in refusal(plain.http.get("/predcit"), 404, "not_found")
    assert "takes POST" in refusal(plain.http.get("/predict"), 405)
    assert "dubble" not in plain.http.get("/metrics").text


def test_a_runtime_error_is_a_422_without_paths(plain):
    error = refusal(plain.post("lookup", {"ids": [4]}), 422, "model_error")
    assert "idx=4" in error
    assert "/" not in error
    assert plain.predict("lookup", {"ids": [3]})["y"].tolist() == [40]


@pytest.mark.parametrize(
    ("tensor", "padding", "setting"),
    [
        ("[[1]]", 9 << 20, "8 MiB (--max-body-mb)"),
        ('{"points": [], "values": [], "shape": [100000, 100000]}', 0, "16 MiB (--max-tensor-mb)"),
        (f'{{"points": [], "values": [], "shape": [1, {10**400}]}}', 0, None),
        ('{"shape": [1000000000, 0], "data": []}', 0, "--max-tensor-mb"),
        ("[" * 70 + "]" * 70, 0, "64 (--max-json-depth)"),
        ("[" * 70 + "]" * 70, 10_000, "--max-json-depth"),
        ("[" * 100_000, 0, "--max-json-depth"),
    ],
    ids=range(7),
)
def test_past_a_limit(plain, tensor, padding, setting):
    response = send(plain, "float32", tensor, padding)
    if setting is None:
        assert "too large" in refusal(response)
    else:
        assert setting in refusal(response, 413, "too_large")


def test_model_yaml_renames_and_narrows(plain):
    assert plain.model("ranged")["inputs"] == [
        {"name": "ids", "dtype": "int64", "shape": [-1, 2], "sparse": False}
    ]
    assert plain.predict("ranged", {"ids": [[1, 9]]})["a/b.0"].tolist() == [[1, 9]]
    assert "10 is out of the range [1, 9]" in refusal(plain.post("ranged", {"ids": [[1, 10]]}))
    assert "expected shape [-1, 2]" in refusal(plain.post("ranged", {"ids": [[1]]}))
    with_a_zero = {"points": [[0, 0]], "values": [5], "shape": [1, 2]}
    assert "0 is out of the range" in refusal(plain.post("ranged", {"ids": with_a_zero}))


def test_each_models_example_is_a_valid_request(plain):
    for model in plain.models():
        example = plain.http.get(f"/models/{model['name']}/example")
        assert plain.http.post("/predict", content=example.content).status_code == 200, model["name"]


@pytest.mark.parametrize("model", ["float32", "string"])
def test_a_reply_of_many_empty_rows_is_written_in_steps(plain, model):
    reply = send(plain, model, '{"shape": [200000, 0], "data": []}')
    assert reply.json()["outputs"]["y"]["data"] == [[]] * 200_000
    assert reply.headers["transfer-encoding"] == "chunked"


@every_parser
def test_a_null_input_is_no_input(plain, padding):
    reply = send(plain, "string", 'null, "inputs": {"x": [["a"]]}', padding)
    assert arrays(reply)["y"].tolist() == [["a"]]
    assert "null" in refusal(send(plain, "string", '{"data": null}', padding))


def test_gzip_without_its_header_names_the_header(server):
    assert "Content-Encoding: gzip" in server.http.post("/predict", content=gzip.compress(BODY.encode())).text
