"""OpenVINO, and ONNX Runtime for a Paddle model, in the place of a file's own runtime."""

import subprocess
import sys

import numpy as np
import pytest

from oarlock.backends import converter, runtimes
from oarlock.backends.base import LoadSpec
from oarlock.backends.files import choose_model
from oarlock.backends.model import Model
from oarlock.errors import LoadError, ModelError
from oarlock.spec.manifest import Manifest
from support import downloads
from support.onnx_models import save
from support.server import MODELS, ROOT

TABLE = "<float[3, 2] table = {1, 2, 3, 4, 5, 6}>"
LOOKUP = f"g (int64[N] x) => (float[N, 2] y) {TABLE} {{ y = Gather(table, x) }}"
POSITIONS = f"""g (float[N] x) => (float[N, 2] y) {TABLE} {{
    zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
    n = Size(x) at = Range(zero, n, one) y = Gather(table, at) }}"""
SQUARE = "g (int64[N] x) => (int64[N] y) { y = Mul(x, x) }"
ECHO = "g (int64[N] x) => (int64[N] y) { y = Abs(x) }"
DIVIDE = "g (int64[N] x) => (int64[N] y) <int64 seven = {7}> { y = Div(seven, x) }"
ROUND = "g (float[N] x) => (int64[N] y) { y = Cast<to = 7>(x) }"
RELU = "g (float[N] x) => (float[N] y) { y = Relu(x) }"
ADD = "g (float[N] x) => (float[N] y) <float[2] two = {1, 2}> { y = Add(x, two) }"
ADD_TO_ROWS = ADD.replace("[N]", "[N, M]")
PRODUCT = f"g (float[N, M] x) => (float[N, 2] y) {TABLE} {{ y = MatMul(x, table) }}"
SQUEEZE = "g (float[N, M] x) => (float[N] y) <int64[1] last = {1}> { y = Squeeze(x, last) }"
PICK = f"g (int64[N, 2] x) => (float[N, 2] y) {TABLE} {{ y = GatherElements(table, x) }}"


def load(folder, cache, **manifest):
    return Model(LoadSpec(choose_model(folder, None), Manifest(**manifest), cache))


def outcome(model, x):
    try:
        return {name: (array.dtype, repr(array.tolist())) for name, array in model.run({"x": x}).items()}
    except ModelError as error:
        return str(error)


@pytest.mark.parametrize(
    ("graph", "plain", "odd"),
    [
        (LOOKUP, [0, 2, -1], [[3], [0, 1, 3], [-4, 0, 0], [2**32 + 1]]),
        (POSITIONS, [1.0] * 3, [[1.0] * 4]),
        (SQUARE, [3, -4000], [[65_536], [4097]]),
        (ECHO, [-5], [[2**40], [2**24 + 1]]),
        (DIVIDE, [2, -2], [[1, -7]]),
        (ROUND, [2.5], [[1e10]]),
        (RELU, [-1.0, 2.0], [[np.nan, 1.0], []]),
        (ADD, [1.0, 2.0], [[1.0, 2.0, 3.0]]),
        (ADD_TO_ROWS, [[1.0, 2.0]], [[[1.0, 2.0, 3.0]], [[1.0]]]),
        (PRODUCT, [[1.0, 2.0, 3.0]], [[[1.0, 2.0]]]),
        (SQUEEZE, [[1.0]], [[[1.0, 2.0]]]),
    ],
)
def test_it_answers_and_refuses_as_the_files_own_runtime_does(tmp_path, graph, plain, odd):
    save(tmp_path / "model.onnx", graph)
    own, other = load(tmp_path, tmp_path), load(tmp_path, tmp_path, runtime="openvino")
    dtype = own.describe().inputs[0].dtype
    assert outcome(other, np.array(plain, dtype)) == outcome(own, np.array(plain, dtype))
    assert other._backend._own is None, "OpenVINO itself must answer an ordinary input"
    for values in odd:
        assert outcome(other, np.array(values, dtype)) == outcome(own, np.array(values, dtype))


@pytest.mark.parametrize("kind", ["onnx", "paddle"])
def test_a_real_model_keeps_its_signature_and_its_answers_in_fp32(tmp_path, kind):
    graph = downloads.ppocr(kind)["cls"]
    settings = {"file": graph.name, "inputs": {"x": {"rename": "line"}}}
    own, other = (
        Model(LoadSpec(choose_model(graph.parent, graph.name), Manifest(runtime=name, **settings), tmp_path))
        for name in ("native", "openvino")
    )
    before, after = own.describe(), other.describe()
    assert after.details["runtime"].startswith("OpenVINO ")
    assert (after.inputs, after.outputs, after.graph) == (before.inputs, before.outputs, before.graph)
    line = {"line": np.random.default_rng(0).uniform(-1, 1, (2, 3, 48, 192)).astype(np.float32)}
    for name, expected in own.run(line).items():
        np.testing.assert_allclose(other.run(line)[name], expected, atol=1e-5)
    compiled = other._backend._other._request.get_compiled_model()
    assert compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert other._backend._own is None


def test_a_json_program_is_converted_once_for_both_other_runtimes(tmp_path):
    folder = MODELS / "face-embedding"
    own = load(folder, tmp_path)
    (spec,) = own.describe().inputs
    face = {spec.name: np.random.default_rng(0).random((2, *spec.shape[1:]), np.float32)}
    stamps = set()
    for name in ("onnxruntime", "openvino"):
        other = load(folder, tmp_path, runtime=name)
        assert other.describe().details["runtime"].lower().startswith(name)
        for output, expected in own.run(face).items():
            np.testing.assert_allclose(other.run(face)[output], expected, atol=1e-4)
        stamps |= {file.stat().st_mtime_ns for file in tmp_path.glob("converted/*/model.onnx")}
    assert len(stamps) == 1


@pytest.mark.parametrize(
    ("graph", "manifest", "words"),
    [
        ("g (double[N] x) => (double[N] y) { y = Neg(x) }", {}, "float64"),
        (PICK.replace("Elements", "ND").replace("[N, 2] y", "[N] y"), {}, "GatherND cannot be checked"),
        (PICK, {}, "GatherElements cannot be checked"),
        (RELU, {"device": "gpu"}, "CPU only"),
        (RELU, {"precision": "int8"}, "needs a quantised file"),
    ],
)
def test_what_it_cannot_honour_is_refused(tmp_path, graph, manifest, words):
    save(tmp_path / "model.onnx", graph)
    with pytest.raises(LoadError, match=f"runtime: openvino cannot be honoured.*{words}"):
        load(tmp_path, tmp_path, runtime="openvino", **manifest)


@pytest.mark.parametrize(
    ("module", "model", "runtime", "extra"),
    [
        (runtimes, "depthwise", "openvino", "openvino"),
        (converter, "face-embedding", "onnxruntime", "convert"),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(
    tmp_path, monkeypatch, module, model, runtime, extra
):
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(LoadError, match=rf"pip install '\.\[{extra}\]'"):
        load(MODELS / model, tmp_path, runtime=runtime)


def test_its_telemetry_never_starts(tmp_path):
    """A package of that name, which only notes its import, lies ahead of the real one."""
    (tmp_path / "openvino_telemetry.py").write_text("import os; print('telemetry', flush=True); os._exit(0)")
    with_oarlock = f"""
from pathlib import Path
from oarlock.backends import base, files, openvino
from oarlock.spec.manifest import Manifest
model = files.choose_model(Path({str(MODELS / "depthwise")!r}), None)
openvino.load(base.LoadSpec(model, Manifest(), Path()))
print("loaded")"""
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT / 'service'}", "HOME": str(tmp_path)}
    printed = [
        subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout.strip()
        for code in ("import openvino", with_oarlock)
    ]
    assert printed == ["telemetry", "loaded"]
