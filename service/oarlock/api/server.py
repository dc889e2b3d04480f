"""The app in uvicorn, with this project's rules for starting and stopping."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
from collections.abc import Callable
from time import monotonic
from types import FrameType

import uvicorn

from oarlock.api.app import app_for
from oarlock.api.http.listening import host_of, listen
from oarlock.api.http.uvicorn_internals import Connection, StalledConnections
from oarlock.errors import SetupError
from oarlock.host.allocator import give_back_freed_memory, reuse_freed_memory
from oarlock.serving.core import Core
from oarlock.settings import Settings

log = logging.getLogger(__name__)

_TICKS_A_SECOND = 10
_TICKS_BETWEEN_COLLECTIONS = 100
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Server(uvicorn.Server):
    def __init__(self, settings: Settings, on_loaded: Callable[[Core, str], None]) -> None:
        """`on_loaded` gets the server's URL once the models found at start have loaded or failed."""
        self._core = Core(settings)
        self._on_loaded = on_loaded
        self._stop_at: float | None = None
        self._stalled = StalledConnections(settings.stall_timeout_seconds)
        super().__init__(_config(self._core))
        # Bound before any model loads, so that a taken port is the first thing said.
        self._socket = listen(settings.host, settings.port, "--port")

    def serve_until_stopped(self) -> None:
        reuse_freed_memory()
        self.run([self._socket])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        scheme, port = "https" if self.config.ssl else "http", self._socket.getsockname()[1]
        url = f"{scheme}://{host_of(self._socket)}:{port}"
        log.info("Listening on %s", url)
        self._announcing = asyncio.create_task(self._announce(url))

    async def _announce(self, url: str) -> None:
        await self._core.loaded()
        # What start-up made never becomes garbage, so collections need not walk it again.
        gc.collect()
        gc.freeze()
        give_back_freed_memory()
        if self._stop_at is None:
            self._on_loaded(self._core, url)
            log.info("The models found at start have loaded or failed.")
        # At the default of 700, every few requests would pay for a walk over all that are in flight.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, this lets the process exit with status 0."""
        if sig == signal.SIGINT and self._stop_at is not None:
            os._exit(130)  # The workers end with the front, and the next start clears the cache.
        delay = self._core.settings.shutdown_delay_seconds if sig == signal.SIGTERM else 0
        self._core.readiness.stopping = True
        self._stop_at = self._stop_at or monotonic() + delay

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self._stalled.drop_among(self.server_state.connections, monotonic())
        if counter % _TICKS_BETWEEN_COLLECTIONS == 0 and self._announcing.done():
            # Unloaded versions leave cycles, and under steady load no collection would come by itself.
            gc.collect()
        return await super().on_tick(counter) or (self._stop_at is not None and monotonic() >= self._stop_at)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("Stopping, once the requests in hand have been answered.")
        stopping = asyncio.create_task(super().shutdown(sockets))
        while not (await asyncio.wait([stopping], timeout=1))[0]:
            self._stalled.drop_among(self.server_state.connections, monotonic())
        stopping.result()


def _config(core: Core) -> uvicorn.Config:
    settings = core.settings
    config = uvicorn.Config(
        app_for(core),
        loop="uvloop",
        http=Connection,
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise SetupError(
            f"--tls-cert and --tls-key must be a PEM certificate and its key: {error}."
        ) from None
    return config
