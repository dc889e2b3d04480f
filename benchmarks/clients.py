"""Single calls, to 127.0.0.1 only. A refused request raises."""

import contextlib
import gzip
import http.client

from benchmarks.failure import BenchmarkError

HOST = "127.0.0.1"
PATIENCE_SECONDS = 30


def accepted(status, body):
    if body.startswith(b"\x1f\x8b"):
        body = gzip.decompress(body)
    if status != 200:
        raise BenchmarkError(f"a reply had status {status}: {body[:300].decode(errors='replace')}")
    return body


class HttpClient:
    def __init__(self, port, scratch):
        self.port, self.scratch = port, scratch

    def exchange(self, request):
        """The reply's status and body."""
        # http.client adds almost nothing to a timed call.
        connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            try:
                method = "POST" if request.body else "GET"
                connection.request(method, request.path, request.body or None, request.headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
            except (OSError, http.client.HTTPException) as error:
                raise BenchmarkError(f"no reply: {error!r}") from None

    def call(self, request):
        return accepted(*self.exchange(request))
