import functools
import importlib
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from deploy.shipped import ALERTS, DEPLOY, output_of
from oarlock.spec.manifest import Manifest
from support.server import MODELS

pytestmark = pytest.mark.system

OLDEST_KUBERNETES = "1.27"
KUSTOMIZATIONS = sorted(
    str(path.parent.relative_to(DEPLOY / "kubernetes")) for path in DEPLOY.rglob("kustomization.yaml")
)


@functools.cache
def rendered(kustomization):
    documents = list(
        yaml.safe_load_all(output_of("kustomize", "build", DEPLOY / "kubernetes" / kustomization))
    )
    by_kind = {
        each["kind"] + "/metrics" * each["metadata"]["name"].endswith("metrics"): each for each in documents
    }
    assert len(by_kind) == len(documents)
    return by_kind


def validate(resource):
    if resource["apiVersion"] == "monitoring.coreos.com/v1":
        schemas = importlib.import_module("cloudcoil.models.prometheus_operator.v1")  # Takes seconds.
        parsed = getattr(schemas, resource["kind"]).model_validate(resource)
        # These models drop a key that they do not know, so strictness is an unchanged round trip.
        assert parsed.model_dump(by_alias=True, exclude_unset=True) == resource
    else:
        kubernetes_validate.validate(resource, OLDEST_KUBERNETES, strict=True)


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_manifests_pass_strict_validation(kustomization):
    resources = rendered(kustomization)

    serving = {"Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
    assert resources.keys() >= ({"Job"} if kustomization == "backlog" else serving)
    for resource in resources.values():
        validate(resource)


@pytest.mark.parametrize("kind", ["Deployment", "ServiceMonitor"])
def test_validation_refuses_an_unknown_key(kind):
    resource = rendered("overlays/prometheus-operator")[kind]

    with pytest.raises((kubernetes_validate.ValidationError, AssertionError)):
        validate(resource | {"spec": resource["spec"] | {"selectors": {}}})


def test_resources_refer_to_each_other():
    resources = rendered("overlays/prometheus-operator")
    service, monitor = resources["Service"], resources["ServiceMonitor"]["spec"]
    template = resources["Deployment"]["spec"]["template"]
    [container] = template["spec"]["containers"]
    ports = {port["name"] for port in container["ports"]}

    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert (
        resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == template["metadata"]["labels"]
    )
    assert (
        {port["targetPort"] for port in service["spec"]["ports"]} == ports - {"metrics"} == {"http", "grpc"}
    )
    scraped = resources["Service/metrics"]
    assert scraped["spec"]["selector"] == template["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"] == scraped["metadata"]["labels"]
    assert scraped["metadata"]["labels"][monitor["jobLabel"]] == "oarlock"
    [port], [endpoint] = scraped["spec"]["ports"], monitor["endpoints"]
    assert endpoint["port"] == port["name"] and port["targetPort"] == "metrics"
    claims = [
        volume["persistentVolumeClaim"] for volume in template["spec"]["volumes"] if "emptyDir" not in volume
    ]
    assert [claim["claimName"] for claim in claims] == [
        resources["PersistentVolumeClaim"]["metadata"]["name"]
    ]


def test_only_prometheus_reaches_the_metrics_port():
    resources = rendered("base")
    template, policy = resources["Deployment"]["spec"]["template"], resources["NetworkPolicy"]["spec"]
    [container] = template["spec"]["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    sources = {port["port"]: rule.get("from") for rule in policy["ingress"] for port in rule["ports"]}

    assert ports["metrics"] == int(variables["OARLOCK_METRICS_PORT"])
    assert policy["podSelector"]["matchLabels"] == template["metadata"]["labels"]
    assert sources["http"] is sources["grpc"] is None
    [scraper] = sources["metrics"]
    assert scraper["podSelector"] == {
        "matchExpressions": [{"key": "app.kubernetes.io/name", "operator": "In", "values": ["prometheus"]}]
    }


def test_grace_period_outlasts_the_shutdown_delay_and_a_request():
    pod = rendered("base")["Deployment"]["spec"]["template"]["spec"]
    variables = {variable["name"]: variable["value"] for variable in pod["containers"][0]["env"]}

    needed = float(variables["OARLOCK_SHUTDOWN_DELAY_SECONDS"]) + Manifest().timeout_ms / 1000
    assert pod["terminationGracePeriodSeconds"] > needed


def test_gpu_overlay_runs_the_gpu_image_on_a_gpu():
    [container] = rendered("overlays/gpu")["Deployment"]["spec"]["template"]["spec"]["containers"]

    assert container["image"].endswith("/oarlock:gpu")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_s3_overlay_reads_a_bucket_in_place_of_the_claim():
    resources = rendered("overlays/s3")
    pod = resources["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}

    assert variables["OARLOCK_PATH"].startswith("s3://") and "PersistentVolumeClaim" not in resources
    for volumes in (pod["volumes"], container["volumeMounts"]):
        assert {volume["name"] for volume in volumes} == {"cache", "tmp"}
    assert [source["secretRef"]["name"] for source in container["envFrom"]] == ["oarlock-keys", "oarlock-s3"]
    assert pod["serviceAccountName"] == resources["ServiceAccount"]["metadata"]["name"]


def test_operator_gets_the_same_alerts_as_compose():
    rules = rendered("overlays/prometheus-operator")["PrometheusRule"]["spec"]

    assert rules == ALERTS, "run deploy/kubernetes/overlays/prometheus-operator/update-rules"


@pytest.mark.parametrize(("model", "status"), [("lenet-qat", 0), ("absent", 1)])
def test_the_backlogs_pod_ends_well_despite_a_bad_file_but_not_without_its_model(tmp_path, model, status):
    job = rendered("backlog")["Job"]["spec"]
    [container] = job["template"]["spec"]["containers"]
    assert f'/{job["completions"]}"' in container["command"][-1]
    (tmp_path / "in").mkdir()
    for number in range(99):
        (tmp_path / f"in/{number}.png").write_text("no picture")
    variables = {"MODEL": MODELS / model, "INPUT": "in", "OUTPUT": "out", "JOB_COMPLETION_INDEX": "2"}
    variables |= {
        "TMPDIR": tmp_path,
        "OARLOCK_CACHE_DIR": tmp_path,
        "PATH": f"{Path(sys.executable).parent}:/bin",
    }
    assert subprocess.run(container["command"], env=variables, cwd=tmp_path).returncode == status
    assert (tmp_path / "out/results-2.jsonl").exists() == (status == 0)
