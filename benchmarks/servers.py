"""Starting and stopping servers, on 127.0.0.1 only."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from tests.support.server import peak_bytes

from benchmarks.clients import HOST, HttpClient
from benchmarks.failure import BenchmarkError
from benchmarks.processes import child
from benchmarks.wire import Request

PEER_SOURCES = Path(__file__).with_name("peers")
START_SECONDS = 90
OARLOCK = (sys.executable, "-m", "oarlock")


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    started: float
    client: HttpClient

    def get(self, path):
        return self.client.call(Request(path, {}, b""))

    def processes(self):
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def pss_mib(self):
        """Of all its processes, each with its share of the pages that they have in common."""
        total = 0
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / 2**20

    def peak_growth(self, work):
        """What `work` gives, and the MiB by which the processes that outlast it grew at most meanwhile."""
        for process in self.processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets its peak.
        before, result = peak_bytes(self.pid), work()
        return result, sum(peak - before.get(pid, 0) for pid, peak in peak_bytes(self.pid).items()) / 2**20


def _answers(server, path):
    try:
        server.get(path)
    except BenchmarkError:
        return False
    return True


@contextlib.contextmanager
def serving(command_for, ready_path, variables=None):
    """`command_for(port, scratch)` gives the command. The block begins once `ready_path` answers."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        command, log = command_for(port, scratch), scratch / "log"
        output = {"stdout": stack.enter_context(log.open("wb")), "stderr": subprocess.STDOUT}
        started = time.perf_counter()
        process = stack.enter_context(child(command, variables or {}, **output))
        server = Server(process.pid, port, started, HttpClient(port, scratch))
        while not _answers(server, ready_path):
            if process.poll() is not None or time.perf_counter() - started > START_SECONDS:
                raise BenchmarkError(f"it did not become ready:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.02)
        yield server


def oarlock(path, *flags, cache=None, variables=None):
    """With default settings but for `flags`, and an empty cache unless it is given one."""

    def command(port, scratch):
        place = ["--host", HOST, "--port", port, "--cache-dir", cache or scratch / "cache"]
        return [*OARLOCK, "serve", path, *place, *flags]

    return serving(command, "/readyz", variables)


def tune(path):
    """Runs `oarlock tune`, and gives the cache that holds its verdicts.

    The parts of one run have one temporary folder, so a model that two of them serve is tuned once.
    """
    cache = Path(tempfile.gettempdir()) / "oarlock-tuned"
    with child([*OARLOCK, "tune", path, "--cache-dir", cache], {}) as process:
        if process.wait():
            raise BenchmarkError(f"`oarlock tune` ended with status {process.returncode}")
    return cache
