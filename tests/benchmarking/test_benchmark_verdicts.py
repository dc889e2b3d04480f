"""The benchmark can be trusted: it sends distinct requests, refuses wrong answers and reports misses."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from benchmarks.clients import HOST, HttpClient
from benchmarks.failure import BenchmarkError, each_or_its_error
from benchmarks.load import Load
from benchmarks.page import DOCS, PAGE, PICTURE, write_page
from benchmarks.sparse.measure import Judge
from benchmarks.sparse.net import cloud
from benchmarks.tables import tables, verdicts
from benchmarks.wire import json_request

MACHINE = {"cpu": "Some CPU", "cores": 2, "software": ["Python"]}
SAMPLES = [np.full((1, 3), number, np.float32) for number in range(1, 9)]


def results_of(**parts):
    return {name: {"machine": MACHINE, "figures": figures} for name, figures in parts.items()}


def rates(*rounds):
    return {"rate": float(np.median(rounds)), "rates": rounds, "p99_ms": 20}


def recogniser(ours):
    settings = {"oarlock": "openvino", "triton": "2 x 1 threads"}
    speeds = {"oarlock": rates(*ours), "triton": rates(100, 100, 100), "openvino": rates(200, 200, 200)}
    return {"title": "Recogniser", "connections": 16, "settings": settings, "flops": 2, **speeds}


@pytest.mark.parametrize(
    ("ours", "cells", "verdict"),
    [
        ((1, 124.9, 900), "| **1.25x** (0.01 to 9.00) | 0.62x | 25% |", "1.25x | ≥ 1.25, **missed**"),
        ((140, 150, 160), "| **1.50x** (1.40 to 1.60) | 0.75x | 30% |", "1.50x | ≥ 1.25, met"),
    ],
)
def test_a_verdict_comes_from_the_medians_before_rounding(ours, cells, verdict):
    results = results_of(real=dict.fromkeys(("rec", "det", "cls"), recogniser(ours)) | {"peak_flops": 1000})
    assert cells in tables(results)["real"] and verdict in verdicts(results)
    assert "≥" not in "".join(tables(results).values())


def test_a_target_is_missed_if_any_of_its_figures_is():
    table = verdicts(results_of(text={"csv": {"time_ratio": 9, "memory_ratio": 13}}))
    assert "| 9.00x, 13.0x | ≤ 12, **missed** |" in table


def test_a_failed_measurement_costs_no_other_its_figures():
    figures = each_or_its_error({"idle": lambda: 1 / 0, "small": lambda: {"ready_s": 4}})
    table = verdicts(results_of(fleet=figures, real={"error": "it took too long"}))
    assert "first answer | not measured |" in table
    assert "ready | 4.00 s | ≤ 10, met |" in table


def test_the_page_gets_new_figures_and_keeps_its_prose(tmp_path):
    results = results_of(
        real={"rec": recogniser((1, 2, 3)), "det": {"error": "wrong answer"}, "peak_flops": 9}
    )
    page = write_page(results, tmp_path).read_text()
    assert page.count("Recogniser, 16 clients | default | OpenVINO | 2.00 (20.0) |") == 1
    assert "| det | not measured |" in page
    assert page.partition("## Method")[2] == (DOCS / PAGE).read_text().partition("## Method")[2] != ""
    assert (tmp_path / PICTURE).read_bytes().startswith(b"\x89PNG")


def test_sparse_answers_must_agree_in_all_but_order():
    judge, (indices, values) = Judge(), cloud(50)
    judge.check(50, indices, values)
    judge.check(50, indices[:, ::-1], values[::-1])
    with pytest.raises(BenchmarkError, match="wrong answer"):
        judge.check(50, indices, values[::-1])
    with pytest.raises(BenchmarkError, match="active sites"):
        judge.check(50, indices + 1, values)


class Echo(BaseHTTPRequestHandler):
    """Answers with the input, but for the fifth request, whose reply goes through the server's `spoil`."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((request, self.headers))
        status, reply = 200, {"id": request["id"], "outputs": request["inputs"]}
        if request["id"].endswith("000000000004"):
            status, reply = self.server.spoil(reply)
        body = gzip.compress(json.dumps(reply).encode())
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))


@pytest.fixture
def echo(tmp_path):
    with ThreadingHTTPServer((HOST, 0), Echo) as server:
        server.seen, server.spoil = [], lambda reply: (200, reply)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        requests = [json_request("echo", {"x": sample}) for sample in SAMPLES]
        server.load = Load(HttpClient(server.server_port, tmp_path), requests, SAMPLES, connections=4)
        yield server
        server.shutdown()


@pytest.mark.system
def test_load_has_new_ids_varied_bodies_and_a_real_client_s_headers(echo):
    replies = echo.load(0.3)["replies"] + echo.load(0.3)["replies"]
    assert len({request["id"] for request, _ in echo.seen}) == len(echo.seen) == replies
    assert len({str(request["inputs"]) for request, _ in echo.seen}) == len(SAMPLES)
    assert {headers["accept-encoding"] for _, headers in echo.seen} == {"gzip, deflate"}


@pytest.mark.system
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda reply: (200, reply | {"outputs": [{"data": [1, 1, 1]}]}), "wrong answer"),
        (lambda reply: (200, reply | {"id": "another"}), "which no request had"),
        (lambda reply: (503, reply), "status 503"),
    ],
)
def test_one_bad_reply_under_load_voids_the_run(echo, spoil, message):
    echo.spoil = spoil
    with pytest.raises(BenchmarkError, match=message):
        echo.load(0.5)
