"""The package as users get it: outside the checkout, with no extra, on the lowest versions that it allows."""

import os
import shutil
import subprocess
import sys

import pytest

from api.v2.rig import Rpc, fields_for, floats
from support import downloads
from support.onnx_models import scale
from support.server import MODELS, ROOT, Server

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    home = tmp_path_factory.mktemp("installed")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, home], check=True)
    # The file makes the dependencies direct ones, which are those that uv takes at their lowest.
    wanted = ["--resolution", "lowest-direct", "--only-binary", ":all:", "-r", ROOT / "pyproject.toml"]
    subprocess.run([*uv, "pip", "install", "--python", home, *wanted], check=True)
    subprocess.run([*uv, "pip", "install", "--python", home, "--no-deps", "--reinstall", ROOT], check=True)
    yield home / "bin/python"
    shutil.rmtree(home)


def oarlock(python, *arguments, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [python.with_name("oarlock"), *arguments]
    return subprocess.run(
        command, cwd=cwd, env=env | {"OARLOCK_CACHE_DIR": str(cwd)}, capture_output=True, text=True
    )


@pytest.mark.parametrize("command", ["", "serve", "run", "verify", "quantize"])
def test_help_is_printed(python, tmp_path, command):
    ran = oarlock(python, *command.split(), "--help", cwd=tmp_path)
    assert (ran.returncode, "Usage" in ran.stdout) == (0, True), ran.stderr


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [(["serve", "s3://bucket/models"], "s3"), (["convert", MODELS / "face-embedding"], "convert")],
)
def test_a_missing_extra_names_the_command_that_installs_it(python, tmp_path, arguments, extra):
    ran = oarlock(python, *arguments, cwd=tmp_path)
    assert ran.returncode == 2 and "pip install" in ran.stderr and f"[{extra}]" in ran.stderr


def test_it_serves_tensors_pictures_text_and_rows(python, tmp_path):
    for name in ("lenet-qat", "sparse-conv"):
        shutil.copytree(MODELS / name, tmp_path / name)
    scale(tmp_path / "double")
    (tmp_path / "minilm").mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json", "config.json"):
        (tmp_path / "minilm" / name.removeprefix("onnx/")).symlink_to(downloads.minilm(name))
    with Server(tmp_path, "--grpc-port", 0, python=python, cwd=tmp_path) as server, Rpc(server) as rpc:
        assert [model["error"] for model in server.models()] == [None] * 4
        for path in ("/", "/docs", "/openapi.json", "/metrics", "/v1/models"):
            assert server.http.get(path).status_code == 200, path
        assert floats(rpc.call("ModelInfer", fields_for("double"))) == [2, 4, 6]
        assert server.http.post(
            "/predict", content=server.http.get("/models/sparse-conv/example").content
        ).is_success
        digit = server.http.post(
            "/classify?top_k=1", files={"image": (ROOT / "examples/digit.png").read_bytes()}
        )
        assert digit.json()["results"][0]["labels"][0]["label"] == "seven"
        assert (
            len(server.http.post("/embed", json={"input": "A boat"}).json()["results"][0]["embedding"]) == 384
        )
        rows = server.http.post("/predict", json={"model": "double", "input": {"rows": [[1, 2, 3]]}})
        assert rows.json()["outputs"]["y"]["data"] == [[2, 4, 6]]
        assert "Traceback" not in server.log
