"""uvicorn's HTTP protocol, with a reply's head and body sent in one system call.

Apart, they are two TCP segments that wake the client twice, which is a tenth of a small request's cost.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _JoiningTransport:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.head = b""
        self.is_closing = transport.is_closing
        self._transport = transport

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.head:
            data, self.head = self.head + data, b""
        elif data.startswith(b"HTTP/1.1 200"):
            self.head = data
            return
        self._transport.write(data)

    def close(self) -> None:
        if self.head:
            self.write(b"")
        self._transport.close()


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining = _JoiningTransport(transport)
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, self._joining)

    def on_response_complete(self) -> None:
        if self._joining.head:  # The reply to a HEAD request has no body.
            self._joining.write(b"")
        super().on_response_complete()
