import os
import sys

import httpx
import kubernetes_validate
import pytest
import yaml

from deploy.running import serving, unused_port
from deploy.shipped import DEPLOY, ROOT

RUNTIME = yaml.safe_load((DEPLOY / "kserve/serving-runtime.yaml").read_text())["spec"]
[CONTAINER] = RUNTIME["containers"]


def test_container_passes_strict_validation():
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [CONTAINER]}}

    assert kubernetes_validate.validate(pod, "1.27", strict=True)


@pytest.mark.parametrize(
    ("stored", "service_name"), [("double", "my-service"), (".", "double")], ids=["model", "repository"]
)
def test_command_serves_the_model_under_the_services_name(
    doubling_repository, tmp_path, stored, service_name
):
    launcher = tmp_path / "oarlock"
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}/service" exec "{sys.executable}" -m oarlock "$@"\n')
    launcher.chmod(0o755)
    port = unused_port()
    variables = {
        entry["name"]: entry["value"].replace("{{.Name}}", service_name) for entry in CONTAINER["env"]
    }
    assert variables["OARLOCK_METRICS_PORT"] == RUNTIME["annotations"]["prometheus.kserve.io/port"]
    variables |= {
        "OARLOCK_METRICS_PORT": "0",
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "OARLOCK_PATH": str(doubling_repository / stored),
        "OARLOCK_CACHE_DIR": str(tmp_path / "cache"),
        "OARLOCK_PORT": str(port),
        "OARLOCK_GRPC_PORT": "0",
        "OARLOCK_SHUTDOWN_DELAY_SECONDS": "0",
    }
    url = f"http://127.0.0.1:{port}"

    probe = url + CONTAINER["readinessProbe"]["httpGet"]["path"]
    with serving(CONTAINER["command"], probe, env=variables) as process:
        reply = httpx.post(
            f"{url}/predict", json={"model": service_name, "input": [[1, 2, 3]]}, trust_env=False
        )

    assert reply.json()["outputs"]["y"]["data"] == [[2, 4, 6]]
    assert process.returncode == 0  # SIGTERM reached the server, not a shell.
