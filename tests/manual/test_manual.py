"""The README and docs against the product."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from oarlock import Settings
from oarlock.errors import OarlockError, SetupError
from oarlock.serving.pipelines.schema import OpName, PipelineFile, PipelineStep
from oarlock.spec.manifest import ImageOptions, Manifest
from support.server import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}


def blocks(language, holding=""):
    return [
        pytest.param(block, id=f"{page}:{at}")
        for page, text in PAGES.items()
        for at, block in enumerate(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
        if re.search(holding, block, re.MULTILINE)
    ]


def run(command, code, server, tmp_path):
    code = re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", code).replace(
        "/tmp/", f"{tmp_path}/"
    )
    variables = os.environ | {
        "PYTHONPATH": str(ROOT / "service"),
        "OARLOCK_CACHE_DIR": str(tmp_path),
        "no_proxy": "*",
    }
    result = subprocess.run([*command, code], cwd=ROOT, env=variables, capture_output=True)
    assert result.returncode == 0, result.stdout[-500:] + result.stderr[-2000:]


@pytest.mark.parametrize("block", blocks("sh"))
def test_a_curl_example_gets_a_200(examples, tmp_path, block):
    strict = 'set -eo pipefail; curl() { command curl --silent --show-error --fail-with-body "$@"; }\n'
    run(["bash", "-c"], strict + block, examples, tmp_path)


@pytest.mark.parametrize("block", blocks("python", r"\A(?!from qdrant)(.|\n)*^(import|from) oarlock"))
def test_a_python_example_runs(examples, tmp_path, block):
    run([sys.executable, "-c"], block, examples, tmp_path)


@pytest.mark.parametrize("block", blocks("yaml", r"^(steps|ocr|inputs|batching|paddle|golden|aliases|scan):"))
def test_a_yaml_example_is_valid(block):
    for document in re.split(r"^# \S+\.yaml\n", block, flags=re.MULTILINE):
        content = yaml.safe_load(document) or {}
        (PipelineFile if content.keys() & {"steps", "ocr"} else Manifest).model_validate(content)


def keys_of(section, prefix=""):
    for name, field in section.model_fields.items():
        inner = (get_args(field.annotation) or [field.annotation])[-1]
        if isinstance(inner, type) and issubclass(inner, BaseModel) and not prefix:
            yield from keys_of(inner, f"{name}.NAME." if get_args(field.annotation) else f"{name}.")
        else:
            yield prefix + name


def missing(names, page):
    return [name for name in names if f"`{name}`" not in PAGES[f"docs/{page}.md"]]


def test_every_setting_is_in_the_reference():
    flags = ["PATH" if name == "path" else f"--{name.replace('_', '-')}" for name in Settings.model_fields]
    assert missing(flags, "settings") == []
    assert missing(keys_of(Manifest), "models") == []
    assert missing(ImageOptions.model_fields, "images") == []
    assert missing([*PipelineStep.model_fields, *get_args(OpName)], "pipelines") == []


def test_the_reference_gives_each_numeric_default():
    for name, field in Settings.model_fields.items():
        if type(field.default) in (int, float):
            assert f"| `--{name.replace('_', '-')}` | {field.default} |" in PAGES["docs/settings.md"]


def test_the_reference_lists_exactly_the_metrics(examples):
    served = re.findall(r"^# TYPE (oarlock_\w+) (\w+)", examples.http.get("/metrics").text, re.MULTILINE)
    assert sorted(served) == sorted(
        re.findall(r"^\| `(oarlock_\w+)` \| (\w+)", PAGES["docs/metrics.md"], re.MULTILINE)
    )


def test_every_error_code_is_in_the_reference():
    kinds = [kind for kind in OarlockError.__subclasses__() if kind is not SetupError]
    assert missing([kind.code for kind in kinds if kind.__module__ == "oarlock.errors"], "api") == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", PAGES[page])
    ):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert page.endswith("README.md") or f"{Path(page).name})" in PAGES["docs/README.md"]
