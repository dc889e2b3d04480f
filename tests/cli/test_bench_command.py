import asyncio
import socket

import pytest

from oarlock.cli.tools.bench import summarize
from oarlock.cli.tools.load_generator import Load, Target, generate
from support import onnx_models
from support.server import Server

KEY = "a key"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    onnx_models.scale(folder / "two times")
    (folder / "two times/model.yaml").write_text("batching: {max_size: 4, max_wait_ms: 200}")
    onnx_models.spin(folder / "narrow")
    (folder / "narrow/model.yaml").write_text("batching: {enabled: false, max_queue: 1}")
    with Server(folder, "--metrics-port", 0, env={"OARLOCK_API_KEY": KEY}) as running:
        yield running


@pytest.fixture
def bench(oarlock, server):
    return lambda *flags: oarlock("bench", "--url", server.url, "--api-key", KEY, "--seconds", 0.1, *flags)


def test_the_figures_agree_with_the_servers(bench, server):
    ran = bench("two times", "-c", "1,4", "--json")
    alone, together = ran.json["levels"]
    assert ran.status == 0 and not alone["failures"]
    # A lone request waits for batch mates in vain, so the client has nothing to do.
    assert alone["mean_batch_size"] == 1 and alone["p50_ms"] >= 190 and alone["requests_per_second"] < 5.5
    assert together["mean_batch_size"] > 1 and together["p50_ms"] <= together["p99_ms"]
    served = server.metric("oarlock_requests_total", model="two times", outcome="ok")
    assert 0 < alone["requests"] + together["requests"] < served


def test_refused_requests_fail_the_run(bench, tmp_path):
    (tmp_path / "slow.json").write_text('{"input": [[1, 20000]]}')
    ran = bench("narrow", "-c", 8, "--body", "slow.json")
    assert ran.status == 1 and "FAILED at concurrency 8" in ran.out and "with status 503" in ran.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["narow"], "did you mean 'narrow'?"),
        ([], "the server has narrow, two times"),
        (["narrow", "--api-key", "wrong"], "set OARLOCK_API_KEY"),
        (["narrow", "-c", "4,0"], "expected numbers from 1"),
        (["narrow", "--model-version", 9], "has no version '9'"),
        (["narrow", "--body", "absent.json"], "No such file or directory: absent.json"),
    ],
)
def test_misuse(bench, flags, message):
    ran = bench(*flags)
    assert ran.status == 2 and message in ran.err


def test_no_server(oarlock):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        ran = oarlock("bench", "any", "--url", f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert ran.status == 2 and "No server answers" in ran.err


def test_each_request_is_counted_once_where_connections_close():
    replies = [
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\nx",
        b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
    ]
    sent = [0, 0, 0]

    async def answer(reader, writer):
        if await reader.read(1):
            kind = sum(sent) % 3
            sent[kind] += 1
            writer.write(replies[kind])
        writer.close()

    async def load_it():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as proxy:
            return await generate(Target(*proxy.sockets[0].getsockname(), None, b"?"), 3, 0.1)

    load = asyncio.run(load_it())
    assert [len(load.latencies), load.failures["status 502"], load.failures["connection lost"]] == sent
    assert min(sent) > 0


@pytest.mark.parametrize(("busy", "is_bottleneck"), [(1.0, False), (1.9, True)])
def test_a_busy_client_says_so(busy, is_bottleneck):
    level = summarize(Load([n / 1000 for n in range(101)], seconds=2, busy_seconds=busy), 4, None)
    assert (level.requests_per_second, level.p50_ms, level.p99_ms) == pytest.approx((50.5, 50, 99))
    assert level.client_is_bottleneck == is_bottleneck
