"""Starting and stopping each server: on 127.0.0.1, with one model instance on one thread."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import psutil

from benchmarks.clients import HOST, GrpcClient, HttpClient
from benchmarks.failure import BenchmarkError
from benchmarks.peer_environments import peer_environment, triton_home
from benchmarks.processes import child
from benchmarks.wire import Request
from benchmarks.workloads import PeerSettings, Workload

PEER_SOURCES = Path(__file__).with_name("peers")
START_SECONDS = 90
TRITON_CONFIG = """\
backend: "python"
max_batch_size: 64
input [{{name: "x", data_type: TYPE_FP32, dims: {dims}}}]
output [{{name: "y", data_type: TYPE_FP32, dims: [10]}}]
instance_group [{{count: 1, kind: KIND_CPU}}]
"""


@dataclass(frozen=True)
class Setup:
    folder: Path
    workload: Workload
    settings: PeerSettings
    sample_shape: tuple[int, ...]
    scratch: Path
    port: int
    grpc_port: int | None


@dataclass(frozen=True)
class Launch:
    command: list
    ready_path: str
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    started: float
    client: HttpClient | GrpcClient

    def processes(self):
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    @cached_property
    def _front(self):
        """The process that listens. In mosec it is a child."""
        for process in self.processes():
            if any(held.laddr.port == self.port for held in process.net_connections("tcp")):
                return process
        raise BenchmarkError("the server has stopped listening")

    def cpu_seconds(self):
        """Those of the front, and those of all its other processes."""
        used = {process: sum(process.cpu_times()[:2]) for process in self.processes()}
        return used.pop(self._front), sum(used.values())


def _oarlock(setup):
    command = [sys.executable, "-m", "oarlock", "serve", setup.folder, "--host", HOST, "--port", setup.port]
    command += ["--cache-dir", setup.scratch / "cache"]
    if setup.grpc_port:
        command += ["--grpc-port", setup.grpc_port]
    return Launch(command, "/readyz")


def _triton(setup):
    environment, settings = peer_environment("triton"), setup.settings
    home, repository = triton_home(environment), setup.scratch / "repository"
    version = repository / setup.folder.name / "1"
    version.mkdir(parents=True)
    shutil.copy(setup.folder / "model.onnx", version)
    shutil.copy(PEER_SOURCES / "triton_model.py", version / "model.py")
    config = TRITON_CONFIG.format(dims=list(setup.sample_shape))
    if settings.triton_delay_us is not None:
        config += f"dynamic_batching {{max_queue_delay_microseconds: {settings.triton_delay_us}}}\n"
    (version.parent / "config.pbtxt").write_text(config)
    command = [home / "bin" / "tritonserver", f"--model-repository={repository}", "--allow-metrics=false"]
    command += [f"--backend-directory={home / 'backends'}", f"--http-thread-count={settings.triton_threads}"]
    command += [f"--http-address={HOST}", f"--http-port={setup.port}"]
    if setup.grpc_port:
        command += [f"--grpc-address={HOST}", f"--grpc-port={setup.grpc_port}"]
    else:
        command += ["--allow-grpc=false"]
    variables = {
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    return Launch(command, "/v2/health/ready", variables)


def _mosec(setup):
    command = [peer_environment("mosec") / "bin" / "python", PEER_SOURCES / "mosec_server.py"]
    command += ["--address", HOST, "--port", setup.port, "--path", setup.scratch / "sockets"]
    variables = {
        "BENCH_MODEL": str(setup.folder / "model.onnx"),
        "BENCH_ROUTE": f"/v2/models/{setup.folder.name}/infer",
        "BENCH_ENCODING": setup.workload.encoding,
        "BENCH_BATCH": str(setup.settings.mosec_batch if setup.workload.connections > 1 else 1),
    }
    return Launch([*command, "--log-level", "error"], "/", variables)


def _echo(setup):
    return Launch([sys.executable, PEER_SOURCES / "echo.py", HOST, setup.port], "/")


_LAUNCHERS = {"oarlock": _oarlock, "predict": _oarlock, "triton": _triton, "mosec": _mosec, "echo": _echo}


def _free_ports():
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _answers(client, path):
    try:
        client.call(Request(path, {}, b""))
    except BenchmarkError:
        return False
    return True


@contextlib.contextmanager
def serving(name, folder, workload, sample_shape=()):
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        port, spare_port = _free_ports()
        grpc_port = spare_port if workload.encoding == "grpc" else None
        kind, _, tuned = name.partition("-")
        settings = workload.tuned if tuned else PeerSettings()
        launch = _LAUNCHERS[kind](Setup(folder, workload, settings, sample_shape, scratch, port, grpc_port))
        log = scratch / "log"
        output = {"stdout": stack.enter_context(log.open("wb")), "stderr": subprocess.STDOUT}
        client, started = HttpClient(port, scratch), time.perf_counter()
        process = stack.enter_context(child(launch.command, launch.variables, **output))
        while not _answers(client, launch.ready_path):
            if process.poll() is not None or time.perf_counter() - started > START_SECONDS:
                raise BenchmarkError(f"it did not become ready:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.02)
        print(f"{name} serves {folder.name} as process {process.pid}", flush=True)  # For a profiler.
        yield Server(process.pid, port, started, GrpcClient(grpc_port, scratch) if grpc_port else client)
