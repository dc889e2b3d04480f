"""Full queues, deadlines, and clients that leave or stall."""

import base64
import socket
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from oarlock.spec.limits import MIB
from support.faults.sitecustomize import GATE
from support.onnx_models import identity, scale
from support.rig import (
    ROW,
    FaultyServer,
    assert_at_rest,
    bare_request,
    counts,
    error_of,
    fill,
    reply_on,
    wait_for_metric,
    worker_pid,
    y_of,
    zeros,
)
from support.server import wait_for

DOUBLED = [[2, 4, 6]]


def start(folder, *flags):
    scale(folder / "m", shape="N, M")
    (folder / "m/model.yaml").write_text("batching: {max_queue: 4}")
    fill(folder / "fill")
    return FaultyServer(folder, *flags)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with start(tmp_path_factory.mktemp("models"), "--max-pending-mb", 64) as server:
        yield server


@pytest.fixture
def server(shared):
    yield shared
    assert_at_rest(shared)


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with start(tmp_path_factory.mktemp("models"), "--stall-timeout-seconds", 1) as server:
        yield server
        assert_at_rest(server)


def other_model_answers(server):
    return y_of(server.post("fill", {"size": [2]})) == [0.5, 0.5]


def test_a_full_queue_refuses_and_spares_other_models(server):
    grown = counts(server, "m")
    with server.busy("m"):
        waiting = server.enqueue("m", [{"x": ROW}] * 4)
        refusal = server.post("m", {"x": ROW})
        assert (*error_of(refusal), refusal.headers["retry-after"]) == (503, "overloaded", "1")
        assert "batching.max_queue" in refusal.json()["error"]
        # Both are refused with the rest of the body unsent, so before any decoding.
        for start, query in [(b'{"model": "m", "input": [[', ""), (b'{"input": [[', "?model=m")]:
            with bare_request(server, start, length=MIB, path=f"/predict{query}") as connection:
                assert reply_on(connection)[1]["code"] == "overloaded"
        assert other_model_answers(server)
    assert [y_of(future.result()) for future in waiting] == [DOUBLED] * 4
    assert grown() == {"ok": 5, "overloaded": 3, "runs": 2}


def test_a_model_queues_no_more_bytes_than_it_leaves_free(server):
    large = {"x": zeros(1, 3 * MIB)}
    with server.busy("m"):
        waiting = [server.submit("m", large, output_format="coo")]
        wait_for_metric(server, 1, "oarlock_queue_depth")
        waiting.append(server.submit("m", large, output_format="coo"))
        wait_for_metric(server, 2, "oarlock_queue_depth")
        refusal = server.post("m", large)
        assert error_of(refusal) == (503, "overloaded") and "--max-pending-mb" in refusal.json()["error"]
        assert 24 * MIB <= server.metric("oarlock_pending_bytes") < 25 * MIB
        assert server.post("fill", {"size": [6 * MIB]}, output_format="b64").status_code == 200
    assert [future.result().status_code for future in waiting] == [200, 200]


def test_one_models_uploads_cannot_take_the_whole_budget(server):
    start = b'{"model": "m", "input": [[' + b"0," * (10 * MIB)
    with bare_request(server, start, length=21 * MIB):
        wait_for_metric(server, len(start), "oarlock_pending_bytes")
        with bare_request(server, start, length=21 * MIB) as second:
            assert "hold their share" in reply_on(second)[1]["error"]
        assert other_model_answers(server)


def test_a_deadline_ends_the_wait_and_never_the_worker(server):
    grown, pid = counts(server, "m"), worker_pid(server, "m")
    with server.switched_on("run"):
        running = server.submit("m", {"x": [[GATE]]}, timeout_ms=1000)
        server.wait_at("run")
        assert error_of(running.result()) == (504, "timeout")
        assert error_of(server.post("m", {"x": ROW}, timeout_ms=50)) == (504, "timeout")
        assert server.metric("oarlock_queue_depth") == 0
    assert y_of(server.post("m", {"x": ROW})) == DOUBLED
    assert grown() == {"timeout": 2, "ok": 1, "runs": 2}
    assert worker_pid(server, "m") == pid


def test_work_is_dropped_when_its_client_has_gone(server):
    grown = counts(server, "m")
    with server.busy("m"):
        with bare_request(server, {"model": "m", "input": ROW}):
            wait_for_metric(server, 1, "oarlock_queue_depth")
        wait_for_metric(server, 0, "oarlock_queue_depth")
    assert_at_rest(server)
    assert grown() == {"ok": 1, "abandoned": 1, "runs": 1}


def test_work_is_dropped_when_its_client_has_gone_after_a_body_that_paused_the_reading(server):
    body = b'{"model": "m", "input": [[1, 2, 3]]}'.ljust(66_000)
    head = b"POST /predict HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
    front = psutil.Process(server.process.pid)
    # The front must read the body as one piece. An earlier one widens the TCP window for that.
    with bare_request(server, body.ljust(500_000)) as connection:
        assert reply_on(connection)[0] == 200
        with server.busy("m"):
            connection.sendall(head)
            assert connection.recv(100).startswith(b"HTTP/1.1 100")
            front.suspend()
            try:
                connection.sendall(body)
            finally:
                front.resume()
            wait_for_metric(server, 1, "oarlock_queue_depth")
            connection.close()
            wait_for_metric(server, 0, "oarlock_queue_depth")


def test_a_client_that_leaves_during_its_run_leaves_no_answer_for_the_next(server):
    grown = counts(server, "m")
    with server.switched_on("run"):
        with bare_request(server, {"model": "m", "input": [[GATE]]}):
            server.wait_at("run")
        wait_for(lambda: grown() == {"abandoned": 1})
    assert y_of(server.post("m", {"x": ROW})) == DOUBLED
    assert grown() == {"ok": 1, "abandoned": 1, "runs": 2}


def test_a_client_that_leaves_during_its_upload_or_reply_gives_back_its_memory(server):
    with bare_request(server, b'{"model": "m", "input": [[', length=1000):
        wait_for_metric(server, 26, "oarlock_pending_bytes")
    wait_for_metric(server, 0, "oarlock_pending_bytes")
    grown = counts(server, "fill")
    with bare_request(server, {"model": "fill", "input": [10 * MIB]}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
    wait_for(lambda: grown() == {"abandoned": 1, "runs": 1})


def test_small_requests_are_answered_while_a_large_body_is_being_read(server):
    server.predict("m", {"x": [[0]] * 40_000})
    children = psutil.Process(server.process.pid).children()
    [reader] = [child for child in children if "oarlock.workers.task_child" in child.cmdline()]
    idle = reader.memory_info().rss
    body = b'{"model": "m", "output_format": "coo", "input": [' + b"[0]," * (3 * MIB) + b"[1]]}"
    grown = counts(server, "m")
    with bare_request(server, body) as connection:
        wait_for(lambda: reader.memory_info().rss > idle + len(body), "the reader to have the body")
        reader.suspend()  # So that it cannot finish first on a machine that starves this test.
        assert server.http.get("/healthz").status_code == 200 and other_model_answers(server)
        assert grown() == {}
        assert reply_on(connection)[1]["outputs"]["y"]["indices"] == [[3 * MIB], [0]]


def test_small_requests_are_answered_while_a_large_reply_is_being_written(server):
    grown = counts(server, "fill")
    with server.http.stream("POST", "/predict", json={"model": "fill", "input": [10 * MIB]}) as reply:
        assert server.http.get("/healthz").status_code == 200
        assert y_of(server.post("m", {"x": ROW})) == DOUBLED
        assert grown() == {"runs": 1}
        assert reply.read().count(b"0.5") == 10 * MIB


def test_long_base64_in_lines_is_decoded_in_steps_to_the_same_bytes(server):
    x = np.arange(MIB, dtype=np.float32)
    text = base64.encodebytes(x.tobytes()).decode().replace("\n", "\r\n")
    reply = server.post("m", {"x": {"shape": [1, MIB], "b64": text}}, output_format="b64")
    assert base64.b64decode(reply.json()["outputs"]["y"]["b64"]) == (2 * x).tobytes()


def test_many_strings_keep_their_order_and_their_callers(tmp_path):
    """They are packed in a thread, and the requests around them are not."""
    identity(tmp_path / "echo", "string", "N")
    (tmp_path / "echo/model.yaml").write_text("batching: {enabled: false}")
    requests = [[f'"{size}"\0é{at}' for at in range(size)] for size in (100_000, 1, 257, 0, 256, 90_000, 2)]
    requests.append(["long" * 100_000])
    with FaultyServer(tmp_path) as server:
        futures = [server.submit("echo", {"x": strings}) for strings in requests * 2]
        assert [y_of(future.result()) for future in futures] == requests * 2
        assert server.metric("oarlock_batch_size_count") == len(futures)
        assert_at_rest(server)


def test_a_header_without_end_is_cut_off(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: ")
        with pytest.raises(ConnectionError):
            for _ in range(32):
                client.sendall(b"a" * MIB)
    assert server.http.get("/healthz", headers={"x-long": "a" * 60_000}).status_code == 200


def test_stalled_clients_are_cut_off(impatient):
    grown = counts(impatient, "fill")
    with ExitStack() as stack:
        upload = stack.enter_context(bare_request(impatient, b"{", length=100))
        unread = stack.enter_context(bare_request(impatient, {"model": "fill", "input": [10 * MIB]}))
        silent, headers = (
            stack.enter_context(socket.create_connection(("127.0.0.1", impatient.port), 30)) for _ in "ab"
        )
        headers.sendall(b"POST /predict HTTP/1.1\r\nHost: te")

        status, body = reply_on(upload)
        assert status == 408 and "--stall-timeout-seconds" in body["error"]
        wait_for(lambda: grown() == {"abandoned": 1, "runs": 1})
        front, port = psutil.Process(impatient.process.pid), unread.getsockname()[1]
        wait_for(lambda: all(port not in link.raddr for link in front.net_connections()), "a close", 30)
        assert [connection.recv(1) for connection in (upload, silent, headers)] == [b""] * 3


def test_an_upload_that_only_drips_is_cut_off(impatient):
    with bare_request(impatient, b"{", length=1000) as connection:
        connection.settimeout(0.2)
        for _ in range(100):
            try:
                assert connection.recv(12) == b"HTTP/1.1 408"
                return
            except TimeoutError:
                connection.sendall(b" ")
    pytest.fail("it was allowed to drip")


def test_a_wait_for_the_model_is_not_a_stall(impatient):
    with impatient.busy("m") as running, bare_request(impatient, b"{", length=100) as stalled:
        assert reply_on(stalled)[0] == 408
    assert y_of(running.result())[0][0] == 2 * GATE
