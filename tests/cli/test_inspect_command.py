import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import yaml

from oarlock.spec.manifest import Manifest
from support import onnx_models
from support.server import MODELS, ROOT

MIXES_ROWS = "mix (float[N, 3] x) => (float[N, 3] y) { y = Softmax<axis = 0>(x) }"


def test_a_repository_is_described_even_where_a_model_fails(oarlock, tmp_path):
    onnx_models.save(tmp_path / "mixes", MIXES_ROWS)
    onnx_models.scale(tmp_path / "stale")
    (tmp_path / "stale/golden").mkdir()
    np.savez(tmp_path / "stale/golden/one.npz", x=np.ones((1, 3)), y=np.ones((1, 3)))
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/model.onnx").write_bytes(b"\x08")

    ran = oarlock("inspect", tmp_path, "--json")
    cut, mixes, stale = ran.json["models"]
    assert ran.status == 1 and not ran.json["ok"]
    assert "model.onnx is not an ONNX file" in cut["error"] and cut["format"] == "onnx"
    assert mixes["error"] is None and not mixes["batching"]["enabled"]
    assert "depends on a request's batch mates" in mixes["batching"]["reason"]
    assert "Golden case 'one' fails" in stale["error"]
    assert [(i["name"], i["dtype"], i["shape"]) for i in stale["inputs"]] == [("x", "float32", [-1, 3])]


def test_a_sparse_model_shows_its_inputs_and_buffer_lists(oarlock):
    ran = oarlock("inspect", MODELS / "voxel-backbone")
    assert ran.status == 0
    assert "voxels: float32[-1, 41, 1600, 1408, 4], sparse (raw indices: coors int32[nnz, 4]" in ran.out
    assert f"kernels {[[3, 3, 3]] * 11}, strides [[1, 1, 1], [1, 1, 1], [1, 1, 1], [2, 2, 2], " in ran.out


def test_the_starting_yaml_loads_as_written_and_with_every_suggestion(oarlock, tmp_path):
    graph = "g (float[N, 3, H, W] no, int64[N] ids) => (float[N, 3, H, W] null) { null = Relu(no) }"
    onnx_models.save(tmp_path / "net/1", graph)
    assert oarlock("inspect", "net", "--write-yaml").status == 0
    written = tmp_path / "net/model.yaml"
    text = written.read_text()
    plain = Manifest.model_validate(yaml.safe_load(text))
    assert list(plain.inputs) == ["no", "ids"] and list(plain.outputs) == ["null"]
    assert plain.model_dump(exclude_defaults=True) == {
        "inputs": {"no": {}, "ids": {}},
        "outputs": {"null": {}},
    }

    again = oarlock("inspect", "net", "--write-yaml")
    assert again.status == 2 and "exists already" in again.err and written.read_text() == text

    written.write_text(re.sub(r"(?m)^( +)# ", r"\1", text))
    (model,) = oarlock("inspect", "net", "--json").json["models"]
    assert model["inputs"][0]["image"] and model["inputs"][1]["range"] == [0, 1]
    assert model["outputs"][0]["name"] == "output_1"


def test_names_stay_text(oarlock, tmp_path):
    ran = oarlock("inspect", onnx_models.scale(tmp_path / "[red]a\x1b[2J\nb.onnx"))
    assert ran.out.startswith("[red]a\\x1b[2J\\x0ab version 1\n")
    assert "\x1b" not in ran.out + ran.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "nowhere"], "nowhere does not exist"),
        (["inspect", "."], "holds no model"),
        (["inspect", MODELS / "depthwise", "--model-version", 4], "has no version 4; it has 1"),
        (["verify", MODELS, "--against", MODELS], "holds several models"),
        (["verify", MODELS, "--record", "--against", MODELS], "do not go together"),
        (["verify", MODELS, "x.npy"], "are for --record or --against"),
        (["verify", MODELS / "depthwise/model.onnx", "--record"], "needs one as PATH"),
        (["convert", MODELS / "depthwise"], "not a Paddle model"),
        (["quantize", MODELS / "lenet-qat", "--calibration", ROOT / "examples"], "run `oarlock convert`"),
        (["quantize", MODELS / "depthwise", "--calibration", "."], "holds no input files"),
    ],
)
def test_misuse_exits_with_2_and_one_json_document(oarlock, arguments, message):
    ran = oarlock(*arguments, "--json")
    assert ran.status == 2 and message in ran.err
    assert ran.json == {"ok": False, "error": ran.err.removeprefix("Error: ").strip()}


@pytest.mark.parametrize("command", ["inspect", "verify", "convert", "quantize", "bench"])
def test_help_has_examples(oarlock, command):
    assert oarlock(command, "--help").out.count(f"oarlock {command} ") >= 3


def test_stdout_holds_the_document_alone_and_start_up_imports_no_tool(tmp_path):
    script = (
        "import sys; from oarlock.cli import main\n"
        "assert not {'oarlock.cli.tools', 'httpx', 'huggingface_hub', 'rich.progress'} & set(sys.modules)\n"
        "main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "verify",
        MODELS / "depthwise",
        "--json",
        "--cache-dir",
        tmp_path,
    ]
    ran = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONPATH": str(ROOT / "service")})
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["ok"] and ran.stderr == b"Loading depthwise...\n"
