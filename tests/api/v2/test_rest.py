"""What the real clients leave untried over REST: malformed bodies, and the finer points of a reply."""

import gzip
import json
import socket
import ssl
import struct

import numpy as np
import pytest

from api.v2.rig import ADMIN_KEY, API_KEY, LENGTH, assert_refused, bearer, described, infer, tensor

ROW = np.float32([1, 2, 3]).tobytes()
PLAIN = {"accept-encoding": "identity"}


def test_a_json_reply_has_flat_data_and_nothing_more(server):
    response = infer(server, "scale", tensor([[1, 2, 3], [4, 5, 6]]), model_name="other", headers=PLAIN)
    output = {"name": "y", "datatype": "FP32", "shape": [2, 3], "data": [3, 6, 9, 12, 15, 18]}
    assert response.json() == {"model_name": "scale", "model_version": "2", "outputs": [output]}
    assert not {LENGTH.lower(), "content-encoding", "server-timing"} & set(response.headers)


@pytest.mark.parametrize("repeats", [1, 10_000])
@pytest.mark.parametrize("headers", [PLAIN, {"accept-encoding": "gzip"}])
def test_what_is_not_finite_is_read_in_every_spelling_and_written_bare(server, repeats, headers):
    data = [np.nan, None, "NaN", np.inf, "-Infinity"] * repeats
    response = infer(server, "echo", tensor([data]), headers=headers)
    assert f'"data":[{",".join(["NaN,NaN,NaN,Infinity,-Infinity"] * repeats)}]' in response.text


@pytest.mark.parametrize("datatype", ["FP32", "FP64"])
def test_flat_floats_take_their_shape_and_round_to_the_nearest_float32(server, datatype):
    data = [0.1, -0.0, 1e-45, 1e-50, 3.4028235e38, 16777217.0]
    response = infer(server, "echo", tensor(data, datatype=datatype, shape=[2, 3]))
    [output] = response.json()["outputs"]
    assert output["shape"] == [2, 3]
    assert np.float32(output["data"]).tobytes() == np.float32(data).tobytes()


def test_a_stated_datatype_is_cast_to_the_models(server):
    response = infer(server, "lookup", tensor([2.0], "ids", "FP64"))
    assert response.json()["outputs"][0]["data"] == [30]
    response = infer(server, "scale", described([1, 3], 3, datatype="UINT8"), raw=b"\1\2\xff")
    assert response.json()["outputs"][0]["data"] == [3, 6, 765]


@pytest.mark.parametrize(
    ("inputs", "envelope", "words"),
    [
        ([], {}, "'x' is missing"),
        ([tensor(), tensor()], {}, "'x' is sent twice"),
        ([tensor(name="z")], {}, "no input 'z'"),
        ([tensor(datatype="float32")], {}, "did you mean 'FP32'"),
        ([tensor(datatype="BF16")], {}, "'BF16' is not supported"),
        ([tensor(datatype="BYTES")], {}, "expected strings"),
        ([tensor([["1", "2", "3"]], datatype="BYTES")], {}, "expected float32 values"),
        ([tensor([[1, 2, 300]], datatype="UINT8")], {}, "300 does not fit uint8"),
        ([tensor([[1, 2, None]], datatype="INT32")], {}, "not a whole number"),
        ([tensor([[1, 2, 1e39]])], {}, "does not fit float32"),
        ([tensor([1, 2], shape=[1, 3])], {}, "needs 3 values, not 2"),
        ([tensor([1.0, 2.0], shape=[1, 3])], {}, "needs 3 values, not 2"),
        ([tensor([1.0, 2.0, 3.0, None], shape=[1, 3])], {}, "needs 3 values, not 4"),
        ([tensor([1.0, 2.0, True], shape=[1, 3])], {}, "mixes true"),
        ([tensor([1.0, 2.0, 1e39], shape=[1, 3])], {}, "does not fit float32"),
        ([tensor([[1], [2], [3]], shape=[1, 3])], {}, "nested as [3, 1]"),
        ([tensor(shape=[-1, 3])], {}, "inputs.0.shape.0"),
        ([tensor(shape=[True, 3])], {}, "inputs.0.shape.0"),
        ([tensor([], shape=[0, 1 << 63])], {}, "larger than any tensor"),
        ([{"name": "x", "datatype": "FP32", "shape": [1, 3]}], {}, "needs `data`"),
        ([{"name": "x", "shape": [1, 3], "data": [1, 2, 3]}], {}, "inputs.0.datatype"),
        ([described([1, 3], 12)], {}, LENGTH),
        ([tensor()], {"outputs": [{"name": "z"}]}, "no output 'z'"),
        ([tensor()], {"parameters": {"timeout": -1}}, "`timeout`"),
        ([tensor()], {"parameters": {"priority": "1"}}, "`priority`"),
        ([tensor()], {"parameters": {"binary_data_output": "no"}}, "true or false"),
    ],
)
def test_bad_json_is_refused(server, inputs, envelope, words):
    assert_refused(infer(server, "scale", *inputs, **envelope), 400, words)


def strings(*elements):
    return b"".join(struct.pack("<I", len(element)) + element for element in elements)


@pytest.mark.parametrize(
    ("model", "spec", "raw", "words"),
    [
        ("scale", described([1, 3], 12), ROW[:8], "8 bytes are left"),
        ("scale", described([1, 3], 12), ROW + b"!", "1 bytes that no input's"),
        ("scale", described([2, 3], 12), ROW, "needs 24 bytes, not 12"),
        ("scale", described([1, 3], -12), ROW, "number of bytes"),
        ("scale", described([1, 3], "12"), ROW, "number of bytes"),
        ("scale", described([1, 3], 12) | {"data": [1, 2, 3]}, ROW, "both"),
        ("text", described([2], 11, datatype="BYTES"), strings(b"a", b"\xff\xfe"), "element 1 is not UTF-8"),
        ("text", described([1], 6, datatype="BYTES"), strings(b"abc")[:6], "element 0 runs past"),
        ("text", described([2], 9, datatype="BYTES"), strings(b"abcd") + b"\0", "element 1 runs past"),
        ("text", described([1], 10, datatype="BYTES"), strings(b"a", b"b"), "5 bytes are left"),
        ("text", described([9], 5, datatype="BYTES"), strings(b"a"), "cannot hold"),
    ],
)
def test_bad_bytes_are_refused(server, model, spec, raw, words):
    assert_refused(infer(server, model, spec, raw=raw), 400, words)


@pytest.mark.parametrize("length", ["-1", "1e3", "", "9" * 30, "999"])
def test_a_bad_header_length_is_refused(server, length):
    assert_refused(infer(server, "scale", tensor(), headers={LENGTH: length}), 400, LENGTH)


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_many_strings_come_back_as_bytes(server, encoding):
    raw = strings(*(str(number).encode() for number in range(40_000)))
    spec, wish = described([40_000], len(raw), datatype="BYTES"), {"binary_data_output": True}
    response = infer(server, "text", spec, raw=raw, parameters=wish, headers={"accept-encoding": encoding})
    assert response.content[int(response.headers[LENGTH]) :] == raw


def test_an_outputs_own_wish_overrides_the_requests(server):
    outputs = [{"name": "y", "parameters": {"binary_data": False}}]
    response = infer(server, "scale", tensor(), outputs=outputs, parameters={"binary_data_output": True})
    assert response.json()["outputs"][0]["data"] == [3, 6, 9]


def test_a_body_of_bytes_alone(server):
    def post(model, body):
        return server.http.post(f"/v2/models/{model}/infer", content=body, headers={LENGTH: "0"})

    like_gzip = b"\x1f\x8b\x00\x40" + ROW
    for model, body, shape, expected in [
        ("scale", ROW * 2, [2, 3], np.float32([3, 6, 9] * 2).tobytes()),
        ("echo", like_gzip, [1, 4], like_gzip),
    ]:
        response = post(model, body)
        length = int(response.headers[LENGTH])
        assert json.loads(response.content[:length])["outputs"][0]["shape"] == shape
        assert response.content[length:] == expected
    assert_refused(post("scale", ROW + b"!"), 400, "needs 12 bytes, not 13")
    assert_refused(post("every", ROW), 400, "one numeric input")


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [
        ("deflate", "deflate"),
        ("gzip;q=0.5, deflate", "deflate"),
        ("br, GZIP", "gzip"),
        ("gzip;q=0", None),
        ("gzip;q=0.1, identity", None),
        ("br", None),
    ],
)
def test_a_reply_is_compressed_only_as_asked(server, accepted, encoding):
    zeros = tensor(shape=[3000, 3], data=[0] * 9000)
    response = infer(server, "scale", zeros, headers={"accept-encoding": accepted})
    assert response.headers.get("content-encoding") == encoding
    assert response.json()["outputs"][0]["data"] == [0] * 9000


@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize(("accepted", "encoding"), [("gzip, deflate", None), ("gzip, identity;q=0", "gzip")])
def test_ordinary_floats_are_compressed_only_for_a_client_that_insists(server, rows, accepted, encoding):
    x = np.random.default_rng(0).random(rows * 3, np.float32)
    given = tensor(shape=[rows, 3], data=x.tolist())
    response = infer(server, "scale", given, headers={"accept-encoding": accepted})
    assert response.headers.get("content-encoding") == encoding
    np.testing.assert_array_equal(np.float32(response.json()["outputs"][0]["data"]), x * 3)


@pytest.mark.parametrize(
    ("model", "rows", "dims"),
    [("scale", 64, [[3]]), ("spin", 0, [[-1, 2]]), ("sparse-conv", 0, [[3, -1], [-1, 3]])],
)
def test_max_batch_size_is_0_unless_every_first_dimension_counts_rows(server, model, rows, dims):
    response = server.http.get(f"/v2/models/{model}/config")
    config = response.json()
    assert (config["max_batch_size"], [spec["dims"] for spec in config["input"]]) == (rows, dims)
    assert ("dynamic_batching" in config) == bool(rows)
    assert "null" not in response.text


@pytest.mark.parametrize("suffix", ["", "/ready", "/config", "/stats"])
def test_model_routes_say_why_a_model_cannot_answer(server, suffix):
    assert_refused(server.http.get(f"/v2/models/broken{suffix}"), 503, "no_such_key")
    assert_refused(server.http.get(f"/v2/models/scale/versions/7{suffix}"), 404, "no version '7'")


def test_a_pipeline_is_a_model_like_any_other(server):
    assert infer(server, "chain", tensor()).json()["outputs"][0]["data"] == [9, 18, 27]
    assert server.http.get("/v2/models/chain/config").json()["platform"] == "pipeline"
    (stats,) = server.http.get("/v2/models/chain/stats").json()["model_stats"]
    assert (stats["execution_count"], stats["inference_stats"]["queue"]["count"]) == (1, 1)


def test_the_index_gives_reasons_and_can_leave_out_what_is_not_ready(server):
    everything = server.http.post("/v2/repository/index").json()
    (broken,) = (model for model in everything if model["state"] != "READY")
    assert (broken["name"], broken["state"]) == ("broken", "UNAVAILABLE")
    assert "no_such_key" in broken["reason"]
    everything.remove(broken)
    assert server.http.post("/v2/repository/index", json={"ready": True}).json() == everything


def test_keys(guarded):
    assert guarded.http.get("/v2/health/ready").json() == {"ready": True}
    for path in ("/v2", "/v2/models/echo", "/v2/models/echo/ready", "/v2/models/stats"):
        assert_refused(guarded.http.get(path), 401, "key is missing")
    assert_refused(infer(guarded, "echo", tensor(), headers=bearer("wrong")), 401, "key is wrong")
    assert infer(guarded, "echo", tensor(), headers=bearer(API_KEY)).status_code == 200
    for action in ("load", "unload"):
        response = guarded.http.post(f"/v2/repository/models/echo/{action}", headers=bearer(API_KEY))
        assert_refused(response, 403, "admin key")


def test_size_limits(guarded):
    key = bearer(ADMIN_KEY)
    response = infer(guarded, "echo", described([1, 300_000], 1_200_000), raw=bytes(1_200_000), headers=key)
    assert_refused(response, 413, "--max-body-mb")
    bomb = gzip.compress(bytes(2 << 20))
    response = guarded.http.post(
        "/v2/models/echo/infer", content=bomb, headers=key | {"content-encoding": "gzip"}
    )
    assert_refused(response, 413, "--max-body-mb")
    for datatype, count, size in [("UINT8", 900_000, 900_000), ("BYTES", 100_000, 400_000)]:
        spec = described([1, count], size, datatype=datatype)
        assert_refused(infer(guarded, "echo", spec, raw=bytes(size), headers=key), 413, "--max-tensor-mb")
    for path in ("index", "models/echo/load", "models/echo/unload"):
        response = guarded.http.post(f"/v2/repository/{path}", content=b" " * 70_000, headers=key)
        assert_refused(response, 413, "64 KiB")


def test_a_stalled_repository_body_is_dropped(guarded, certificate):
    head = (
        f"POST /v2/repository/index HTTP/1.1\r\nAuthorization: Bearer {API_KEY}\r\nContent-Length: 9\r\n\r\n"
    )
    plain = socket.create_connection(("127.0.0.1", guarded.port), timeout=60)
    context = ssl.create_default_context(cafile=certificate[0])
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(head.encode() + b"{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
