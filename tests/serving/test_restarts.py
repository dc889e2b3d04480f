"""A restart takes what the checks found from the cache, unless something that they depend on has changed."""

import shutil

import numpy as np
import psutil
import pytest

from support import ocr_models
from support.onnx_models import save, scale
from support.rig import worker_pid
from support.server import Server, wait_for


def has_imported(server, model, library):
    return any(library in part.path for part in psutil.Process(worker_pid(server, model)).memory_maps())


def start(folder, cache):
    """What it says of the model, and whether its worker has read the graph, as only the checks need to."""
    with Server(folder, "--cache-dir", cache) as server:
        described = server.model("m") | {"workers": None}
        return described, described["state"] == "ready" and has_imported(server, "m", "onnx_cpp2py_export")


def test_the_checks_are_repeated_only_after_a_change_or_damage(tmp_path):
    folder, cache = tmp_path / "m", tmp_path / "cache"
    scale(folder)
    (folder / "golden").mkdir()
    np.savez(folder / "golden/one.npz", x=np.ones((1, 3), np.float32), y=np.full((1, 3), 2, np.float32))
    described, was_checked = start(folder, cache)
    assert was_checked and start(folder, cache) == (described, False)

    [stored] = cache.glob("checked/*/checked")
    stored.write_bytes(stored.read_bytes()[:-9])
    assert start(folder, cache) == (described, True)
    (folder / "model.yaml").write_text("batching: {enabled: false}")
    assert not start(folder, cache)[0]["batching"]["enabled"]
    scale(folder, 3)
    assert "Golden case 'one' fails" in start(folder, cache)[0]["error"]


def test_a_simplified_graph_that_is_gone_from_the_cache_is_made_again(tmp_path):
    folder, cache = ocr_models.lay_out(tmp_path, "onnx", ["cls"]) / "cls", tmp_path / "cache"
    described, _ = start(folder := folder.rename(tmp_path / "m"), cache)
    shutil.rmtree(cache / "simplified")
    assert start(folder, cache)[0] == described and "simplified" in described["notes"][0]
    assert list(cache.glob("simplified/*/model.onnx"))


def test_a_tables_categories_are_read_alike_after_a_restart(tmp_path):
    graph = """g (string[N, 1] code) => (float[N, 1, 2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_strings = ["7", "8"]>(code) }"""
    save(tmp_path / "m", graph, opset='17, "ai.onnx.ml": 3')
    for _ in range(2):
        with Server(tmp_path / "m", "--cache-dir", tmp_path / "cache") as server:
            reply = server.http.post("/predict", content="code\n007", headers={"content-type": "text/csv"})
            assert reply.json()["outputs"]["y"]["data"] == [[[1, 0]]]


@pytest.mark.paddle
def test_a_worker_on_another_runtime_imports_the_files_own_for_the_first_input_that_needs_it(tmp_path):
    ocr_models.lay_out(tmp_path, "paddle", ["cls"])
    (tmp_path / "cls/model.yaml").write_text("runtime: openvino")
    with Server(tmp_path / "cls") as server:
        line = np.zeros((1, 3, 48, 192), np.float32)
        server.predict("cls", {"x": line})
        assert not has_imported(server, "cls", "libpaddle")
        before = server.metric("oarlock_models_bytes")
        assert server.post("cls", {"x": np.full(line.shape, "NaN", object)}).is_success
        assert has_imported(server, "cls", "libpaddle")
        wait_for(lambda: server.metric("oarlock_models_bytes") > before + (50 << 20))
