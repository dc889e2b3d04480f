"""`oarlock export` with PyTorch, which lives in an environment of its own. `make test-export` runs these."""

import json
import os
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import oarlock
from support.downloads import environment
from support.server import ROOT, Server

pytestmark = [pytest.mark.export, pytest.mark.timeout(900)]

LIBRARIES = Path(__file__).with_name("libraries.py")
VARIABLES = {"PYTHONPATH": str(ROOT / "service")}


@pytest.fixture(scope="module")
def python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["export"]]
    return environment(f"--constraint={ROOT / 'constraints.txt'}", *wanted)


@pytest.fixture(scope="module")
def made(python, tmp_path_factory):
    """Checkpoints, and what their libraries answer."""
    folder = tmp_path_factory.mktemp("checkpoints")
    subprocess.run([python, LIBRARIES, folder], check=True)
    return folder


def export(python, source, output):
    command = [python, "-m", "oarlock", "export", source, "-o", output, "--json"]
    done = subprocess.run(command, env=os.environ | VARIABLES, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def test_a_hub_name_is_exported_into_the_cache_and_served(python, tmp_path):
    photo = (ROOT / "examples/digit.png").read_bytes()
    with Server(
        "hf://timm/resnet18.a1_in1k", "--cache-dir", tmp_path, env=VARIABLES, python=python
    ) as server:
        assert "Tracing resnet18" in server.log
        best = server.http.post("/classify", content=photo).json()["results"][0]["labels"][0]
    assert not best["label"].isdigit()
    with Server(
        "hf://timm/resnet18.a1_in1k", "--cache-dir", tmp_path, env=VARIABLES, python=python
    ) as server:
        assert "Tracing" not in server.log


def test_a_dense_module_goes_into_the_graph(python, made, tmp_path):
    assert export(python, made / "dense", tmp_path / "out") | {"output": ""} == {
        "ok": True,
        "output": "",
        "was_converted": True,
        "task": "embed",
        "golden_cases": 4,
        "notes": [],
    }
    assert len(json.loads((tmp_path / "out/golden/texts.json").read_text())["results"][0]["embedding"]) == 5


@pytest.mark.parametrize(
    ("name", "cause"),
    [("headless", "lacks weights"), ("shallow", "lacks weights"), ("two-towers", "T5Model does not run")],
)
def test_a_checkpoint_that_cannot_be_exported_leaves_nothing(python, made, tmp_path, name, cause):
    assert cause in export(python, made / name, tmp_path / "out")["error"]
    assert not any(tmp_path.iterdir())


def test_entities_and_sparse_vectors_are_those_of_their_libraries_alone_and_under_load(
    python, made, tmp_path
):
    assert export(python, "hf://dslim/bert-base-NER", tmp_path / "ner")["task"] == "entities"
    assert export(python, made / "splade", tmp_path / "splade")["task"] == "embed"
    shutil.rmtree(made / "splade")
    expected = json.loads((made / "expected.json").read_text())
    with Server(tmp_path) as server, oarlock.Client(f"127.0.0.1:{server.port}") as client:

        def check(text):
            vector = client.embed("splade", text).to_matrix().toarray()[0]
            np.testing.assert_allclose(vector, np.bincount(*expected[text]["sparse"], len(vector)), atol=1e-4)
            for how, entities in expected[text]["entities"].items():
                [ours] = client.entities("ner", text, aggregation=how)
                assert [[e["label"], e["start"], e["end"], e["score"]] for e in ours["entities"]] == [
                    [*each[:3], pytest.approx(each[3], abs=1e-3)] for each in entities
                ]

        list(map(check, expected))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check, list(expected) * 3))
        # Over so many windows, some of the names lie across an edge.
        story = " ".join(f"On day {day}, John Smith spoke in New York." for day in range(150))
        assert [each["text"] for each in client.entities("ner", story)[0]["entities"]] == [
            "John Smith",
            "New York",
        ] * 150
