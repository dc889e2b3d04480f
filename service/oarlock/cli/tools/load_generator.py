"""Closed-loop load: each connection sends its next request as soon as it has a reply.

The request's bytes are built once and no reply is decoded, since a general HTTP client is slower than
the server and would measure itself.
"""

import asyncio
import ssl
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter, thread_time
from typing import cast

import httptools

_PATIENCE_SECONDS = 70  # Past the server's default deadline.


@dataclass(frozen=True, slots=True)
class Target:
    host: str
    port: int
    tls: ssl.SSLContext | None
    request: bytes


@dataclass(slots=True)
class Load:
    latencies: list[float] = field(default_factory=list)
    """Of the requests that succeeded."""
    failures: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0
    busy_seconds: float = 0.0
    """How long this client was running or waiting for a core, and so not waiting for the server."""


class _Connection(asyncio.Protocol):
    def __init__(self, request: bytes, load: Load) -> None:
        self.ended = asyncio.Event()
        self._request, self._load = request, load
        self._parser = httptools.HttpResponseParser(self)
        self._sent: float | None = None
        self._until = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def start(self, until: float) -> None:
        self._until = until
        if not self._transport.is_closing():
            self._send()

    def end(self, failure: str) -> None:
        """`failure` counts only for a request that is still unanswered."""
        if self._sent is not None:
            self._load.failures[failure] += 1
            self._sent = None
        self._transport.abort()
        self.ended.set()

    def _send(self) -> None:
        self._sent = perf_counter()
        self._transport.write(self._request)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.end("not HTTP")

    def on_message_complete(self) -> None:
        now, status = perf_counter(), self._parser.get_status_code()
        if self._sent is None:
            return
        if status == 200:
            self._load.latencies.append(now - self._sent)
        else:
            self._load.failures[f"status {status}"] += 1
        if now < self._until and self._parser.should_keep_alive():
            self._send()
        else:
            self._sent = None
            self.end("")

    def connection_lost(self, exc: Exception | None) -> None:
        self.end("connection lost")


async def generate(target: Target, concurrency: int, seconds: float) -> Load:
    """Send for `seconds`, then wait for the replies that are due. Raises `OSError` if it cannot connect."""
    load, loop, made = Load(), asyncio.get_running_loop(), list[_Connection]()

    async def connect() -> _Connection:
        _, connection = await loop.create_connection(
            lambda: _Connection(target.request, load), target.host, target.port, ssl=target.tls
        )
        made.append(connection)
        return connection

    async def keep_sending(connection: _Connection) -> None:
        while True:
            connection.start(until)
            await connection.ended.wait()
            if perf_counter() >= until:
                return
            try:
                connection = await connect()  # Proxies close a connection after so many requests.
            except OSError:
                load.failures["cannot connect"] += 1
                return

    try:
        first = [await asyncio.wait_for(connect(), _PATIENCE_SECONDS) for _ in range(concurrency)]
        started, busy = perf_counter(), _busy_seconds()
        until = started + seconds
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(keep_sending, first)), seconds + _PATIENCE_SECONDS)
        load.seconds, load.busy_seconds = perf_counter() - started, _busy_seconds() - busy
    finally:
        for connection in made:
            connection.end("no reply")
    return load


def _busy_seconds() -> float:
    try:
        waited_for_a_core = int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        waited_for_a_core = 0
    return thread_time() + waited_for_a_core
