"""However a body is cut on its way, it arrives whole and is held to the limit."""

import asyncio

import numpy as np
import pytest
import uvicorn

from oarlock.api.http.uvicorn_internals import Connection
from support.onnx_models import scale
from support.rig import assert_at_rest, bare_request, reply_on
from support.server import Server


async def echo(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        assert type(message["body"]) is bytes
        body, more = body + message["body"], message["more_body"]
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def echoed(chunks):
    config, state = uvicorn.Config(echo, log_config=None), uvicorn.server.ServerState()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: Connection(config, state, {}), "127.0.0.1", 0) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        head = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        writer.write(head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]))
        reply = await asyncio.wait_for(reader.read(), 30)
        writer.close()
    return reply.partition(b"\r\n\r\n")[2]


@pytest.mark.parametrize("sizes", [[], [5], [5, 1, 7], [1 << 20], [40_000, *[1] * 2000, 300_000, 3]])
def test_a_body_arrives_whole(sizes):
    rng = np.random.default_rng(0)
    chunks = [rng.bytes(size) for size in sizes]
    assert asyncio.run(echoed(chunks)) == b"".join(chunks)


def test_a_long_body_of_unstated_length_is_held_to_the_limit(tmp_path):
    def send(size):
        pieces = [b'{"input": [[1, 2, 3]]'.ljust(size - 1), b"}"]
        return server.http.post("/predict", content=iter(pieces))

    with Server(scale(tmp_path / "m"), "--max-body-mb", 3) as server:
        assert send(3 << 20).json()["outputs"]["y"]["data"] == [[2, 4, 6]]
        refusal = send((3 << 20) + 1)
        assert refusal.status_code == 413 and "--max-body-mb" in refusal.json()["error"]
        assert_at_rest(server)


def test_a_body_that_comes_with_its_head_is_held_to_the_limit(tmp_path):
    body = b'{"input": [[1, 2, 3]]}'.ljust(1024)
    with Server(scale(tmp_path / "m"), "--max-body-mb", 1 / 1024) as server:
        with bare_request(server, body) as connection:
            assert reply_on(connection)[1]["outputs"]["y"]["data"] == [[2, 4, 6]]
        with bare_request(server, body + b" ") as connection:
            status, refusal = reply_on(connection)
        assert status == 413 and "--max-body-mb" in refusal["error"]
        assert_at_rest(server)
