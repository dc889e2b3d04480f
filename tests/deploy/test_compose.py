import json
import os
from pathlib import Path, PurePosixPath

import pytest
import yaml

from deploy.shipped import DASHBOARD, DEPLOY, ROOT, output_of

pytestmark = pytest.mark.system

OVERRIDES = sorted(path.name for path in ROOT.glob("docker-compose.*.yml"))


def services(*overrides, **variables):
    """The stack as Compose resolves it, unaffected by the developer's own variables and .env file."""
    files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
    config = output_of(
        "docker-compose", *files, "--env-file=/dev/null", "config", "--format=json", env=variables
    )
    return json.loads(config)["services"]


def published(service):
    return {port["target"]: (port["host_ip"], int(port["published"])) for port in service["ports"]}


def mounted_file(service, path):
    """The file of this repository that a container sees at `path`."""
    [mount] = [mount for mount in service["volumes"] if PurePosixPath(path).is_relative_to(mount["target"])]
    return Path(mount["source"], PurePosixPath(path).relative_to(mount["target"]))


@pytest.mark.parametrize("overrides", [[], *([name] for name in OVERRIDES)], ids=["default", *OVERRIDES])
def test_stack_needs_no_editing_and_stays_on_loopback(overrides):
    stack = services(*overrides)

    assert {name: published(service) for name, service in stack.items()} == {
        "oarlock": {8000: ("127.0.0.1", 8000), 8001: ("127.0.0.1", 8001)},
        "prometheus": {9090: ("127.0.0.1", 9090)},
        "grafana": {3000: ("127.0.0.1", 3000)},
    }
    assert mounted_file(stack["oarlock"], "/models") == ROOT / "models"
    for service in stack.values():
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or (mount["read_only"] and Path(mount["source"]).is_dir())
    assert f" AS {stack['oarlock']['build']['target']}\n" in (ROOT / "Dockerfile").read_text()


def test_opening_the_server_leaves_monitoring_closed():
    stack = services(BIND_ADDRESS="0.0.0.0", HTTP_PORT="80", OARLOCK_API_KEY="secret")

    assert published(stack["oarlock"]) == {8000: ("0.0.0.0", 80), 8001: ("0.0.0.0", 8001)}
    assert stack["oarlock"]["environment"] == {
        "OARLOCK_API_KEY": "secret",
        "OARLOCK_ADMIN_KEY": None,
        "OARLOCK_METRICS_PORT": "8002",
        "OARLOCK_ALLOWED_HOSTS": "oarlock",
    }
    assert published(stack["prometheus"]) == {9090: ("127.0.0.1", 9090)}
    assert published(stack["grafana"]) == {3000: ("127.0.0.1", 3000)}


def test_grafana_has_no_default_admin_password():
    def password(**variables):
        grafana = services(**variables)["grafana"]
        *shell, script = grafana["entrypoint"]
        script = script.replace("$$", "$").replace("/run.sh", "printenv GF_SECURITY_ADMIN_PASSWORD")
        return output_of(*shell, script, env=grafana["environment"] | {"PATH": os.environ["PATH"]}).strip()

    assert password(GRAFANA_ADMIN_PASSWORD="chosen") == "chosen"
    assert len(one := password()) >= 32 and password() != one


def test_gpu_file_switches_the_image_and_reserves_a_device():
    server = services("docker-compose.gpu.yml")["oarlock"]

    assert (server["build"]["target"], server["image"]) == ("gpu", "oarlock:gpu")
    [device] = server["deploy"]["resources"]["reservations"]["devices"]
    assert (device["driver"], device["capabilities"]) == ("nvidia", ["gpu"])


def test_services_find_each_other_and_their_files():
    stack = services()
    grafana = stack["grafana"]

    def provisioned(kind, key):
        [file] = mounted_file(grafana, f"/etc/grafana/provisioning/{kind}").iterdir()
        [entry] = yaml.safe_load(file.read_text())[key]
        return entry

    def address(name):
        return f"{name}:{stack[name]['ports'][0]['target']}"

    assert mounted_file(stack["prometheus"], "/etc/prometheus/prometheus.yml").is_file()
    assert yaml.safe_load((DEPLOY / "prometheus/targets.yml").read_text()) == [
        {"targets": [f"oarlock:{stack['oarlock']['environment']['OARLOCK_METRICS_PORT']}"]}
    ]
    assert provisioned("datasources", "datasources")["url"] == f"http://{address('prometheus')}"
    home = mounted_file(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home.parent == mounted_file(grafana, provisioned("dashboards", "providers")["options"]["path"])
    assert json.loads(home.read_text()) == DASHBOARD
