"""The servers, each with its default settings, and a client that keeps its connection."""

import contextlib
import http.client
import socket
import subprocess
import sys
import tempfile
import time

from benchmarks.clients import HOST, PATIENCE_SECONDS, HttpClient
from benchmarks.failure import BenchmarkError
from benchmarks.processes import child
from benchmarks.servers import START_SECONDS, Server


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


@contextlib.contextmanager
def running(command):
    """`command` ends where the port belongs."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    variables, started = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}, time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as log,
        child([*command, port], variables, stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        server = Server(process.pid, port, started, HttpClient(port, None))
        while not _is_ready(server):
            if process.poll() is not None or time.perf_counter() - started > START_SECONDS:
                log.seek(0)
                raise BenchmarkError(f"it did not become ready:\n{log.read()[-3000:]}")
            time.sleep(0.05)
        yield server


def oarlock(folder):
    cache = folder.with_name("cache")
    return running(
        [sys.executable, "-m", "oarlock", "serve", folder, "--cache-dir", cache, "--host", HOST, "--port"]
    )


def _is_ready(server):
    with contextlib.suppress(OSError, BenchmarkError), connect(server) as connection:
        connection.call("/readyz")
        return True
    return False
