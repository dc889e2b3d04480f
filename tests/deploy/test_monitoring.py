import math
import re
import shutil

import httpx
import pytest
import yaml

from deploy.running import serving, traffic, unused_port
from deploy.shipped import ALERTS, DASHBOARD, DEPLOY, ROOT, output_of
from support.onnx_models import scale
from support.programs import require
from support.server import Server, wait_for

pytestmark = pytest.mark.system

CASES = ROOT / "tests/deploy/alert_cases.yml"
RULES = {rule["alert"]: rule["expr"] for group in ALERTS["groups"] for rule in group["rules"]}
PANELS = {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in DASHBOARD["panels"]}
ZERO_WHEN_HEALTHY = {
    "Errors",
    "Errors by key",
    "Queue depth",
    "Worker restarts",
    "Loads",
    "Shadow",
    "Batch audits",
    "Task workers' time",
}


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, route, **parameters):
        reply = self._http.get(f"/api/v1/{route}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def query(self, expression):
        """Pairs of labels and value."""
        series = self.get("query", query=expression)["result"]
        return [(one["metric"], float(one["value"][1])) for one in series]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """Has scraped a busy server twice. Only the list of targets differs from what is shipped."""
    program, folder = require("prometheus"), tmp_path_factory.mktemp("prometheus")
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    address = f"127.0.0.1:{unused_port()}"
    command = [
        program,
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    models = tmp_path_factory.mktemp("models")
    for version in "12":
        scale(models / "double" / version, shape="N, M")
    (models / "double/model.yaml").write_text("shadow: 2")
    (keys := folder / "keys.yaml").write_text("shop: {key: secret}")
    key = {"authorization": "Bearer secret"}
    with Server(models, "--keys-file", keys, "--metrics-port", 0, http={"headers": key}) as server:
        server.http.post("/predict?model=double", content=b"1,2", headers={"content-type": "text/csv"})
        (folder / "targets.yml").write_text(f'- targets: ["127.0.0.1:{server.metrics_port}"]')
        with (
            serving(command, f"http://{address}/-/ready", cwd=folder),
            httpx.Client(base_url=f"http://{address}", trust_env=False) as http,
        ):
            found = Prometheus(http)
            with traffic(server.url, clients=1, **key):
                wait_for(
                    lambda: found.query('rate(oarlock_requests_total{outcome="ok"}[1m]) > 0'), "two scrapes"
                )
            yield found


def test_alerts_fire_on_faults_and_not_on_near_misses():
    output_of("promtool", "test", "rules", CASES)

    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == RULES.keys()


def test_prometheus_loads_every_alert(prometheus):
    [group] = prometheus.get("rules")["groups"]

    assert {rule["name"] for rule in group["rules"]} == RULES.keys()


@pytest.mark.parametrize("alert", sorted(RULES.keys() - {"OarlockStoreDown"}))  # This server has no store.
def test_alert_measures_a_healthy_server_and_stays_quiet(prometheus, alert):
    measure = re.fullmatch(r"(.+) (?:>|==) [\d.]+", RULES[alert], re.DOTALL)[1]

    [(_, value)] = prometheus.query(measure)
    assert math.isfinite(value)
    if alert != "OarlockSlowRequests":  # That one depends on the machine.
        assert prometheus.query(RULES[alert]) == []


@pytest.mark.parametrize("title", PANELS)
def test_panel_shows_the_chosen_model(prometheus, title):
    for expression in PANELS[title]:
        expression = expression.replace("$__rate_interval", "1m")

        series = prometheus.query(expression.replace("$model", "double"))
        assert {labels["model"] for labels, _ in series} == {"double"}
        assert title in ZERO_WHEN_HEALTHY or any(value > 0 for _, value in series)
        assert prometheus.query(expression.replace("$model", "another")) == []


def test_model_menu_lists_the_models(prometheus):
    [menu] = [variable for variable in DASHBOARD["templating"]["list"] if variable["name"] == "model"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", menu["query"]).groups()

    assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == ["double"]
