"""A bare ASGI app that returns the request's body: the most that one uvicorn process can do."""

import gc
import sys

import uvicorn


async def echo(scope, receive, send):
    message = await receive()
    body = message.get("body", b"")
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]}
    )
    await send({"type": "http.response.body", "body": body})


if __name__ == "__main__":
    gc.freeze()
    extras = dict.fromkeys(("access_log", "proxy_headers", "server_header", "date_header"), False)
    host, port = sys.argv[1:]
    uvicorn.run(echo, host=host, port=int(port), loop="uvloop", http="httptools", lifespan="off", **extras)
