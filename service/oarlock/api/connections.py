"""The guards that uvicorn lacks, for the times when no handler attends a connection."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from oarlock.limits import MIB

_MAX_HEAD_BYTES = MIB  # Generous, since a read that ends in one request's head may begin in another's body.


class Connection(HttpToolsProtocol):
    """The parser would keep a request's head in memory however long it grew."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        HttpToolsProtocol.data_received(self, data)
        if self.cycle is not None and self.cycle.scope is self.scope:
            self._head_bytes = 0
            return
        self._head_bytes += len(data)
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are past the limit of 1 MiB.")


class StalledConnections:
    """Those with headers that never end, or with a reply that is never read."""

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._unattended: dict[Any, tuple[Any, float]] = {}

    def drop_among(self, connections: Iterable[Any]) -> None:
        now, unattended = monotonic(), {}
        for peer in list(connections):
            is_handled = peer.cycle is not None and not peer.cycle.response_complete
            unsent = peer.transport.get_write_buffer_size()
            if not unsent and (is_handled or peer.timeout_keep_alive_task is not None):
                continue
            state = (peer.cycle, unsent)
            last, since = self._unattended.get(peer, (state, now))
            unattended[peer] = (state, since if last == state else now)
            if now - unattended[peer][1] > self._stall_seconds:
                peer.transport.abort()
        self._unattended = unattended
