"""gRPC as the app sees it. Without --grpc-port, the library is never imported."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from oarlock.api.http.gateway import Gateway
from oarlock.api.http.listening import host_of, listen
from oarlock.errors import SetupError
from oarlock.settings import Settings


def grpc_service(settings: Settings) -> Callable[[Gateway], AbstractAsyncContextManager[None]]:
    """A context for the app's lifespan.

    The port is tried now, so that a taken one fails before models load.
    """
    if settings.grpc_port is None:
        return lambda _: nullcontext()
    host = _usable_host(settings.host, settings.grpc_port, settings.port)
    # A worker never runs gRPC between fork and exec, so its fork handlers would only delay and log.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    from oarlock.api.v2.grpc_server import serving

    return partial(serving, host=host)


def _usable_host(host: str, port: int, http_port: int) -> str:
    """The one address that HTTP listens on. Given a name, gRPC would settle for any that is free."""
    if port and port == http_port:
        raise SetupError(f"--port and --grpc-port are both {port}; HTTP and gRPC need a port each.")
    with listen(host, port, "--grpc-port") as trial:
        return host_of(trial)
