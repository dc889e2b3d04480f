"""`oarlock.Client` against a real server, and against a scripted one for what a proxy may say."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import oarlock
from oarlock import errors
from oarlock.client import connection
from support import onnx_models
from support.server import ROOT, Server

X = np.array([[1, 0, 2], [0, 0, 3]], np.float32)
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "service")}


@pytest.fixture(scope="module")
def client(server):
    with oarlock.Client(server.url, retries=0) as connected:
        yield connected


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    seconds = []
    monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=seconds.append, time=time.time))
    return seconds


@pytest.fixture
def scripted():
    """A server that gives the replies in its `script`, each a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            stub.requests.append((self.path, self.rfile.read(int(self.headers.get("content-length", 0)))))
            status, headers, body = stub.script.pop(0)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as stub:
        stub.script, stub.requests, stub.url = [], [], f"http://127.0.0.1:{stub.server_port}"
        threading.Thread(target=stub.serve_forever, args=(0.01,)).start()
        yield stub
        stub.shutdown()


def test_ways_to_name_inputs(client, odd_names):
    for result in (
        client.predict("matrix", x=X),
        client.predict("matrix", X),
        client.predict("matrix", {"x": X}),
        client.predict("matrix", inputs={"x": X}),
    ):
        np.testing.assert_array_equal(result["y"], X, strict=True)
        assert result["y"].flags.writeable
    odd = client.predict("odd", {odd_names[0]: X}, version=7, outputs=odd_names[1], timeout_ms=90_000)
    assert (list(odd), odd.model, odd.version) == ([odd_names[1]], "odd", "7")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_scipy_matrices(client, kind):
    for family in (scipy.sparse.coo_array, scipy.sparse.coo_matrix):
        np.testing.assert_array_equal(client.predict("matrix", family(X).asformat(kind))["y"], X)


def test_any_mix_in_one_request(client):
    ids = oarlock.Coo(np.array([[1], [2]]), np.array([2**62 + 1]), (2, 3))
    result = client.predict("mixed", {"version": ["é", ""]}, a=scipy.sparse.csr_array(X), b=ids)
    assert {name: array.tolist() for name, array in result.items()} == {
        "c": X.tolist(),
        "d": [[0, 0, 0], [0, 0, 2**62 + 1]],
        "e": ["é", ""],
    }


@pytest.mark.parametrize(
    ("model", "value"),
    [
        ("matrix", X.T),
        ("matrix", X.astype(">f8")[:, ::2]),
        ("matrix", X[:0]),
        ("matrix", [[np.nan, -np.inf]]),
        ("vector", np.arange(700_000, dtype=np.float32)[::-1]),
        ("scalar", 2.5),
        ("flags", X > 0),
        *(("words", np.array([["a", "日本語"], ["", "😀"]], dtype)) for dtype in (str, object, "T")),
    ],
)
def test_arrays_of_every_kind(client, model, value):
    assert str(client.predict(model, x=value)["y"].tolist()) == str(np.asarray(value).tolist())


def test_empty_sparse_tensors_and_rows_of_values(client):
    assert client.predict("matrix", scipy.sparse.csr_array((2, 2)))["y"].tolist() == [[0, 0], [0, 0]]
    assert client.predict("matrix", oarlock.Coo([[1]], [[7, 8]], (2, 2)))["y"].tolist() == [[0, 0], [7, 8]]


def test_images_as_paths_and_bytes(client, tmp_path):
    for shade in (0, 255):
        Image.new("L", (5, 5), shade).save(tmp_path / f"{shade}.png")
    batch = client.predict("thumbnail", [tmp_path / "0.png", (tmp_path / "255.png").read_bytes()])["y"]
    assert batch.mean(axis=(1, 2, 3)).tolist() == [0, 1]


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda number: client.predict("vector", [number])["y"].item(), range(40))
    assert list(answers) == list(range(40))


@pytest.mark.parametrize(
    ("model", "value", "error", "words"),
    [
        ("matrx", X, errors.NotFound, "did you mean 'matrix'"),
        ("matrix", X[0], errors.InvalidInput, "wrap it in a list"),
        ("matrix", np.zeros((1500, 1500), np.float32), errors.TooLarge, "--max-body-mb"),
        ("lookup", [9], errors.ModelError, "Gather"),
        ("misfit", X, errors.Unavailable, "misfit"),
        ("matrix", None, errors.InvalidInput, "No input"),
        ("matrix", [[1], [2, 3]], errors.InvalidInput, "ragged"),
        ("matrix", [[1, None]], errors.InvalidInput, "object array"),
        ("matrix", X.astype(complex), errors.InvalidInput, "complex"),
        ("matrix", np.ma.masked_equal(X, 0), errors.InvalidInput, "masked"),
        ("words", [["a", 1]], errors.InvalidInput, "holds 1"),
        ("words", [["a\0"]], errors.InvalidInput, "NUL"),
    ],
)
def test_errors_are_typed(client, model, value, error, words):
    with pytest.raises(error, match=words):
        client.predict(model, value)


def test_models(client, server):
    assert [model["name"] for model in client.models()] == [model["name"] for model in server.models()]


def test_a_key_and_a_model_that_comes_good(tmp_path, monkeypatch):
    onnx_models.scale(tmp_path / "double")
    (tmp_path / "double" / "model.yaml").write_text("no_such_key: 1")
    options = {"env": {"OARLOCK_API_KEY": "s3cret"}}
    with Server(tmp_path, "--poll-seconds", 0.05, **options) as server:
        with oarlock.Client(server.url) as stranger, pytest.raises(errors.Unauthorized):
            stranger.models()
        waits = []

        def mend(seconds):
            waits.append(seconds)
            (tmp_path / "double" / "model.yaml").unlink()
            server.wait_for_log("Loaded double")

        monkeypatch.setattr(connection, "time", SimpleNamespace(sleep=mend))
        with oarlock.Client(server.url.removeprefix("http://"), api_key="s3cret\n") as client:
            np.testing.assert_array_equal(client.predict("double", x=X)["y"], X * 2)
        assert waits == [1]


def test_a_503_is_retried_as_retry_after_says(scripted, waits):
    busy = b'{"error": "The queue is full.", "code": "overloaded"}'
    asked = ["7", formatdate(time.time() + 60, usegmt=True), "soon", "3"]
    scripted.script = [(503, {"retry-after": wait}, busy) for wait in asked]
    with pytest.raises(errors.Overloaded, match="queue is full"):
        oarlock.Client(f"{scripted.url}/prefix", retries=3).predict("m", x=X)
    assert waits == [7, pytest.approx(55, abs=5), 1]
    assert [(path, X.tobytes() in body) for path, body in scripted.requests] == [
        ("/prefix/predict?model=m", True)
    ] * 4


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ((503, {"retry-after": "3600"}, b"down"), errors.Unavailable, "503"),
        ((502, {}, b"<html>Bad Gateway"), errors.Unavailable, "502"),
        ((413, {}, b"[]"), errors.TooLarge, "413"),
        ((500, {}, b'{"error": "It died.", "code": "worker_crashed"}'), errors.WorkerCrashed, "It died"),
        ((200, {}, b"<html>"), errors.OarlockError, "not one that an Oarlock server gives"),
    ],
)
def test_other_replies_raise_at_once(scripted, waits, reply, error, words):
    scripted.script = [reply, reply]
    with oarlock.Client(scripted.url) as client:
        for ask in (client.models, lambda: client.predict("m", x=X)):
            with pytest.raises(error, match=words):
                ask()
    assert waits == []


def test_a_server_that_is_absent_or_silent():
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        with oarlock.Client(f"127.0.0.1:{own.getsockname()[1]}", timeout=0.2) as client:
            with pytest.raises(errors.Unavailable, match="cannot be reached"):
                client.models()
            own.listen()
            with pytest.raises(errors.Timeout, match=r"0\.2 s"):
                client.models()


def test_the_example_runs_and_imports_nothing_heavy(examples):
    heavy = {"paddle", "onnxruntime", "fastapi", "starlette", "uvicorn", "scipy", "PIL"}
    script = f"import runpy, sys; runpy.run_path('examples/client.py'); print({heavy} & set(sys.modules))"
    command = [sys.executable, "-c", script, examples.url]
    printed = subprocess.check_output(command, cwd=ROOT, env=ENVIRONMENT, text=True).splitlines()
    assert printed == [
        "enlarged to (1, 1, 24, 24)",
        "the digit is 7",
        "sparse points gave (1, 16, 16, 3)",
        "set()",
    ]
