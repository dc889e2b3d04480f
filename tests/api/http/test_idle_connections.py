import asyncio

import uvicorn

from oarlock.api.http.uvicorn_internals import Connection, StalledConnections


async def empty_reply(scope, receive, send):
    await send({"type": "http.response.start", "status": 204})
    await send({"type": "http.response.body"})


def test_a_kept_alive_connection_outlasts_a_stall_and_then_is_closed():
    asyncio.run(idle())


async def idle():
    config, state = uvicorn.Config(empty_reply, log_config=None), uvicorn.server.ServerState()
    loop, stalled = asyncio.get_running_loop(), StalledConnections(stall_seconds=1)
    async with await loop.create_server(lambda: Connection(config, state, {}), "127.0.0.1", 0) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        for start, end in [(0, 70), (100, 180)]:
            writer.write(b"GET / HTTP/1.1\r\n\r\n")
            assert b" 204 " in await reader.readuntil(b"\r\n\r\n")
            stalled.drop_among(state.connections, now=start)
            stalled.drop_among(state.connections, now=end)
        assert await asyncio.wait_for(reader.read(), 30) == b""
        writer.close()
