"""Clients that use their connection in unusual ways."""

import json
import os
import socket
import subprocess
import sys

import httpx
import pytest

from support.faults.sitecustomize import GATE
from support.onnx_models import scale
from support.rig import ROW, FaultyServer, assert_at_rest, bare_request, reply_on, wait_for_metric
from support.server import ROOT, wait_for

DOUBLED = [[2, 4, 6]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scale((folder := tmp_path_factory.mktemp("models")) / "m")
    with FaultyServer(folder) as running:
        yield running
        assert_at_rest(running)


def post(row, headers=""):
    body = json.dumps({"model": "m", "input": row}).encode()
    return (
        f"POST /predict HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode(),
        body,
    )


def y_on(connection):
    return reply_on(connection)[1]["outputs"]["y"]["data"]


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_an_offer_to_upgrade_is_declined_and_the_body_read(server, protocol):
    head, body = post(
        ROW, f"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: {protocol}\r\nHTTP2-Settings: AA\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(head + body)
        assert y_on(connection) == DOUBLED
        connection.sendall(head + body[:5])
        wait_for_metric(server, 5, "oarlock_pending_bytes")
        connection.sendall(body[5:])
        assert y_on(connection) == DOUBLED


def test_a_client_that_has_stopped_sending_gets_its_reply(server):
    with bare_request(server, {"model": "m", "input": ROW}) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert y_on(connection) == DOUBLED
        assert connection.recv(1) == b""
    with server.busy("m"), bare_request(server, {"model": "m", "input": ROW}) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1, socket.MSG_PEEK) == b"H"  # The server asks whether it is still there.
        server.switch_off("run")
        assert y_on(connection) == DOUBLED


def test_a_client_that_leaves_a_pipelined_connection_is_no_fault_of_the_server(server):
    ended = server.metric("oarlock_requests_total", model="m")
    with server.switched_on("run"), socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"".join([*post([[GATE, 0, 0]]), *post(ROW), *post(ROW)]))
        server.wait_at("run")
    wait_for(lambda: server.metric("oarlock_requests_total", model="m") > ended)
    assert_at_rest(server)
    assert 'outcome="internal",version="1"} 0' in server.http.get("/metrics").text


def test_a_log_that_nobody_reads_costs_lines_and_no_requests(tmp_path):
    command = [sys.executable, "-m", "oarlock", "serve", scale(tmp_path / "m"), "--access-log", "--port", "0"]
    env = os.environ | {"PYTHONPATH": str(ROOT / "service"), "OARLOCK_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as served:
        try:
            url = next(line for line in served.stderr if "Listening on" in line).split()[-1]
            with httpx.Client(base_url=url, trust_env=False, headers={"x-request-id": "x" * 128}) as http:
                wait_for(lambda: http.get("/readyz").status_code == 200)
                assert all(http.post("/predict", json={"input": ROW}).status_code == 200 for _ in range(900))
                assert "oarlock_log_lines_dropped_total 0.0" not in http.get("/metrics").text
        finally:
            served.terminate()
        assert served.wait(30) == 0
