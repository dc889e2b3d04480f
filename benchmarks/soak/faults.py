"""Faults of the whole server, and of its clients. Each raises `AssertionError` if it is handled badly."""

import json
import os
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers
from time import sleep

import numpy as np
from tests.support.server import wait_for

from benchmarks.soak.callers import let_move_on
from benchmarks.soak.fixed_models import HUNG_SECONDS

_PIPELINED = 8
_DROPPED = "oarlock_log_lines_dropped_total"


def hang_a_run(server, deployment, callers):
    """The model's other callers must go on while the run still hangs."""
    with ThreadPoolExecutor(1) as pool:
        inputs = {"x": deployment.model.endless}
        hung = pool.submit(server.post, deployment.name, inputs, timeout_ms=HUNG_SECONDS * 1000)
        sleep(1)  # By then it has begun, and no answer that was under way can pass for progress.
        let_move_on([caller for caller in callers if deployment in caller.deployments])
        assert not hung.done(), "the model's other callers waited for the hung run"
    assert hung.result().status_code == 504, f"the hung request got {hung.result().text}"


def kill_a_shared_worker(server):
    def most_shared():
        workers = (worker for entry in server.models() for worker in entry["workers"] if worker["shared"])
        counts = Counter(worker["pid"] for worker in workers if worker["state"] == "ready")
        return next((pid for pid, models in counts.most_common(1) if models > 1), None)

    os.kill(wait_for(most_shared, "a worker that has several models"), signal.SIGKILL)


def kill_a_task_worker(server):
    wait_for(lambda: server.children("task_child"), "a task worker")[0].kill()


def stall_the_log(server, callers):
    """Until lines are lost, and for a while longer."""
    lost = server.metric(_DROPPED)
    with server.log_is_unread:
        wait_for(lambda: let_move_on(callers) or server.metric(_DROPPED) > lost, "log lines to be dropped")
        let_move_on(callers)


def truncate_large_bodies(server, deployment):
    """Some are whole uploads of broken JSON, and one is an upload that ends early."""
    body = b'{"model": "%b", "input": [[' % deployment.name.encode() + b"0," * 4_000_000
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: server.http.post("/predict", content=body), range(4)))
    assert all(reply.status_code == 400 for reply in replies), [reply.text for reply in replies]
    with _connect(server) as connection:
        connection.sendall(_on_the_wire(body)[: len(body) // 2])


def half_close(server, deployment):
    _exchange(server, deployment, 1, is_half_closed=True)


def pipeline(server, deployment):
    """One client reads its replies, one also closes its sending side first, and one leaves without them."""
    _exchange(server, deployment, _PIPELINED, is_half_closed=False)
    _exchange(server, deployment, _PIPELINED, is_half_closed=True)
    with _connect(server) as connection:
        connection.sendall(_on_the_wire(deployment.request(np.random.default_rng(0))[1]) * _PIPELINED)


def _exchange(server, deployment, count, is_half_closed):
    requests = [deployment.request(np.random.default_rng(seed)) for seed in range(count)]
    with _connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"".join(_on_the_wire(body) for _, body in requests))
        if is_half_closed:
            connection.shutdown(socket.SHUT_WR)
        for place, (x, _) in enumerate(requests, 1):
            status = replies.readline()
            assert b" 200 " in status, f"request {place} of {count} on one connection got {status}"
            reply = json.loads(replies.read(int(parse_headers(replies)["content-length"])))
            assert deployment.is_right(x, reply), f"request {place} of {count} got a wrong answer: {reply}"


def _connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def _on_the_wire(body):
    return b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
