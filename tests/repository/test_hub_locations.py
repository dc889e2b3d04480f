import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest

from repository.folders import touch
from repository.mock_hub import TOKEN, MockHub
from support import onnx_models
from support.server import MODELS, ROOT, Server

# huggingface_hub reads its variables at import, so this runs in a process of its own.
RESOLVE = """
import json, sys
from oarlock.errors import SetupError
from oarlock.repository.locations import scanner_for
from oarlock.settings import Settings

def resolve(path):
    try:
        ((name, found),) = scanner_for(Settings(path=path)).scan().items()
    except SetupError as error:
        return str(error)
    source = found.sources[1]
    return [name, source.manifest.instances, *sorted(member.name for member in source.members)]

print(json.dumps({path: resolve("hf://" + path) for path in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    private = root / "private/Upscaler/refs%2Fpr%2F3"
    shutil.copytree(MODELS / "super-resolution", private / "onnx")
    graph = private / "onnx/model.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="model.onnx_data")
    (private / "onnx/model.yaml").write_text("batching: {max_size: 7}")
    onnx_models.scale(private / "onnx/other.onnx")
    (private / "model.safetensors").write_text("not needed")

    shutil.copytree(MODELS / "face-embedding", root / "us/paddle/main")
    (root / "us/paddle/main/config.json").write_text("{}")
    for repository in ("several", "picked"):
        onnx_models.scale(root / f"us/{repository}/main/onnx/a.onnx")
        onnx_models.scale(root / f"us/{repository}/main/onnx/b.onnx")
    (root / "us/picked/main/model.yaml").write_text("{file: onnx/b.onnx, instances: 2}")
    onnx_models.scale(root / "us/several/v2/c.onnx")
    touch(root / "us/clone/main", "onnx/model.onnx", "onnx/model_O3.onnx", "config.json", "tokenizer.json")
    touch(root / "us/clone/main", "1_Pooling/config.json", "model.safetensors")
    touch(
        root / "us/hooked/main", "model.onnx", "code/hooks.py", "code/util.py", "en_dict.txt", "names", "x.py"
    )
    (root / "us/hooked/main/model.yaml").write_text("{hooks: code/hooks.py, labels: names}")
    (root / "us/text/main").mkdir(parents=True)
    (root / "us/text/main/README.md").write_text("no model")
    with MockHub(root) as mock:
        yield mock


@pytest.fixture
def env(hub, tmp_path):
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
        "HF_TOKEN": "",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "OARLOCK_CACHE_DIR": str(tmp_path / "cache"),
    }


def resolve(env, *paths):
    variables = os.environ | env | {"PYTHONPATH": str(ROOT / "service")}
    return json.loads(subprocess.check_output([sys.executable, "-c", RESOLVE, *paths], env=variables))


def test_a_private_revision_is_served_with_its_external_data_settings_and_cases(hub, env):
    path = "hf://private/Upscaler@refs/pr/3/onnx/model.onnx"
    with Server(path, "--log-format", "json", env=env | {"HF_TOKEN": TOKEN}) as server:
        model = server.model("Upscaler")
        assert model["state"] == "ready" and model["batching"]["max_size"] == 7
        assert all(json.loads(line)["message"] for line in server.log.splitlines())
    fetched = {file.partition("/onnx/")[2] for file in hub.downloaded if file.startswith("private/")}
    cases = {f"golden/{case.name}" for case in (MODELS / "super-resolution/golden").iterdir()}
    assert fetched == {"model.onnx", "model.onnx_data", "model.yaml", *cases}


def test_locations_online_and_then_from_the_cache(hub, env):
    cases = ["golden/pair.npz", "golden/single.npz"]
    models = {
        "us/clone": ["clone", 1, "1_Pooling/config.json", "config.json", "model.onnx", "tokenizer.json"],
        "us/clone/onnx/model_O3.onnx": [
            "clone",
            1,
            "1_Pooling/config.json",
            "config.json",
            "model_O3.onnx",
            "tokenizer.json",
        ],
        "us/hooked": ["hooked", 1, "code/hooks.py", "code/util.py", "en_dict.txt", "model.onnx", "names"],
        "us/paddle": ["paddle", 1, "config.json", *cases, "model.json", "model.pdiparams"],
        "us/paddle/model.pdiparams": ["paddle", 1, "config.json", *cases, "model.json", "model.pdiparams"],
        "us/several/onnx/a.onnx": ["several", 1, "a.onnx"],
        "models/us/several/onnx/b.onnx": ["several", 1, "b.onnx"],
        "us/several@v2": ["several", 1, "c.onnx"],
        "us/picked": ["picked", 2, "onnx/b.onnx"],
        "us/picked/onnx/a.onnx": ["picked", 1, "a.onnx"],
    }
    errors = {
        "us/several": "holds several models (onnx/a.onnx, onnx/b.onnx); name one",
        "us/several/onnx/aa.onnx": "has no file 'onnx/aa.onnx'; did you mean 'onnx/a.onnx'?",
        "us/several@v9": "has no revision 'v9'",
        "us/text": "holds no model file",
        "us/text/README.md": "is not a model file",
        "us/absent": "does not exist, or is private",
        "private/Upscaler@refs/pr/3": "set HF_TOKEN",
        "us/a--b": "not a valid name",
        "us": "not of the form hf://OWNER/REPO",
    }
    found = resolve(env, *models, *errors)
    assert {path: found[path] for path in models} == models
    for path, message in errors.items():
        assert message in found[path] and "\n" not in found[path]
    assert "us/clone/model.safetensors" not in hub.downloaded

    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        unreachable = {"HF_ENDPOINT": f"http://127.0.0.1:{reserved.getsockname()[1]}"}
        for change, why in [({"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE"), (unreachable, "cannot be reached")]:
            found = resolve(env | change, *models, "us/text")
            error = found.pop("us/text")
            assert found == models and "not in the Hugging Face cache" in error and why in error


def test_a_first_start_outlasts_a_rate_limit(hub, env):
    hub.refusals.update({"/api/models/us/several": 2, "c.onnx": 1})
    assert resolve(env, "us/several@v2") == {"us/several@v2": ["several", 1, "c.onnx"]}
    assert not any(hub.refusals.values())


def test_minilm_is_served_from_the_real_hub():
    with Server("hf://Xenova/all-MiniLM-L6-v2") as server:
        assert {"config.json", "tokenizer.json"} <= {path.name for path in server.cache.glob("running/*/*/*")}
        ids = np.array([[101, 7592, 102]])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        assert server.predict("all-MiniLM-L6-v2", inputs)["last_hidden_state"].shape == (1, 3, 384)
