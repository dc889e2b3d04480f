"""Triton and mosec, each on an ONNX file."""

import contextlib
import os
import shutil
import sysconfig
from dataclasses import dataclass

import onnx

from benchmarks.clients import HOST
from benchmarks.peer_environments import peer_environment, triton_home
from benchmarks.rounds import fastest
from benchmarks.servers import PEER_SOURCES, serving

CORES = len(os.sched_getaffinity(0))
_TYPES = {onnx.TensorProto.FLOAT: "TYPE_FP32", onnx.TensorProto.INT64: "TYPE_INT64"}


@dataclass(frozen=True)
class TritonSetting:
    instances: int = 1
    threads: int = 1
    delay_us: int | None = None  # None turns dynamic batching off.

    def __str__(self):
        batching = {None: "no batching", 0: "batching"}.get(self.delay_us, f"batching {self.delay_us} µs")
        return f"{self.instances} x {self.threads} threads, {batching}"

    def config(self, graph):
        def tensor(kind, value):
            form = value.type.tensor_type
            dims = [size.dim_value if size.dim_value > 0 else -1 for size in form.shape.dim[1:]]
            return f'{kind} [{{name: "{value.name}", data_type: {_TYPES[form.elem_type]}, dims: {dims}}}]'

        lines = [
            'backend: "python"',
            "max_batch_size: 64",
            *(tensor("input", value) for value in graph.input),
            tensor("output", graph.output[0]),
            f"instance_group [{{count: {self.instances}, kind: KIND_CPU}}]",
            f'parameters {{key: "threads", value: {{string_value: "{self.threads}"}}}}',
        ]
        if self.delay_us is not None:
            lines.append(f"dynamic_batching {{max_queue_delay_microseconds: {self.delay_us}}}")
        return "\n".join(lines)


@contextlib.contextmanager
def best_triton(file, settings, load_for, seconds):
    """Serves the file once for each setting, and gives the fastest setting with its load.

    `load_for(server, model)` makes the load for one of the names that the file is served under.
    """
    environment, graph = peer_environment("triton"), onnx.load(file).graph
    home, models = triton_home(environment), {f"model{at}": each for at, each in enumerate(settings)}

    def command(port, scratch):
        for name, setting in models.items():
            version = scratch / "repository" / name / "1"
            version.mkdir(parents=True)
            shutil.copyfile(file, version / "model.onnx")
            shutil.copyfile(PEER_SOURCES / "triton_model.py", version / "model.py")
            (version.parent / "config.pbtxt").write_text(setting.config(graph))
        return [
            home / "bin" / "tritonserver",
            f"--model-repository={scratch / 'repository'}",
            f"--backend-directory={home / 'backends'}",
            f"--http-address={HOST}",
            f"--http-port={port}",
            f"--http-thread-count={CORES}",
            "--allow-grpc=false",
            "--allow-metrics=false",
            "--exit-timeout-secs=1",
        ]

    variables = {
        "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    with serving(command, "/v2/health/ready", variables) as server:
        loads = {str(setting): load_for(server, name) for name, setting in models.items()}
        best = fastest(loads, seconds)
        yield best, loads[best]


def mosec(file, model, batch):
    python = peer_environment("mosec") / "bin" / "python"

    def command(port, scratch):
        place = ["--address", HOST, "--port", port, "--path", scratch / "sockets"]
        return [python, PEER_SOURCES / "mosec_server.py", *place, "--log-level", "error"]

    variables = {"BENCH_MODEL": file, "BENCH_ROUTE": f"/v2/models/{model}/infer", "BENCH_BATCH": batch}
    return serving(command, "/", {name: str(value) for name, value in variables.items()})
