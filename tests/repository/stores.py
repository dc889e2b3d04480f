"""What the tests against moto and against MinIO share."""

import os

import numpy as np

from oarlock.codecs.npz import write_npz
from support.onnx_models import scale
from support.rig import QUICK_POLL, ROW, Traffic, wait_for_states
from support.server import Server, wait_for


def use_store(monkeypatch, url):
    """From now on, neither this process nor a server looks for a store or credentials anywhere else."""
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return variables


def contents(scanner):
    return {
        f"{name}/{number}/{member.name}": member.path.read_bytes()
        for name, found in scanner.scan().items()
        for number, source in found.sources.items()
        for member in source.members
    }


def check_late_files(put, path, scratch):
    def publish(version):
        put(f"m/{version}/model.onnx", scale(scratch / "export", version).read_bytes())

    publish(1)
    put("m/1/model.yaml", b"columns: [a, b, c]")
    with Server(path, *QUICK_POLL) as server, Traffic(server, "m") as traffic:
        publish(2)
        wait_for(lambda: "waits for a model.yaml" in str(server.models("m")[-1]["notes"]))
        traffic.reaches("1", 1)
        assert traffic.seen == {("1", 1)}
        put("m/2/model.yaml", b"columns: [a, b, c]")
        traffic.reaches("2", 2)
        put("m/2/golden/case.npz", write_npz({"x": np.float32(ROW), "y": np.float32(ROW)}))
        wait_for_states(server, "m", ("1", "ready"), ("2", "failed"))
        traffic.reaches("1", 1)
