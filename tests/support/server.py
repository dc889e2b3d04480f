"""A real server in a process of its own, on a free loopback port."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "models"


def wait_for(condition, what="the condition", seconds=90):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def arrays(response):
    """The outputs of a /predict reply in the dense format, by name."""
    assert response.status_code == 200, response.text
    return {
        name: np.array(tensor["data"], object if tensor["dtype"] == "string" else tensor["dtype"]).reshape(
            tensor["shape"]
        )
        for name, tensor in response.json()["outputs"].items()
    }


class Server:
    """`with Server(path, "--flag", value) as server:` enters once each model has loaded or failed.

    With `wait=False` it enters as soon as the port answers. `env` adds variables, and `http` goes to httpx.
    Another `python` runs the Oarlock that is installed in its environment.
    """

    def __init__(self, path, *flags, env=None, wait=True, http=None, python=sys.executable, **popen):
        self._scratch = tempfile.TemporaryDirectory(prefix="oarlock-test-")
        self.cache = Path(self._scratch.name) / "cache"
        self._log = Path(self._scratch.name) / "log"
        self._wait, self._http_options = wait, http or {}
        variables = {name: value for name, value in os.environ.items() if not name.startswith("OARLOCK_")}
        variables |= {"OARLOCK_PORT": "0", "OARLOCK_CACHE_DIR": str(self.cache), **(env or {})}
        source = [str(ROOT / "service"), variables.get("PYTHONPATH")] if python == sys.executable else []
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, source)) or (env or {}).get("PYTHONPATH", "")
        command = [python, "-m", "oarlock", "serve", *map(str, [path, *flags])]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=variables, **popen)

    def __enter__(self):
        try:
            listening = self.wait_for_log(r"Listening on (https?://[^\s\"]+:(\d+))")
            self.url, self.port = listening[1], int(listening[2])
            limits = httpx.Limits(max_connections=None)
            options = {"timeout": 90, "trust_env": False, "limits": limits, **self._http_options}
            self.http = httpx.Client(base_url=self.url, **options)
            if self._wait:
                self.wait_for_log("have loaded or failed")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if hasattr(self, "http"):
            self.http.close()
        try:
            self.stop()
        finally:
            self.process.kill()
            print(self.log)  # pytest shows it for a test that failed.
            self._scratch.cleanup()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    @property
    def metrics_port(self):
        return int(self.wait_for_log(r"Serving /metrics on \S+:(\d+)")[1])

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def look():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not ended, f"the server exited:\n{self.log}"
            return found

        return wait_for(look, f"{pattern!r} in the log")

    def models(self, name=None):
        """The entries of /models, or those of one model."""
        return [entry for entry in self.http.get("/models").json()["models"] if name in (None, entry["name"])]

    def model(self, name):
        return self.http.get(f"/models/{name}").json()

    def post(self, model, inputs, **envelope):
        """POST /predict. NumPy arrays go as nested lists."""
        plain = {
            name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in inputs.items()
        }
        return self.http.post("/predict", json={"model": model, "inputs": plain, **envelope})

    def predict(self, model, inputs, **envelope):
        return arrays(self.post(model, inputs, **envelope))

    def metrics_text(self):
        port = self.metrics_port if "--metrics-port" in self.process.args else self.port
        return self.http.get(self.http.base_url.copy_with(port=port, path="/metrics")).raise_for_status().text

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.metrics_text())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def peak_bytes(pid):
    """The highest resident memory so far, of this process and of each below it, by their ids."""
    root = psutil.Process(pid)
    statuses = {
        each.pid: Path(f"/proc/{each.pid}/status").read_text() for each in (root, *root.children(True))
    }
    return {own: int(re.search(r"VmHWM:\s*(\d+)", text)[1]) << 10 for own, text in statuses.items()}
