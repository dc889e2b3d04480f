"""Past a limit, the refusal comes before the memory is taken: the front is capped far below what is asked."""

import json
import zlib

import psutil
import pytest

from oarlock.spec.limits import MIB
from support.onnx_models import scale
from support.rig import ROW, assert_at_rest, bare_request, error_of, fill, reply_on, y_of
from support.server import Server

ROOM = 128 * MIB


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    scale(folder / "m", shape="N, M")
    fill(folder / "fill")
    with Server(folder, "--max-body-mb", 16, "--max-tensor-mb", 4, "--max-pending-mb", 64) as server:
        front = psutil.Process(server.process.pid)
        front.rlimit(psutil.RLIMIT_DATA, (front.memory_info().data + ROOM,) * 2)
        yield server
        assert_at_rest(server)
        assert y_of(server.post("m", {"x": ROW})) == [[2, 4, 6]]
        assert server.metric("oarlock_batch_size_count", model="m") == 1
        assert server.metric("oarlock_worker_restarts_total") == 0


def body(tensor):
    return b'{"model": "m", "input": %b}' % (
        tensor if isinstance(tensor, bytes) else json.dumps(tensor).encode()
    )


def bomb():
    packer = zlib.compressobj(wbits=31)
    first, block = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + block * 4000


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        pytest.param(lambda: (bytes(MIB) for _ in range(200)), "--max-body-mb", id="chunked"),
        pytest.param(bomb, "--max-body-mb", id="gzip"),
        pytest.param(lambda: body(b"[[" + b"0," * MIB + b"0]]"), "--max-tensor-mb", id="zeros"),
        pytest.param(lambda: body(b"[[" + b'"a",' * MIB + b'"a"]]'), "--max-tensor-mb", id="strings"),
        pytest.param(
            lambda: body({"points": [[0, 0]], "values": [1], "shape": [1 << 20, 1 << 20]}),
            "--max-tensor-mb",
            id="coo",
        ),
        pytest.param(lambda: body({"data": [], "shape": [1 << 40, 0]}), "--max-tensor-mb", id="empty rows"),
        pytest.param(lambda: body(b"[" * MIB), "--max-json-depth", id="depth"),
        pytest.param(
            lambda: b'{"model": "fill", "input": [%d]}' % (ROOM // 2), "--max-pending-mb", id="reply"
        ),
    ],
)
def test_a_request_past_a_limit_is_refused_by_name(server, content, flag):
    refusal = server.http.post(
        "/predict", content=content(), headers={"content-encoding": "gzip"} if content is bomb else {}
    )
    assert error_of(refusal) == (413, "too_large")
    assert flag in refusal.json()["error"]


def test_a_declared_length_is_refused_before_the_body_is_sent(server):
    with bare_request(server, length=1 << 40) as connection:
        status, refusal = reply_on(connection)
    assert status == 413 and "--max-body-mb" in refusal["error"]


@pytest.mark.parametrize("form", [{"data": [1]}, {"b64": "AAAAAA=="}])
def test_a_shape_is_not_believed_before_its_data(server, form):
    refusal = server.post("m", {"x": {"shape": [1 << 20, 1 << 20], **form}})
    assert error_of(refusal) == (400, "invalid_input")


def test_a_body_within_the_limits_that_there_is_no_memory_to_parse_is_refused(server):
    refusal = server.http.post("/predict", content=body(b"[" + b"[[]]," * (3 * MIB) + b"[NaN]]"))
    assert error_of(refusal) == (413, "too_large") and "too little memory" in refusal.json()["error"]
