"""The gRPC server, on the event loop that serves HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from oarlock.api.http.gateway import Gateway
from oarlock.api.v2.grpc_calls import Calls
from oarlock.errors import SetupError
from oarlock.settings import Settings
from oarlock.spec.limits import MIB

log = logging.getLogger(__name__)

# A message that is past the limit by less than this gets our error, which names the setting, not gRPC's.
_EXPLAINED_EXCESS = 16 * MIB
_LARGEST_OPTION = (1 << 31) - 1
_UNBOUNDED_SECONDS = 7 * 24 * 3600
_PING_MS = 60_000  # So that a client that has vanished gives back its unsent replies.
_LOOKAHEAD_BYTES = 256 << 10
_LOOK_SECONDS = 0.02


@asynccontextmanager
async def serving(gateway: Gateway, host: str) -> AsyncIterator[None]:
    """On leaving, it takes no more calls and finishes those in hand."""
    settings, calls = gateway.core.settings, Calls(gateway)
    largest = min(gateway.core.engine.body_limit.size + _EXPLAINED_EXCESS, _LARGEST_OPTION)
    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),  # Without this, two servers could share one port unnoticed.
            ("grpc.max_receive_message_length", largest),
            # gRPC would otherwise learn to take in many megabytes of each message before its turn.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.lookahead_bytes", _LOOKAHEAD_BYTES),
            ("grpc.keepalive_time_ms", _PING_MS),
        ]
    )
    for service, handlers in calls.handlers().items():
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    port = _bind(server, f"{host}:{settings.grpc_port}", settings)
    await server.start()
    log.info("Serving gRPC on %s:%d%s", host, port, " with TLS" if settings.tls_cert else "")
    try:
        yield
    finally:
        stopping = asyncio.create_task(server.stop(_UNBOUNDED_SECONDS))
        while calls.in_hand and not stopping.done():
            await asyncio.wait([stopping], timeout=_LOOK_SECONDS)
        # Only replies are still on their way. gRPC applies the shorter of two grace periods.
        await asyncio.gather(stopping, server.stop(settings.stall_timeout_seconds))


def _bind(server: grpc.aio.Server, address: str, settings: Settings) -> int:
    try:
        if settings.tls_cert is None or settings.tls_key is None:
            return server.add_insecure_port(address)
        pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
        return server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    except (OSError, RuntimeError):
        remedy = "check --grpc-port, --tls-cert and --tls-key" if settings.tls_cert else "set --grpc-port"
        raise SetupError(f"Cannot serve gRPC on {address}; {remedy}.") from None
