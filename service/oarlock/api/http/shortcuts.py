"""Under uvicorn, a body is taken in as few steps as can be, and a small reply leaves in one write.

Through ASGI, a reply's head and body are two system calls and two TCP segments, and each header is matched
against two patterns. Together that is a fifth of a small request's cost. Any other server, a middleware, or
a connection in an unusual state takes the ASGI way.
"""

from starlette.types import Receive, Send
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from oarlock.api.http.uvicorn_internals import Connection, Gatherer
from oarlock.codecs.compression import GZIP_MAGIC

CLOSE = (b"connection", b"close")
_REPLY = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\nx-request-id: %b\r\n%b\r\n%b"


def arrived_body(receive: Receive, most: int) -> bytes | None:
    """The whole body, if it is here, has `most` bytes or fewer, and does not begin like gzip."""
    cycle = getattr(receive, "__self__", None)
    if (
        type(cycle) is not RequestResponseCycle
        or cycle.more_body
        or cycle.disconnected
        or cycle.waiting_for_100_continue
        or cycle.flow.read_paused
        or len(cycle.body) > most
        or cycle.body[:2] == GZIP_MAGIC
    ):
        return None
    body: bytes | bytearray = cycle.body
    cycle.body = b""  # type: ignore[assignment]
    return body if type(body) is bytes else bytes(body)


def gather_pieces(receive: Receive) -> list[bytes]:
    """A list that fills during the next `receive`, with pieces that come ahead of that message's body.

    Otherwise each piece of a large body stops the reading, wakes the handler, and starts the reading again.
    """
    cycle = getattr(receive, "__self__", None)
    pieces: list[bytes] = []
    if (
        type(cycle) is RequestResponseCycle
        and not cycle.body
        and not cycle.disconnected
        and type(cycle.transport.get_protocol()) is Connection
    ):
        gatherer = cycle.body = Gatherer()  # type: ignore[assignment]
        gatherer.pieces = pieces
    return pieces


def has_gone(receive: Receive) -> bool | None:
    """Whether the client has hung up, or None where only `receive` can tell."""
    cycle = getattr(receive, "__self__", None)
    if type(cycle) is not RequestResponseCycle or cycle.flow.read_paused:
        return None
    return cycle.disconnected


def send_at_once(
    send: Send, content_type: bytes, request_id: bytes, headers: list[tuple[bytes, bytes]], body: bytes
) -> bool:
    """Returns whether it could. The id and `headers` hold nothing that a caller wrote unchecked."""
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
    lines = b"".join([b"%b: %b\r\n" % header for header in headers]) if headers else b""
    reply = _REPLY % (content_type, len(body), request_id, lines, body)
    connection = cycle.transport.get_protocol()
    if type(connection) is Connection:
        connection.write_reply(reply)
    else:  # `create_app` under a plain uvicorn.
        cycle.transport.write(reply)
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
