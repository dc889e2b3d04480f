"""`custom_ops:` with small operators that are compiled here, once for each source and release of Paddle."""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from support.downloads import CACHE
from support.server import ROOT, Server
from support.wide_models import save

pytestmark = pytest.mark.system

HERE, PADDLE = Path(__file__).parent, Path(find_spec("paddle").origin).parent
KINDS = {"onnx": "Cube", "json": "cube", "legacy": "cube"}


def compiled(compiler, source, *flags):
    key = hashlib.sha256(repr([(HERE / source).read_text(), flags, version("paddlepaddle")]).encode())
    library = CACHE / "custom-ops" / f"{key.hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        subprocess.run([compiler, "-shared", "-fPIC", "-w", HERE / source, "-o", draft, *flags], check=True)
        draft.rename(library)
    return library


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("custom-ops")
    headers = [f"-I{PADDLE}/include", f"-I{PADDLE}/include/third_party"]
    linked = [f"-L{PADDLE}/base", "-l:libpaddle.so", f"-Wl,-rpath,{PADDLE}/base"]
    for_paddle = compiled("g++", "paddle_cube.cc", "-std=c++17", *headers, *linked)
    libraries = {"onnx": compiled("gcc", "onnx_cube.c"), "json": for_paddle, "legacy": for_paddle}
    save(root / "onnx", "g (float[N, 3] x) => (float[N, 3] y) { y = tests.Cube(x) }")
    command = [sys.executable, HERE / "export_cube.py", for_paddle, root / "json", root / "legacy"]
    paths = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "service")])
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": paths})
    for kind, library in libraries.items():
        shutil.copytree(root / kind, root / f"{kind}-without")
        (root / kind / "lib").mkdir()
        shutil.copy(library, root / kind / "lib" / "ops.so")
        (root / kind / "model.yaml").write_text("custom_ops: [lib/ops.so]")
    for kind in ("onnx", "json"):
        (shutil.copytree(root / kind, root / f"{kind}-damaged") / "lib" / "ops.so").write_text("no library")
    with Server(root, "--allow-code") as server:
        yield server


@pytest.mark.parametrize("kind", KINDS)
def test_a_custom_op_runs_in_a_worker_of_its_own(server, kind):
    x = np.arange(6.0).reshape(2, 3)
    (answer,) = server.predict(kind, {"x": x}).values()
    np.testing.assert_allclose(answer, x**3)
    assert [worker["shared"] for worker in server.model(kind)["workers"]] == [False]


@pytest.mark.parametrize(("kind", "op"), KINDS.items())
def test_without_the_library_the_error_names_the_op_and_the_fix(server, kind, op):
    error = server.model(f"{kind}-without")["error"]
    assert all(words in error for words in (op, "`custom_ops:`", "--allow-code")), error


@pytest.mark.parametrize("kind", ["onnx", "json"])
def test_a_file_that_is_no_library_is_named(server, kind):
    error = server.model(f"{kind}-damaged")["error"]
    assert "custom_ops:" in error and "cannot load ops.so" in error, error
