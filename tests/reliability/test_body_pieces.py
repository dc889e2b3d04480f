"""However a body is cut on its way, and however late the handler reads it, it arrives whole."""

import asyncio

import numpy as np
import pytest
import uvicorn

from oarlock.api.connections import Connection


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
