import asyncio
import base64
import json
import shutil
from itertools import islice
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import yaml
from benchmarks.text.embedding import sentences
from PIL import Image

from oarlock.cli.tools.task_comparison import compare_on_items
from oarlock.tasks.ocr.examples import example_lines, example_pages
from oarlock.tasks.packed import PackedTask
from support import ocr_models, ocr_pages, onnx_models, text_models
from support.server import MODELS

SUPER_RESOLUTION = MODELS / "super-resolution"
CASES = SUPER_RESOLUTION / "golden"


def test_the_int8_folder_serves_and_a_skipped_layer_runs_in_float(oarlock, tmp_path):
    import onnxruntime

    shutil.copytree(SUPER_RESOLUTION, "net")
    model = onnx.load("net/model.onnx")
    own_name = model.graph.input[0].name
    onnx.save(model, "net/model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "net/model.yaml").write_text(f"inputs: {{{own_name!r}: {{rename: photo}}}}")
    for file in CASES.iterdir():
        case = np.load(file)
        np.savez(f"net/golden/{file.name}", photo=case[own_name], output=case["output"])
    before = sorted((tmp_path / "net").rglob("*"))
    onnx_models.scale(tmp_path / "net-int8/old.onnx")

    ran = oarlock("quantize", "net", "--calibration", "net/golden", "--skip", "/2/*", "--force", "--json")
    report = ran.json
    assert ran.status == 0 and sorted((tmp_path / "net").rglob("*")) == before
    assert sorted(p.name for p in (tmp_path / "net-int8").iterdir()) == ["golden", "model.onnx", "model.yaml"]
    assert report["skipped"] == ["/2/Conv"] and report["quantized"] == ["/0/Conv", "/4/Conv", "/6/Conv"]
    assert report["new_bytes"] == (tmp_path / "net-int8/model.onnx").stat().st_size
    (difference,) = report["comparison"]["outputs"]
    assert 0 < difference["relative"] < 0.1
    settings = yaml.safe_load((tmp_path / "net-int8/model.yaml").read_text())
    assert settings["golden"]["atol"] == pytest.approx(2 * difference["largest"], rel=0.06)
    assert oarlock("verify", "net-int8").status == 0

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "as-run.onnx"
    onnxruntime.InferenceSession("net-int8/model.onnx", options, ["CPUExecutionProvider"])
    kinds = [node.op_type for node in onnx.load("as-run.onnx").graph.node if "Conv" in node.op_type]
    assert [kind == "QLinearConv" for kind in kinds] == [True, False, True, True]


def test_symmetric_int8_has_no_zero_point_and_exporters_files_come_along(oarlock, tmp_path):
    shutil.copytree(SUPER_RESOLUTION, "net")
    (tmp_path / "net/config.json").write_text("{}")
    assert oarlock("quantize", "net", "--calibration", CASES, "--symmetric", "--max-error", 0.1).status == 0
    graph = onnx.load("net-int8/model.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [constants[node.input[2]] for node in graph.node if "uantizeLinear" in node.op_type]
    assert zero_points and all(point.dtype == np.int8 and not point.any() for point in zero_points)
    assert (tmp_path / "net-int8/config.json").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--max-error", 1e-6], 1, "past --max-error 1e-06"),
        (["--skip", "/2/Conv2"], 2, "matches no layer; did you mean '/2/Conv'?"),
    ],
)
def test_a_refusal_leaves_nothing(oarlock, tmp_path, flags, status, message):
    ran = oarlock("quantize", SUPER_RESOLUTION, "--calibration", CASES, *flags)
    assert ran.status == status and message in ran.err and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "other"], "exists already"),
        (["-o", "net", "--force"], "holds the original"),
        (["-o", ".", "--force"], "holds the original"),
        (["-o", "notes", "--force"], "not a folder with a model in it"),
        (["-o", "notes/plan.txt", "--force"], "not a folder with a model in it"),
    ],
)
def test_the_users_files_are_not_replaced(oarlock, tmp_path, flags, message):
    onnx_models.scale(tmp_path / "net")
    onnx_models.scale(tmp_path / "other")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/plan.txt").write_text("keep")
    before = sorted(tmp_path.rglob("*"))
    ran = oarlock("quantize", "net", "--calibration", CASES, *flags)
    assert ran.status == 2 and message in ran.err and sorted(tmp_path.rglob("*")) == before


def test_an_embedder_is_calibrated_on_lines_of_text_and_judged_by_cosine_and_neighbours(oarlock, tmp_path):
    text_models.embedder(tmp_path / "net")
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/lines.txt").write_text("\n\n".join(islice(sentences(0), 40)))
    (tmp_path / "net/golden").mkdir()
    (tmp_path / "net/golden/boat.json").write_text(
        json.dumps(oarlock("run", "net", "--text", "The boat leaves.").json)
    )
    ran = oarlock("quantize", "net", "--calibration", "texts", "--json")
    figures = ran.json["task"]["figures"]
    assert (ran.status, ran.json["calibration_inputs"]) == (0, 40)
    assert 0.8 < figures["least_cosine"] < figures["mean_cosine"] < 1 and 0.6 < figures["nearest_kept"] < 1
    assert not any("is off by" in note for note in ran.json["notes"])
    golden = oarlock("verify", "net-int8", "--json").json["models"][0]["golden"]
    assert [(case["case"], case["error"]) for case in golden] == [("boat", None)]


def test_a_classifier_of_rows_is_judged_by_its_top_labels_and_keeps_its_case(oarlock, tmp_path):
    weights = "float[2, 3] {1, -1, 0.01, -1, 1, 0.02}"
    graph = f"g (float[N, 2] x) => (float[N, 3] y) <{weights.replace(' {', ' w = {')}> {{ y = MatMul(x, w) }}"
    onnx_models.save(tmp_path / "net", graph)
    (tmp_path / "net/model.yaml").write_text("task: classify\nlabels: [a, b, c]\ncolumns: [u, v]")
    (tmp_path / "net/golden").mkdir()
    for file in ("rows.csv", "net/golden/rows.csv"):
        (tmp_path / file).write_text("u,v\n3,1\n0,2\n-1,4\n5,0\n")
    (tmp_path / "net/golden/rows.json").write_text(json.dumps(oarlock("run", "net", "rows.csv").json))
    ran = oarlock("quantize", "net", "--calibration", "rows.csv", "--json")
    assert ran.json["task"]["summary"] == "Top labels that changed: 0 of 4 (0.0%)."
    kept = json.loads((tmp_path / "net-int8/golden/rows.json").read_text())["results"]
    assert [[each["label"] for each in row["labels"]] for row in kept] == [["a"], ["b"], ["b"], ["a"]]


def test_a_recogniser_is_judged_by_its_characters(oarlock, tmp_path):
    ocr_models.lay_out(tmp_path, "onnx", ["rec"])
    (tmp_path / "lines").mkdir()
    for at, line in enumerate(example_lines()):
        (tmp_path / f"lines/{at}.png").write_bytes(line.data)
    task = oarlock("quantize", "rec", "--calibration", "lines", "--json").json["task"]
    assert task["summary"].startswith("Characters read otherwise: ")
    assert 30 <= task["figures"]["of"] <= 40 and task["is_worrying"] == (task["figures"]["changed"] > 1)


@pytest.mark.parametrize(
    ("kind", "pictures", "summary"),
    [("det", example_pages, "Pixels of text lost or new: "), ("cls", example_lines, "Lines whose direction")],
)
def test_ocrs_other_models_are_judged_in_their_own_terms(oarlock, tmp_path, kind, pictures, summary):
    ocr_models.lay_out(tmp_path, "onnx", [kind])
    (tmp_path / "pictures").mkdir()
    for at, picture in enumerate(pictures()):
        (tmp_path / f"pictures/{at}.png").write_bytes(picture.data)
    task = oarlock("quantize", kind, "--calibration", "pictures", "--json").json["task"]
    assert task["summary"].startswith(summary) and task["figures"]["of"] > 1


def compared(route, old, new):
    """Two models that give these results, one for each item."""

    def model(results):
        async def answer(items, options):
            return [results[items[0]]]

        return SimpleNamespace(task=PackedTask("pictures", route), results=answer)

    progress = SimpleNamespace(through=lambda _, items: items)
    return asyncio.run(compare_on_items(model(old), model(new), range(len(old)), progress))


def test_detectors_rerankers_and_segmenters_are_judged_by_objects_order_and_pixels():
    def objects(*found):
        return [{"objects": [{"index": index, "box": [x, 0, x + 10, 10]} for index, x in found]}]

    def mask(*classes):
        file = ocr_pages.saved(Image.fromarray(np.uint8([classes])))
        return [{"width": len(classes), "height": 1, "mask": base64.b64encode(file).decode()}]

    # One moves a little, one changes its class, and one is gone.
    found = compared("detect", objects((0, 0), (1, 20), (0, 40)), objects((0, 1), (2, 20)))
    assert found.summary == "Objects lost (2) or new (1): 3 of 4 (75.0%)." and found.is_worrying
    old, new = ([{"score": score} for score in scores] for scores in ([1, 2, 3], [1.1, 3, 2.9]))
    assert compared("rerank", old, new).summary == "Pairs of items that changed order: 1 of 3 (33.3%)."
    masks = compared("segment", mask(0, 1, 1, 2), mask(0, 1, 2, 2))
    assert masks.summary == "Pixels whose class changed: 1 of 4 (25.0%)."


def test_a_golden_label_that_changes_in_int8_is_refused_and_routing_is_not_carried(oarlock, tmp_path):
    graph = """g (float[N, 2] x) => (float[N, 2] p, int64[N] label) {
        w = Constant<value = float[2, 2] {1, 0, 0, 1}>() p = MatMul(x, w)
        label = ArgMax<axis = 1, keepdims = 0>(p) }"""
    onnx_models.save(tmp_path / "net/1", graph)
    (tmp_path / "net/model.yaml").write_text("aliases: {stable: 1}")
    x = np.float32([[100, 0], [0, 100], [50, 50.001]])
    np.save("x.npy", x)
    (tmp_path / "net/golden").mkdir()
    np.savez("net/golden/close.npz", x=x, p=x, label=np.int64([0, 1, 1]))
    assert "gets another 'label'" in oarlock("quantize", "net", "--calibration", "x.npy", "-o", "new").err
    np.savez("net/golden/close.npz", x=x, p=x)
    assert oarlock("quantize", "net", "--calibration", "x.npy", "-o", "new").status == 0
    assert "aliases" not in (tmp_path / "new/model.yaml").read_text()
