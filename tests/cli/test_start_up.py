import json
import os
import re
import socket
import subprocess
import sys
import zipfile

import psutil
import pytest
from pydantic import ValidationError

from oarlock import Settings
from oarlock.host.cpus import usable_cpus
from support import onnx_models
from support.server import ROOT, Server


def serve(*arguments, env=None):
    variables = os.environ | {"PYTHONPATH": str(ROOT / "service"), **(env or {})}
    command = [sys.executable, "-m", "oarlock", "serve", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=variables, timeout=60)


def test_it_prints_a_table_and_a_curl_line_that_works(examples):
    assert re.search(
        r"sparse-conv +1 +ready +paddle +cpu +64 +values sparse float32\[-1, 32, 32, 3\]", examples.log
    )
    line = re.search(r"Try it:\n  (curl .*)", examples.log)[1]
    assert "outputs" in json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout)


def test_the_openapi_examples_work(examples):
    body = examples.http.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    worked = body["content"]["application/json"]["examples"].values()
    assert {examples.http.post("/predict", json=example["value"]).status_code for example in worked} == {200}


def test_the_front_loads_neither_runtime_and_a_worker_only_its_own(examples):
    def runtimes(pid):
        paths = " ".join(mapping.path for mapping in psutil.Process(pid).memory_maps())
        return {name for name in ("libpaddle", "onnxruntime_pybind") if name in paths}

    assert runtimes(examples.process.pid) == set()
    assert runtimes(examples.model("depthwise")["workers"][0]["pid"]) == {"onnxruntime_pybind"}
    assert runtimes(examples.model("lenet-qat")["workers"][0]["pid"]) == {"libpaddle"}


def test_logs_are_json_by_a_flag_and_clashing_builds_are_named(tmp_path):
    installed = tmp_path / "site" / "onnxruntime_gpu-1.26.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.26.0\n")
    file = onnx_models.scale(tmp_path / "m")
    with Server(file, "--log-format", "json", env={"PYTHONPATH": str(tmp_path / "site")}) as server:
        server.post("a\nb", {})
        server.wait_for_log("not_found")
        lines = [json.loads(line) for line in server.log.splitlines()]
    assert "Both onnxruntime and onnxruntime-gpu are installed" in lines[0]["message"]
    assert (lines[-1]["level"], lines[-1]["outcome"]) == ("warning", "not_found")


def test_metrics_count_a_request(plain):
    names = [f"oarlock_{name}_count" for name in ("request_seconds", "queue_seconds", "inference_seconds")]
    names += ["oarlock_requests_total", "oarlock_batch_size_sum"]
    before = [plain.metric(name, model="double", version="1") for name in names]
    plain.predict("double", {"x": [[1, 2, 3], [4, 5, 6]]})
    assert [plain.metric(name, model="double") - was for name, was in zip(names, before, strict=True)] == [
        1,
        1,
        1,
        1,
        2,
    ]
    assert plain.metric("oarlock_model_ready", model="double") == 1
    assert plain.metric("oarlock_worker_memory_bytes", model="double") > 10 << 20
    assert plain.metric("oarlock_pending_bytes") == plain.metric("oarlock_queue_depth") == 0


def test_pipelined_requests_are_answered_in_order_and_a_close_is_honoured(plain):
    def request(value, connection):
        body = json.dumps({"model": "scalar", "input": value})
        head = f"POST /predict HTTP/1.1\r\nconnection: {connection}\r\ncontent-length: {len(body)}"
        return f"{head}\r\n\r\n{body}".encode()

    with socket.create_connection(("127.0.0.1", plain.port), timeout=60) as client:
        client.sendall(request(1, "keep-alive") + request(2, "keep-alive") + request(3, "close"))
        replies = client.makefile("rb").read().split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [json.loads(reply.partition(b"\r\n\r\n")[2])["outputs"]["y"]["data"] for reply in replies] == [
        1,
        2,
        3,
    ]


def test_misuse_is_one_line_and_status_2(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, cache = taken.getsockname()[1], ["--cache-dir", tmp_path / "cache"]
        for result, message in [
            (serve(tmp_path / "none", "--port", 0, *cache), "does not exist"),
            (serve(tmp_path, "--port", port, *cache), "Address already in use"),
            (serve(tmp_path, "--port", port, "--ready", "some"), "--ready: expected 'all' or 'any'"),
            (serve(tmp_path, env={"OARLOCK_PORT": "eighty"}), "OARLOCK_PORT: expected a valid integer"),
        ]:
            assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
            assert message in result.stderr


def test_settings_come_from_variables_except_those_that_kubernetes_injects(monkeypatch):
    monkeypatch.setenv("OARLOCK_PORT", "tcp://10.0.0.1:8000")
    monkeypatch.setenv("OARLOCK_SERVICE_HOST", "10.0.0.1")
    monkeypatch.setenv("OARLOCK_POLL_SECONDS", "7")
    assert (Settings().port, Settings().poll_seconds, Settings(poll_seconds=1).poll_seconds) == (8000, 7, 1)
    with pytest.raises(ValidationError, match="go together"):
        Settings(tls_cert="cert.pem")


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "400000 100000"}, 4),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_threads_follow_the_cgroup_quota(tmp_path, monkeypatch, membership, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == cpus


def test_the_wheel_holds_the_whole_package(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if name.startswith("oarlock/")}
    sources = (path for path in (ROOT / "service/oarlock").rglob("*") if "__pycache__" not in path.parts)
    assert shipped == {str(path.relative_to(ROOT / "service")) for path in sources if path.is_file()}
