"""All that reaches into uvicorn, whose version is bounded for that reason.

Under any other server, or behind a middleware, the functions here decline and plain ASGI is used.
"""

import asyncio
import socket
from collections.abc import Iterable
from typing import Any

import httptools
from starlette.types import Receive, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from oarlock.spec.limits import MIB

CLOSE = (b"connection", b"close")

_KEEP_ALIVE_SECONDS = 75  # Longer than load balancers keep theirs, so that they never send into a close.
_MAX_HEAD_BYTES = MIB  # Generous, since a read that ends in one request's head may begin in another's body.
_UNREAD_BODY_BYTES = 64 << 10
_REPLY = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n%b\r\n%b"


class Connection(HttpToolsProtocol):
    """uvicorn's connection, with the guards that it lacks."""

    # Slots, since Python reads attributes more slowly once an object's dict has more than 30.
    __slots__ = ("_unanswered", "has_stopped_sending", "head_bytes")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.head_bytes, self.has_stopped_sending = 0, False
        self._unanswered: tuple[RequestResponseCycle, ...] = ()
        """Pipelined requests before the latest, which uvicorn would not tell that the client has gone."""

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self._offers_an_upgrade():
                self._decline_the_upgrade(data[upgrade.args[0] :])
            return
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
            return
        # The parser would keep a request's head in memory however long it grew.
        is_in_a_head = self.cycle is None or self.cycle.scope is not self.scope
        self.head_bytes = self.head_bytes + len(data) if is_in_a_head else 0
        if self.head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are past the limit of 1 MiB.")

    def _offers_an_upgrade(self) -> bool:
        return self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)

    def _decline_the_upgrade(self, rest: bytes) -> None:
        """Parse the head again without its Upgrade header.

        Java's client offers HTTP/2, and the parser then skips the body.
        """
        start = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"".join([start, *lines, b"\r\n", rest]))

    def on_headers_complete(self) -> None:
        if self._offers_an_upgrade():
            return
        if self.cycle is not None and not self.cycle.response_complete:
            self._unanswered = (
                *(each for each in self._unanswered if not each.response_complete),
                self.cycle,
            )
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """uvicorn copies every piece into a buffer and out again. A piece that waits alone needs neither."""
        cycle = self.cycle
        if cycle.response_complete:
            return
        if not cycle.body:
            cycle.body = body  # type: ignore[assignment]
        else:
            if type(cycle.body) is not bytearray:  # Adding to bytes would copy them all, each time.
                cycle.body = bytearray(cycle.body)
            cycle.body += body
        if len(cycle.body) > _UNREAD_BODY_BYTES:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not (self._offers_an_upgrade() or self.cycle.response_complete):
            self.cycle.more_body = False
            self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:
            # uvicorn would also start a keep-alive timer. `StalledConnections` does that job for all at once.
            self.flow.resume_reading()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client may close its sending side and still read. Returns whether to stay open for it."""
        cycle = self.cycle
        if cycle is None or cycle.response_complete or cycle.more_body or self.scheme == "https":
            return False
        self.has_stopped_sending, cycle.keep_alive = True, False
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()
        super().connection_lost(exc)


class _AfterFirstByte:
    """A transport for a reply whose first byte has been sent ahead."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._sent = transport, 1
        transport.write(b"H")

    def write(self, data: bytes) -> None:
        self._transport.write(data[self._sent :])
        self._sent = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


def has_gone(receive: Receive) -> bool | None:
    """Whether the client has hung up, or None where only `receive` can tell."""
    cycle = getattr(receive, "__self__", None)
    if type(cycle) is not RequestResponseCycle or cycle.flow.read_paused:
        return None
    if cycle.disconnected or cycle.transport.is_closing():
        return True
    if not getattr(cycle.transport.get_protocol(), "has_stopped_sending", False):
        return False
    # A client that has closed its socket looks like one that only stopped sending, until it is sent a byte.
    if not cycle.response_started and not isinstance(cycle.transport, _AfterFirstByte):
        cycle.transport = _AfterFirstByte(cycle.transport)  # type: ignore[assignment]
    if cycle.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        cycle.disconnected = True
        cycle.transport.abort()
    return bool(cycle.disconnected)


def send_at_once(send: Send, headers: list[tuple[bytes, bytes]], body: bytes) -> bool:
    """A whole reply in one write. Returns whether it could. `headers` hold nothing unchecked.

    Through ASGI the head and the body are two system calls and two TCP segments. That costs a tiny model
    8% of its speed, and takes it below half of Triton's.
    """
    cycle = getattr(send, "__self__", None)
    if (
        type(cycle) is not RequestResponseCycle
        or not cycle.keep_alive
        or cycle.disconnected
        or cycle.flow.write_paused
        or cycle.access_log
        or cycle.default_headers
        or CLOSE in headers
    ):
        return False
    cycle.transport.write(_REPLY % (len(body), b"".join([b"%b: %b\r\n" % each for each in headers]), body))
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True


class StalledConnections:
    """Closes connections with endless headers, a reply that is never read, or no request for a long time."""

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._unattended: dict[Any, tuple[Any, float]] = {}

    def drop_among(self, connections: Iterable[Any], now: float) -> None:
        unattended = {}
        for peer in list(connections):
            is_handled = peer.cycle is not None and not peer.cycle.response_complete
            unsent = peer.transport.get_write_buffer_size()
            if is_handled and not unsent:
                continue
            is_idle = peer.cycle is not None and not unsent and not peer.head_bytes
            state = (peer.cycle, unsent, is_idle)
            last, since = self._unattended.get(peer, (state, now))
            unattended[peer] = (state, since if last == state else now)
            if now - unattended[peer][1] > (_KEEP_ALIVE_SECONDS if is_idle else self._stall_seconds):
                peer.transport.abort()
        self._unattended = unattended
