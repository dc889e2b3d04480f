"""The example models on a real GPU. `make test-gpu` runs these, and fails where there is none."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

from support.server import MODELS, Server

pytestmark = pytest.mark.gpu

EXAMPLES = sorted(
    path.parent.name for path in MODELS.glob("*/golden") if any(path.parent.glob("model.[ojp]*"))
)
SPARSE = ["sparse-conv", "voxel-backbone"]
VARIANTS = {
    "sparse-conv-unbuffered": ("sparse-conv", {"paddle": {"sparse_conv_buffer": False}}),
    "voxel-backbone-unbuffered": ("voxel-backbone", {"paddle": {"sparse_conv_buffer": False}}),
    "face-embedding-deterministic": ("face-embedding", {"deterministic": True}),
    "face-embedding-fp16": ("face-embedding", {"precision": "fp16", "golden": {"rtol": 0.05, "atol": 0.05}}),
}
SERVED = {name: (name, {}) for name in EXAMPLES} | VARIANTS


def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    return "GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not has_gpu():
        assert os.environ.get("OARLOCK_TEST_GPU") != "1", "OARLOCK_TEST_GPU=1, but nvidia-smi lists no GPU"
        pytest.skip("needs an NVIDIA GPU")
    repository = tmp_path_factory.mktemp("gpu")
    for name, (example, settings) in SERVED.items():
        manifest = shutil.copytree(MODELS / example, repository / name) / "model.yaml"
        shipped = yaml.safe_load(manifest.read_text()) if manifest.exists() else {}
        manifest.write_text(yaml.safe_dump(shipped | settings | {"device": "gpu"}))
    with Server(repository) as server:
        yield server


def golden_cases(server, name):
    outputs = {spec["name"] for spec in server.model(name)["outputs"]}
    cases = []
    for path in sorted((MODELS / SERVED[name][0]).glob("golden/*.npz")):
        with np.load(path) as case:
            cases.append(
                ({key: case[key] for key in case.keys() - outputs}, {key: case[key] for key in outputs})
            )
    assert cases
    return cases


def assert_golden(server, name, case):
    inputs, expected = case
    tolerance = SERVED[name][1].get("golden", {"rtol": 1e-3, "atol": 1e-4})
    for output, array in server.predict(name, inputs).items():
        np.testing.assert_allclose(array, expected[output], **tolerance)


@pytest.mark.parametrize("name", SERVED)
def test_golden_cases_match_on_the_gpu(server, name):
    model = server.model(name)
    assert (model["state"], model["error"]) == ("ready", None)
    assert model["device"].startswith("gpu:")
    for case in golden_cases(server, name):
        assert_golden(server, name, case)


@pytest.mark.parametrize("name", SPARSE)
def test_the_sparse_conv_buffer_serves_run_after_run_of_changing_size(server, name):
    """It belongs to the process, and Paddle does not check that it stays inside it."""
    workers = server.model(name)["workers"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: assert_golden(server, name, case), golden_cases(server, name) * 20))
    assert server.model(name)["workers"] == workers


def test_a_deterministic_model_repeats_its_bits(server):
    name = "face-embedding-deterministic"
    inputs, _ = golden_cases(server, name)[0]
    assert len({server.predict(name, inputs)["feature"].tobytes() for _ in range(10)}) == 1
