"""uvicorn's connection, with the guards that it lacks for the times when no handler attends it."""

import asyncio
from collections.abc import Iterable
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from oarlock.spec.limits import MIB

_KEEP_ALIVE_SECONDS = 75  # Longer than load balancers keep theirs, so that they never send into a close.
_MAX_HEAD_BYTES = MIB  # Generous, since a read that ends in one request's head may begin in another's body.
_CROWD = 16  # Requests in flight, on all connections.
_GATHERED_BYTES = MIB  # In a crowd, so much from each connection would make a turn of the loop long.


class Gatherer(bytes):
    """An empty body. As a cycle's, it has the pieces that come before the next `receive` put in `pieces`."""

    pieces: list[bytes]
    size = 0


class Connection(HttpToolsProtocol):
    # With these in its dict too, it would pass the 30 attributes up to which Python reads them fast.
    __slots__ = ("_handler", "_held_reply", "_holding", "head_bytes")

    _holding_by_server: ClassVar[WeakKeyDictionary[ServerState, list["Connection"]]] = WeakKeyDictionary()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.head_bytes = 0
        self._handler: asyncio.Task[None] | None = None
        self._held_reply = b""
        self._holding = self._holding_by_server.setdefault(self.server_state, [])
        """The server's connections that hold a reply."""

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        # With no name, asyncio would format one.
        handler = self._handler = asyncio.Task(cycle.run_asgi(app), loop=self.loop, name="request")
        handler.add_done_callback(self.tasks.discard)
        self.tasks.add(handler)

    def write_reply(self, reply: bytes) -> None:
        """A whole reply, from a handler that awaits nothing more.

        In a crowd it waits one turn of the loop, which no later request on this connection overtakes.
        A batch's replies then leave one after another. Going in and out of the kernel between handlers
        instead costs a small model an eighth of its throughput.
        """
        if (handler := self._handler) is not None:
            # Now, which saves the loop a callback.
            handler.remove_done_callback(self.tasks.discard)
            self.tasks.discard(handler)
            self._handler = None
        if not self._holding and len(self.tasks) < _CROWD:
            self.transport.write(reply)
        else:
            self._held_reply = reply
            if not self._holding:
                self.loop.call_soon(self._write_held_replies)
            self._holding.append(self)

    def _write_held_replies(self) -> None:
        holding = self._holding.copy()
        self._holding.clear()
        for connection in holding:
            connection._write_held_reply()

    def _write_held_reply(self) -> None:
        reply, self._held_reply = self._held_reply, b""
        if reply and not self.transport.is_closing():
            self.transport.write(reply)

    def shutdown(self) -> None:
        self._write_held_reply()
        super().shutdown()

    def send_400_response(self, msg: str) -> None:
        self._write_held_reply()
        super().send_400_response(msg)

    def data_received(self, data: bytes) -> None:
        """The parser would keep a request's head in memory however long it grew."""
        HttpToolsProtocol.data_received(self, data)
        if self.cycle is not None and self.cycle.scope is self.scope:
            self.head_bytes = 0
            return
        self.head_bytes += len(data)
        if self.head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are past the limit of 1 MiB.")

    def on_body(self, body: bytes) -> None:
        """uvicorn copies every piece into a buffer and out again. A piece that waits alone needs neither."""
        cycle = self.cycle
        if cycle.response_complete:
            return
        waiting: bytes | bytearray = cycle.body
        if type(waiting) is Gatherer:
            waiting.pieces.append(body)
            waiting.size += len(body)
            if waiting.size > (_GATHERED_BYTES if len(self.tasks) < _CROWD else HIGH_WATER_LIMIT):
                self.flow.pause_reading()
        elif not waiting:
            cycle.body = body  # type: ignore[assignment]
        else:
            if type(waiting) is not bytearray:  # Adding to bytes would copy them all, each time.
                cycle.body = bytearray(waiting)
            cycle.body += body
        if len(cycle.body) > HIGH_WATER_LIMIT:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:
            # uvicorn would also start a keep-alive timer. `StalledConnections` does that job for all at once.
            self.flow.resume_reading()


class StalledConnections:
    """Those with headers that never end, a reply that is never read, or no request for a long time."""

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
