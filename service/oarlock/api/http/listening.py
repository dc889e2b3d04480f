"""A listening socket, or an error that says which flag to change."""

import os
import socket

from oarlock.errors import SetupError


def listen(host: str, port: int, port_flag: str) -> socket.socket:
    """A name with several addresses means its IPv4 one."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        return socket.create_server(address[:2], family=family, dualstack_ipv6=address[0] == "::")
    except (OSError, UnicodeError) as error:
        reason = os.strerror(number) if (number := getattr(error, "errno", None) or 0) > 0 else error
        raise SetupError(
            f"Cannot listen on {host} port {port} ({reason}); set --host or {port_flag}."
        ) from None


def host_of(listener: socket.socket) -> str:
    """As a URL writes it."""
    host = listener.getsockname()[0]
    return f"[{host}]" if listener.family == socket.AF_INET6 else str(host)
