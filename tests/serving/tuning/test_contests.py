"""`runtime: auto` in a real server. Faults decide who wins, so that the speed of the machine does not."""

import shutil
from functools import partial

import numpy as np
import onnx
import pytest

from support.commands import oarlock  # noqa: F401
from support.server import MODELS, ROOT, Server

FAULTS = {"PYTHONPATH": str(ROOT / "tests/support/runtime_faults")}
TABLE = np.random.default_rng(0).random((2000, 64), np.float32)


def embedding(folder, fault="model", settings=""):
    """Large enough for a contest."""
    folder.mkdir(parents=True)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (int64[N] x) => (float[N, 64] y) { y = Gather(table, x) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    onnx.save(model, folder / f"{fault}.onnx")
    (folder / "model.yaml").write_text(f"batching: {{max_size: 2}}\n{settings}")


def test_a_server_measures_only_when_told_to_and_remembers(tmp_path):
    embedding(tmp_path / "models/words")
    (tmp_path / "models/broken").mkdir()
    (tmp_path / "models/broken/model.onnx").write_text("no model")
    start = partial(Server, tmp_path / "models", "--cache-dir", tmp_path / "cache", env=FAULTS)
    with start() as server:
        before, refusal = server.model("words"), server.post("words", {"x": [2000]})
        assert (before["runtime"], before["notes"]) == ("onnxruntime", [])

    with start("--tune") as server:
        after = server.model("words")
        assert after["runtime"] == "openvino" and "Tuned words version 1" in server.log
        assert [after[key] for key in ("inputs", "outputs")] == [before[key] for key in ("inputs", "outputs")]
        np.testing.assert_array_equal(server.predict("words", {"x": [7]})["y"], TABLE[[7]])
        assert server.post("words", {"x": [2000]}).json()["error"] == refusal.json()["error"]
        (note,) = after["notes"]
        assert "x as fast as onnxruntime on x [1], and agreed with it within 0.0e+00" in note

    with start("--tune") as server:
        assert (server.model("words")["runtime"], server.model("words")["notes"]) == ("openvino", [note])
        assert "Tuned words" not in server.log


def test_tune_prints_the_table_and_only_an_honest_winner_is_served(tmp_path, oarlock, monkeypatch):  # noqa: F811
    models, cache = tmp_path / "models", ("--cache-dir", tmp_path / "cache")
    for fault in ("wins", "errs", "crashes"):
        embedding(models / fault, fault, "threads: 1")
    embedding(models / "native", settings="runtime: native")
    shutil.copytree(MODELS / "depthwise", models / "small")
    monkeypatch.syspath_prepend(FAULTS["PYTHONPATH"])

    found = {each["name"]: each for each in oarlock("tune", models, *cache, "--json").json["models"]}
    assert [name for name, each in found.items() if each["runtime"] == "openvino"] == ["wins"]
    assert "openvino is out. Output 'y' differs by up to 0.01" in found["errs"]["note"]
    assert "openvino is out. Its process was killed by SIGSEGV" in found["crashes"]["note"]
    assert (found["wins"]["instances"], found["wins"]["threads"]) == (1, 1)
    assert "runtime: native" in found["native"]["skipped"]

    rows = [line.split() for line in oarlock("tune", models / "wins", *cache).out.splitlines()]
    assert [(row[0], row[-1]) for row in rows[2:4]] == [("onnxruntime", "-"), ("openvino", "chosen")]
    assert " ".join(rows[4]) == found["wins"]["note"], "the second run must take the cached results"

    shutil.copytree(models / "wins", models / "copy")
    shutil.copytree(models / "wins", models / "edited")
    (models / "edited/model.yaml").write_text("threads: 1")
    with Server(models, *cache, "--load", "on-demand") as server:
        for name, runtime in [("copy", "openvino"), ("edited", "onnxruntime"), ("errs", "onnxruntime")]:
            server.predict(name, {"x": [1]})
            assert server.model(name)["runtime"] == runtime


def test_a_runtime_that_hangs_only_loses(tmp_path, oarlock, monkeypatch):  # noqa: F811
    embedding(tmp_path / "words", "hangs", "threads: 1")
    monkeypatch.syspath_prepend(FAULTS["PYTHONPATH"])
    monkeypatch.setenv("OARLOCK_LOAD_TIMEOUT_SECONDS", "8")
    (found,) = oarlock("tune", tmp_path / "words", "--json").json["models"]
    assert found["runtime"] == "onnxruntime"
    assert "openvino is out. It gave no answer within 8 s" in found["note"]


def test_a_small_model_has_no_contest(oarlock):  # noqa: F811
    done = oarlock("tune", MODELS / "super-resolution")
    assert done.out.strip() == "super-resolution version 1: onnxruntime (no contest: it is small)"


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_other_commands_hold_no_contest(tmp_path, oarlock, monkeypatch, command):  # noqa: F811
    embedding(tmp_path / "words")
    monkeypatch.setattr("oarlock.serving.core.Tuner", None)
    assert oarlock(command, tmp_path / "words").status == 0
