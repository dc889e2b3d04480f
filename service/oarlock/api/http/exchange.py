"""One HTTP request and its reply on an inference route, in plain ASGI."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, Literal

from starlette.types import Receive, Scope, Send

from oarlock.api.http.tracing import server_timing
from oarlock.api.http.uvicorn_internals import send_at_once
from oarlock.codecs.compression import decompress
from oarlock.codecs.json_writer import json_pieces, write_json
from oarlock.host.threads import COPYING, offload
from oarlock.serving.call import Call
from oarlock.spec.limits import Limit

Headers = list[tuple[bytes, bytes]]

JSON = b"application/json"
_STEP_BYTES = 256 << 10
SMALL_BYTES = 64 << 10


class Exchange:
    __slots__ = (
        "body_size",
        "call",
        "headers",
        "moved_at",
        "phase",
        "receive",
        "received",
        "reply_headers",
        "request_id",
        "scope",
        "send",
    )

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: dict[bytes, bytes],
        request_id: bytes,
        reply_headers: Headers,
        call: Call,
    ) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.headers = headers
        self.call = call
        self.request_id = request_id
        self.reply_headers = reply_headers
        """Besides those that describe the body."""
        self.phase: Literal["receiving", "working", "replying", "done"] = "receiving"
        self.moved_at = call.started
        """When a byte last came or went."""
        self.received = self.body_size = 0
        """Of the body: the bytes that have arrived, and its size once it is read and decompressed."""

    async def read_body(self, limit: Limit, on_first_bytes: Callable[[bytes], None]) -> bytes:
        """The body, decompressed and held against the budget.

        For a large one, `on_first_bytes` gets its start, and may refuse the request before the rest is read.
        """
        self.call.expect_body(int(self.headers.get(b"content-length", 0)), limit)
        body = await self._receive_body(limit, on_first_bytes)
        if b"content-encoding" in self.headers:
            body = await self._decompressed(body, limit)
        self.body_size = len(body)
        return body

    async def skim_body(self, limit: Limit, end_bytes: int) -> bytes:
        """The body's start and end, for a request that will be refused. The rest is read and dropped."""
        start = end = b""
        while self.received <= limit.size:
            message = await self.receive()
            piece = message.get("body", b"")
            self.received, self.moved_at = self.received + len(piece), monotonic()
            room = end_bytes - len(start)
            start, end = start + piece[:room], (end + piece[room:])[-end_bytes:]
            if not message.get("more_body"):
                break
        return start + end

    async def _receive_body(self, limit: Limit, on_first_bytes: Callable[[bytes], None]) -> bytes:
        pieces: list[bytes] = []
        while True:
            is_first = not self.received
            message = await self.receive()
            if message["type"] != "http.request":
                raise asyncio.CancelledError  # The client has gone.
            pieces.append(piece := message.get("body", b""))
            self.received += len(piece)
            if self.received > limit.size:
                raise limit.passed_by("The body")
            if not message.get("more_body"):
                self.call.received(self.received)
                break
            self.moved_at = monotonic()
            if is_first and piece:
                on_first_bytes(piece)
            self.call.received(self.received, is_whole=False)
        self.phase = "working"
        return pieces[0] if len(pieces) == 1 else await offload(self.received, COPYING, b"".join, pieces)

    async def _decompressed(self, body: bytes, limit: Limit) -> bytes:
        encoding = self.headers[b"content-encoding"].decode("latin-1").strip().lower()
        if encoding in ("", "identity"):
            return body
        body = await asyncio.to_thread(decompress, body, encoding, limit)
        self.call.received(len(body))
        return body

    async def reply(self, body: bytes, content_type: bytes = JSON) -> None:
        if len(body) > _STEP_BYTES:
            await self.stream([body], content_type, len(body))
            return
        self.phase, headers = "done", self._headers(content_type)
        if not send_at_once(self.send, headers, body):
            headers.append((b"content-length", b"%d" % len(body)))
            await self.send({"type": "http.response.start", "status": 200, "headers": headers})
            await self.send({"type": "http.response.body", "body": body})

    async def reply_pieces(self, pieces: Sequence[bytes | memoryview], content_type: bytes = JSON) -> None:
        if (length := sum(map(len, pieces))) > _STEP_BYTES:
            return await self.stream(pieces, content_type, length)
        return await self.reply(b"".join(pieces), content_type)

    async def reply_json(self, document: Any, tensor_bytes: int, bare_nan: bool = False) -> None:
        """A large document is written as it is sent, so its text is never all in memory."""
        if tensor_bytes <= SMALL_BYTES:
            return await self.reply(write_json(document, bare_nan))
        return await self.stream(json_pieces(document, bare_nan))

    async def stream(
        self, pieces: Iterable[bytes | memoryview], content_type: bytes = JSON, length: int | None = None
    ) -> None:
        """Other requests get their turn between steps, and a slow reader slows the making of the pieces."""
        headers = self._headers(content_type)
        if length is not None:
            self.call.sending(length)
            headers.append((b"content-length", b"%d" % length))
        self.phase, self.moved_at = "replying", monotonic()
        await self.send({"type": "http.response.start", "status": 200, "headers": headers})
        for step in _in_steps(pieces):
            await self.send({"type": "http.response.body", "body": step, "more_body": True})
            self.moved_at = monotonic()
            await asyncio.sleep(0)
        self.phase = "done"
        await self.send({"type": "http.response.body"})

    def _headers(self, content_type: bytes) -> Headers:
        headers = [(b"content-type", content_type), *self.reply_headers]
        if timing := server_timing(self.headers, self.call):
            headers.append((b"server-timing", timing))
        return headers


def json_list(items: Iterable[bytes]) -> list[bytes]:
    """The pieces of a JSON list, for `reply_pieces`. An item may be several, or none."""
    return [b"[", *[piece for item in items if item for piece in (b",", item)][1:], b"]"]


def _in_steps(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """Small pieces joined and large ones cut."""
    gathered: list[memoryview] = []
    size = 0
    for piece in pieces:
        for at in range(0, len(piece), _STEP_BYTES):
            gathered.append(memoryview(piece)[at : at + _STEP_BYTES])
            size += len(gathered[-1])
            if size >= SMALL_BYTES:
                yield b"".join(gathered)
                gathered, size = [], 0
    if gathered:
        yield b"".join(gathered)
