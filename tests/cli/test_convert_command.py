import sys
from importlib.util import find_spec

import numpy as np
import pytest
import yaml

from oarlock.cli.tools import conversion
from oarlock.errors import LoadError
from support import onnx_models
from support.server import MODELS

needs_paddle2onnx = pytest.mark.skipif(not find_spec("paddle2onnx"), reason="needs the convert extra")


@needs_paddle2onnx
def test_a_legacy_model_keeps_its_names_settings_range_and_cases(oarlock, tmp_path):
    import paddle

    from backends.paddle.exports import export_legacy

    def net(x, ids):
        larger = paddle.nn.functional.interpolate(x, scale_factor=2)
        return larger, paddle.static.nn.embedding(ids, [7, 2])

    export_legacy(tmp_path / "net", net, x=[-1, 1, -1, -1], ids=("int64", [-1, 1]))
    (tmp_path / "net/model.pdmodel").rename(tmp_path / "net/__model__")
    (tmp_path / "net/model.pdiparams").rename(tmp_path / "net/__params__")
    settings = {"batching": {"max_size": 5}, "inputs": {"ids": {"rename": "word"}}}
    (tmp_path / "net/model.yaml").write_text(yaml.safe_dump(settings | {"paddle": {"onednn": False}}))
    (tmp_path / "net/golden").mkdir()
    known = {"x": np.ones((1, 1, 1, 1)), "word": [[3]], "nearest_interp_v2_0.tmp_0": np.ones((1, 1, 2, 2))}
    np.savez("net/golden/one.npz", **known)

    ran = oarlock("convert", "net", "--json")
    assert ran.status == 0 and ran.json["golden_cases"] == 1 and len(ran.json["comparison"]["inputs"]) == 4
    assert ran.json["speed"]["original_ms"] > 0 < ran.json["speed"]["new_ms"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net", "net-onnx"]
    settings["inputs"]["ids"]["range"] = [0, 6]
    assert yaml.safe_load((tmp_path / "net-onnx/model.yaml").read_text()) == settings
    (model,) = oarlock("inspect", "net-onnx", "--json").json["models"]
    assert model["format"] == "onnx" and model["error"] is None and model["golden_cases"] == ["one"]
    assert {spec["name"] for spec in model["inputs"]} == {"x", "word"}


@needs_paddle2onnx
def test_an_op_that_aborts_the_converter_is_named(oarlock, tmp_path):
    import paddle

    from backends.paddle.exports import export

    export(tmp_path / "net", lambda x: paddle.lgamma(paddle.exp(x)), x=[-1, 3])
    ran = oarlock("convert", "net", "-o", "new/net")
    assert ran.status == 1 and "paddle2onnx does not support these ops: lgamma." in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["net"]


@needs_paddle2onnx
def test_a_conversion_that_changes_answers_leaves_the_old_folder(oarlock, tmp_path, monkeypatch):
    import paddle

    from backends.paddle.exports import export

    async def export_wrongly(source, target, opset):
        onnx_models.save(target, "g (float[N, 3] x) => (float[N, 3] fetch_name_0) { fetch_name_0 = Abs(x) }")
        return "a faulty converter"

    monkeypatch.setattr(conversion, "_export", export_wrongly)
    export(tmp_path / "net", paddle.nn.functional.relu, x=[-1, 3])
    old = onnx_models.scale(tmp_path / "old").read_bytes()
    ran = oarlock("convert", "net", "-o", "old", "--force")
    assert ran.status == 1 and "Nothing was written, because output 'fetch_name_0' differs" in ran.err
    assert (tmp_path / "old/model.onnx").read_bytes() == old and len(list(tmp_path.iterdir())) == 2


@needs_paddle2onnx
@pytest.mark.parametrize(("name", "reason"), [("sparse-conv", "sparse ops"), ("lenet-qat", "is quantised")])
def test_the_kinds_that_paddle2onnx_lacks_are_explained(tmp_path, name, reason):
    from oarlock.backends.converter import child
    from oarlock.backends.files import choose_model

    files = choose_model(MODELS / name, None)
    with pytest.raises(LoadError, match=reason):
        child.convert(files.format, files.graph, files.params, tmp_path / "model.onnx", 17)


@needs_paddle2onnx
def test_scalars_that_paddle2onnx_joins_become_lists(tmp_path):
    import onnx
    import onnxruntime

    from oarlock.backends.converter.child import _lift_joined_scalars

    graph = """g (float[N, 2, 2] x) => (float[N, 4] y) {
        sizes = Shape(x) first = Constant<value = int64 {0}>() rows = Gather(sizes, first)
        rest = Constant<value = int64[1] {4}>() shape = Concat<axis = 0>(rows, rest)
        y = Reshape(x, shape) }"""
    model = onnx.load(onnx_models.save(tmp_path, graph))
    assert _lift_joined_scalars(model) and not _lift_joined_scalars(model)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert session.run(None, {"x": np.ones((3, 2, 2), np.float32)})[0].shape == (3, 4)


def test_a_missing_extra_says_how_to_get_it(oarlock, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle2onnx", None)
    ran = oarlock("convert", MODELS / "face-embedding")
    assert ran.status == 2 and "pip install '.[convert]'" in ran.err
    assert ("Python 3.13" in ran.err) == (sys.version_info >= (3, 13))
