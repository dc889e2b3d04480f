"""What the reliability tests share: a server with faults, steady traffic, and bare sockets."""

import http.client
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from support.faults.sitecustomize import GATE
from support.onnx_models import save
from support.server import Server, wait_for

ROW = [[1, 2, 3]]
QUICK_POLL = ("--poll-seconds", 0.05)


class FaultyServer(Server):
    """A server whose workers have the faults of `faults/sitecustomize.py`. `on` are switched on at start."""

    def __init__(self, path, *flags, on=(), **options):
        self.switches = Path(path) / ".switches"
        self.switches.mkdir(parents=True, exist_ok=True)
        for switch in on:
            (self.switches / switch).touch()
        self._pool = ThreadPoolExecutor(32)
        env = {"PYTHONPATH": str(Path(__file__).parent / "faults"), "FAULT_SWITCHES": str(self.switches)}
        super().__init__(path, *flags, env=env, **options)

    def __exit__(self, *_):
        super().__exit__()
        self._pool.shutdown()

    @contextmanager
    def switched_on(self, switch):
        (self.switches / f"{switch}.reached").unlink(missing_ok=True)
        (self.switches / switch).touch()
        try:
            yield
        finally:
            self.switch_off(switch)

    def switch_off(self, switch):
        (self.switches / switch).unlink(missing_ok=True)

    def wait_at(self, switch):
        wait_for((self.switches / f"{switch}.reached").exists, f"a worker to reach {switch}")

    @contextmanager
    def busy(self, model, row=(GATE, 0, 0)):
        """The model's worker stays in a run until the block ends. Yields that request's future."""
        with self.switched_on("run"):
            running = self.submit(model, {"x": [list(row)]})
            self.wait_at("run")
            time.sleep(0.15)  # Behind a younger run, the next batch would be sent ahead and not queue.
            yield running

    def submit(self, model, inputs, **envelope):
        return self._pool.submit(self.post, model, inputs, **envelope)

    def enqueue(self, model, requests):
        """Futures of requests that wait, in this order, behind a `busy` worker."""
        futures = []
        for inputs in requests:
            depth = self.metric("oarlock_queue_depth", model=model)
            futures.append(self.submit(model, inputs))
            wait_for_metric(self, depth + 1, "oarlock_queue_depth", model=model)
        return futures


def wait_for_metric(server, value, name, **labels):
    wait_for(lambda: server.metric(name, **labels) == value, f"{name} {labels} to be {value}", 30)


def counts(server, model):
    """Call the result for how much each count has grown since. Those that have not are left out."""

    def read():
        outcomes = [
            "ok",
            "abandoned",
            "too_large",
            "model_error",
            "worker_crashed",
            "overloaded",
            "unavailable",
            "timeout",
        ]
        samples = {name: ("oarlock_requests_total", f'outcome="{name}"') for name in outcomes}
        samples |= {
            "runs": ("oarlock_batch_size_count", ""),
            "restarts": ("oarlock_worker_restarts_total", ""),
        }
        lines = [line for line in server.http.get("/metrics").text.splitlines() if f'model="{model}"' in line]
        return {
            key: sum(float(line.split()[-1]) for line in lines if line.startswith(name) and label in line)
            for key, (name, label) in samples.items()
        }

    before = read()
    return lambda: {key: value - before[key] for key, value in read().items() if value != before[key]}


def assert_at_rest(server):
    wait_for_metric(server, 0, "oarlock_pending_bytes")
    assert server.metric("oarlock_queue_depth") == 0
    assert "\nTraceback" not in server.log


def error_of(response):
    return response.status_code, response.json().get("code")


def y_of(response):
    assert response.status_code == 200, response.text
    return response.json()["outputs"]["y"]["data"]


def states(server, model):
    return [(entry["version"], entry["state"]) for entry in server.models(model)]


def wait_for_states(server, model, *expected):
    wait_for(lambda: states(server, model) == list(expected), f"{model} to be {expected}", 60)


def worker_pid(server, model):
    """Waits until it is ready."""
    return wait_for(
        lambda: next((w["pid"] for w in server.model(model)["workers"] if w["state"] == "ready"), 0)
    )


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def copies(cache):
    return sorted(cache.glob("running/*/*/*.onnx"))


@contextmanager
def publishing(folder):
    """Yields a dot-folder to fill, which then becomes `folder`."""
    staging = folder.with_name(f".{folder.name}")
    staging.mkdir(parents=True)
    yield staging
    time.sleep(0.02)  # File times move in ticks, and the rename must fall in a later one than the writes.
    staging.rename(folder)


def point(link, target):
    """Swap a symlink in one step, as Kubernetes does."""
    temporary = link.with_name("..swap")
    temporary.symlink_to(target)
    os.replace(temporary, link)  # noqa: PTH105


class Traffic:
    """Callers of a `scale` model. No request may fail; `seen` holds each (version, factor) that answered."""

    def __init__(self, server, model):
        self.seen = set()
        self.sent = []
        self.latest = None
        self._server, self._model = server, model
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor()

    def __enter__(self):
        self._callers = [self._pool.submit(self._call, value) for value in (1, 2, 4)]
        wait_for(lambda: self.latest or self._check())
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        self._check()

    def reaches(self, version, factor):
        self.latest = None
        wait_for(lambda: self._check() or self.latest == (version, factor), f"{version} to answer", 60)

    def _check(self):
        for caller in self._callers:
            if caller.done():
                caller.result()

    def _call(self, value):
        while not self._stop.wait(0.01):
            response = self._server.post(self._model, {"x": [[value] * 3]})
            self.latest = answer = (response.json().get("version"), y_of(response)[0][0] / value)
            self.seen.add(answer)
            self.sent.append(value)


@contextmanager
def bare_request(server, body=b"", length=None, path="/predict"):
    """A socket that has sent a POST with this much of its body."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        yield connection


def reply_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())


def zeros(rows, columns):
    """A float32 tensor in base64. Its size must be a multiple of three."""
    return {"dtype": "float32", "shape": [rows, columns], "b64": "AAAA" * (rows * columns * 4 // 3)}


def fill(path):
    """y = [0.5] * size: a reply as large as the request asks."""
    return save(
        path,
        "fill (int64[1] size) => (float[N] y) { y = ConstantOfShape<value = float[1] {0.5}>(size) }",
    )
