"""A client that keeps its connection."""

import contextlib
import http.client

from benchmarks.clients import HOST, PATIENCE_SECONDS
from benchmarks.failure import BenchmarkError


class Connection(http.client.HTTPConnection):
    def __init__(self, port):
        super().__init__(HOST, port, timeout=PATIENCE_SECONDS)

    def call(self, path, body=None, content_type="application/json"):
        self.request("POST" if body else "GET", path, body, {"content-type": content_type})
        reply = self.getresponse()
        content = reply.read()
        if reply.status != 200:
            raise BenchmarkError(
                f"a reply had status {reply.status}: {content[:300].decode(errors='replace')}"
            )
        return content


def connect(server):
    return contextlib.closing(Connection(server.port))
