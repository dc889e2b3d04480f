"""--metrics-port: `/metrics` for scrapers, with no key, and nothing else."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send

from oarlock.api.http.errors import error_response
from oarlock.api.http.gateway import Gateway
from oarlock.api.http.listening import host_of, listen
from oarlock.api.http.origins import OriginGuard, is_loopback
from oarlock.api.native.health import metrics_response
from oarlock.errors import NotFound, OarlockError, SetupError
from oarlock.serving.grants import EVERYTHING
from oarlock.settings import Settings

log = logging.getLogger(__name__)

_LAST_SCRAPE_SECONDS = 1


def metrics_service(settings: Settings) -> Callable[[Gateway], AbstractAsyncContextManager[None]]:
    """A context for the app's lifespan.

    The port is bound now, so that a taken one fails before models load.
    """
    port = settings.metrics_port
    if port is None:
        return lambda _: nullcontext()
    if port and port in (settings.port, settings.grpc_port):
        raise SetupError(f"--metrics-port is {port}, which is in use for requests; give it one of its own.")
    bind = partial(listen, settings.host, port, "--metrics-port")
    bind().close()
    return partial(_serving, bind)


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # Signals are for the main server, which stops this one.


@asynccontextmanager
async def _serving(bind: Callable[[], socket.socket], gateway: Gateway) -> AsyncIterator[None]:
    settings, listener = gateway.core.settings, bind()
    guard = OriginGuard(settings)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if is_loopback(settings.host):  # Elsewhere, a scraper calls each replica by its address.
                guard.check(scope, dict(scope["headers"]))
            if scope["path"] != "/metrics" or scope["method"] not in ("GET", "HEAD"):
                raise NotFound("This port serves only GET /metrics.")
            response = await metrics_response(gateway, EVERYTHING)
        except OarlockError as error:
            response = error_response(error)
        await response(scope, receive, send)

    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        server_header=False,
        timeout_graceful_shutdown=_LAST_SCRAPE_SECONDS,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    log.info("Serving /metrics on %s:%d", host_of(listener), listener.getsockname()[1])
    try:
        yield
    finally:
        server.should_exit = True
        await running
