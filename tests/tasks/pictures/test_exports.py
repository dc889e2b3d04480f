"""Exports that are recognised or refused. The scripts in tests/references hold the same against the toolkits.

The picture is 128 x 64, so in an input of 64 x 64 it is halved, with 16 rows of padding above.
"""

import io
import json
import shutil

import numpy as np
import onnx
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from oarlock.checks.result_differences import result_difference
from oarlock.codecs.run_lengths import decode_mask, encode_mask
from oarlock.errors import InvalidInput, LoadError, ModelError
from oarlock.spec.manifest import Golden
from oarlock.tasks import pictures
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.items import Picture
from support import loaded_tasks
from support.ocr_pages import saved
from support.picture_exports import PICTURES, detector, resize
from support.picture_models import Loaded, write_export
from support.server import Server
from support.yolo_models import NAMES, left_half, raw, weights, yolo

PHOTO = saved(Image.new("RGB", (128, 64), (200, 100, 50)))
BOATS = raw(
    [20, 30, 20, 10, 0.1, 0.9], [21, 30, 20, 10, 0, 0.8], [21, 30, 20, 10, 0.5, 0], [50, 40, 8, 8, 0.2, 0]
)
MASKED = [raw([32, 32, 32, 16, 0, 0.9, *weights(1)], [56, 32, 8, 8, 0.6, 0, *weights(1)]), left_half()]
ECHO = "(float[N, 3, H, W] x) => (float[N, 3] y) { y = ReduceMean<axes = [2, 3], keepdims = 0>(x) }"


def found(folder, **options):
    [result] = loaded_tasks.Loaded(pictures.find, folder).results(Picture(PHOTO), **options)
    return result["objects"]


def brief(objects):
    return [(each["label"], round(each["score"], 3), np.round(each["box"], 3).tolist()) for each in objects]


@pytest.mark.parametrize("batch", [1, 2, "N"])
def test_a_raw_head_is_thinned_suppressed_and_taken_back_to_the_picture(tmp_path, batch):
    yolo(tmp_path, "detect", [BOATS], (batch, 3, 64, 64))
    assert brief(found(tmp_path)) == [("boat", 0.9, [20, 18, 60, 38]), ("buoy", 0.5, [22, 18, 62, 38])]
    assert len(found(tmp_path, own={"iou": 0.95})) == 3
    assert len(found(tmp_path, threshold=0.1)) == 3


def test_a_grey_export_gets_its_letterbox_too(tmp_path):
    assert brief(found(yolo(tmp_path, "detect", [BOATS], (1, 1, 64, 64), channels=1)))[0][2] == [
        20,
        18,
        60,
        38,
    ]


def test_a_timm_graph_that_gives_features_is_no_classifier(tmp_path):
    with pytest.raises(Unhonoured, match=r"3 classes.*1000"):
        Loaded(tmp_path, ECHO, {"config.json": {"num_classes": 1000, "pretrained_cfg": HALVES}})


def test_a_free_size_is_padded_only_to_its_stride(tmp_path):
    yolo(tmp_path, "detect", [BOATS], ("N", 3, "H", "W"), imgsz=[96, 96])
    [images] = loaded_tasks.Loaded(pictures.find, tmp_path).tensors(Picture(PHOTO))["images"]
    assert images.shape == (3, 64, 96)
    assert np.rint(images[0, :, 0] * 255).tolist() == [114] * 8 + [200] * 48 + [114] * 8


@pytest.mark.parametrize("flag", [{"end2end": True}, {"args": {"nms": True}}])
def test_an_end_to_end_head_gets_only_the_threshold(tmp_path, flag):
    yolo(tmp_path, "detect", [[[10, 25, 30, 35, 0.9, 1], [10, 25, 30, 99, 0.8, 1], [0] * 6]], **flag)
    assert brief(found(tmp_path)) == [("boat", 0.9, [20, 18, 60, 38]), ("boat", 0.8, [20, 18, 60, 64])]
    with pytest.raises(InvalidInput, match="`iou` cannot be set"):
        found(tmp_path, own={"iou": 0.5})


def test_a_mask_is_cut_to_its_box_and_an_empty_one_drops_its_object(tmp_path):
    [boat] = found(yolo(tmp_path, "segment", MASKED))
    expected = np.zeros((64, 128), bool)
    expected[16:48, 32:64] = True
    assert np.array_equal(decode_mask(boat["mask"]), expected)


@pytest.mark.parametrize(
    ("numbers", "points"), [([10, 20, 0.7, 70, 30, 0.25], [0.7, 0.25]), ([10, 20, 70, 30], [1, 1])]
)
def test_keypoints(tmp_path, numbers, points):
    yolo(tmp_path, "pose", [raw([20, 30, 20, 10, 0, 0.9, *numbers])], kpt_shape=[2, len(numbers) // 2])
    np.testing.assert_allclose(found(tmp_path)[0]["keypoints"], [[20, 8, points[0]], [128, 28, points[1]]])


def test_rotated_boxes_that_cross_are_both_kept(tmp_path):
    anchors = [[32, 32, 40, 4, 0, score, angle] for score, angle in ((0.9, np.pi / 2), (0.8, 0), (0.7, 0.01))]
    upright, level = found(yolo(tmp_path, "obb", [raw(*anchors)]))
    np.testing.assert_allclose(upright["polygon"], [[60, 72], [68, 72], [68, -8], [60, -8]], atol=1e-4)
    assert level["box"] == [24, 28, 104, 36]


@pytest.mark.parametrize(
    ("task", "outputs", "metadata", "words"),
    [
        ("detect", [BOATS], {"names": NAMES | {2: "oar"}}, r"\[-1, 7, -1\] for 3 classes"),
        ("segment", [BOATS], {}, "the task 'segment'"),
        ("detect", [BOATS], {"imgsz": [32, 32]}, "32 x 32 pixels, which do not fit"),
        ("detect", [BOATS], {"names": "__import__('os')"}, "names is not a plain"),
        ("detect", [BOATS], {"channels": 1}, "prepares 1 channels"),
        ("depth", [BOATS], {}, "the task 'depth'"),
        ("detect", [BOATS], {"author": "YOLOv5"}, "metadata holds settings that Oarlock cannot read"),
    ],
)
def test_metadata_that_does_not_fit_the_graph_is_named(tmp_path, task, outputs, metadata, words):
    with pytest.raises(Unhonoured, match=words):
        found(yolo(tmp_path, task, outputs, **metadata))


@pytest.mark.parametrize(
    ("task", "output"),
    [("detect", raw([1, 1, 1, 1, 3, 0])), ("detect", raw([1, 1, 1, 1, -3, -2])), ("classify", [2, -1])],
)
def test_logits_where_the_export_promises_scores_are_an_error(tmp_path, task, output):
    with pytest.raises(ModelError, match="outside 0 to 1"):
        found(yolo(tmp_path, task, [output]))


def giving(inputs="", **outputs):
    """A graph whose outputs are constants."""
    declared, body = [], []
    for name, values in outputs.items():
        values = np.asarray(values)
        kind = f"{'float' if values.dtype.kind == 'f' else 'int32'}{list(values.shape)}"
        declared.append(f"{kind} {name}")
        body.append(f"{name} = Constant<value = {kind} {{{', '.join(map(str, values.ravel()))}}}>()")
    return f"(float[1, 3, 32, 32] image{inputs}) => ({', '.join(declared)}) {{ {' '.join(body)} }}"


@pytest.mark.parametrize(
    "row", [[108, 52, 171, 113, 0.81, 1], [0.1, 0.2, 0.5, 0.6, 0.81, 1], [-4, 9, 20, 30, 0.81, 1]]
)
def test_rows_in_another_order_are_an_error_and_not_an_empty_result(tmp_path, row):
    with pytest.raises(ModelError, match="so it is something else"):
        Loaded(tmp_path, giving(rows=[row]), task="detect").answer(PHOTO)


PADDLE = {"infer_cfg.yml": detector("PP-YOLOE", resize([32, 32]))}
CORNERS, SCORES = [[1.0, 2, 11, 12], [1, 2, 11, 13]], [[0.0, 0.9, 0.3], [0, 0.8, 0]]


@pytest.mark.parametrize(
    "outputs",
    [{"boxes": [CORNERS], "scores": [np.transpose(SCORES)]}, {"rows": [np.hstack([CORNERS, SCORES])]}],
)
def test_paddledetection_without_nms(tmp_path, outputs):
    objects = Loaded(tmp_path, giving(**outputs), PADDLE).answer(PHOTO)["objects"]
    assert brief(objects) == [("green", 0.9, [4, 4, 44, 24]), ("blue", 0.3, [4, 4, 44, 24])]
    with pytest.raises(LoadError, match="the files of a toolkit"):
        Loaded(tmp_path / "bare", giving(**outputs), task="detect")


@pytest.mark.parametrize("is_solo", [False, True])
def test_paddledetection_with_masks(tmp_path, is_solo):
    masks, small = np.zeros((2, 4, 6), int), saved(Image.new("RGB", (6, 4)))
    masks[1, 1:3, 2:5] = 1
    outputs = {"rows": [[0, 0.1, 0, 0, 1, 1], [2, 0.9, 2, 1, 5, 3]], "count": [2]}
    if is_solo:
        outputs = {"count": [2], "classes": [0, 2], "scores": [0.1, 0.9]}
    model = Loaded(tmp_path, giving(", float[1, 2] scale_factor", **outputs, masks=masks), PADDLE)
    [only] = model.answer(small)["objects"]
    assert brief([only]) == [("blue", 0.9, [2, 1, 5, 3])]
    assert np.array_equal(decode_mask(only["mask"]), masks[1])
    with pytest.raises(ModelError, match="128 x 64 pixels"):
        model.answer(PHOTO)


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)), st.integers(0, 2), st.integers(0, 900)
)
def test_run_lengths_come_back_as_they_went(part, top, left):
    whole = np.pad(part, ((top, 0), (left, left % 2)))
    assert np.array_equal(decode_mask(encode_mask(part, left, top, whole.shape[::-1])), whole)


def test_run_lengths_are_spelt_as_pycocotools_does_and_compared_by_their_pixels():
    mask = np.zeros((50, 40), bool)
    mask[3:45, 5:30], mask[10:14, 7] = True, False
    encoded = encode_mask(mask, 0, 0, (40, 50))
    assert encoded == {
        "size": [50, 40],
        "counts": "m7Z1800mNLh04;000000000000000000000000000000000000000000a?",
    }
    for rows, is_alike in ((1, True), (30, False)):
        mask[3 : 3 + rows, 5] = False
        other = {"box": [], "mask": encode_mask(mask, 0, 0, (40, 50))}
        assert (result_difference(other, {"mask": encoded}, Golden()).problem is None) == is_alike


HALVES = {"mean": [0.5] * 3, "std": [0.25] * 3}
NESTED = {"image_processor_type": "CLIPImageProcessor", "image_mean": 0.5, "image_std": 0.25}


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": {"architecture": "resnet18", "pretrained_cfg": HALVES}},
        {"config.json": {"architecture": "resnet18", "input_size": [3, 32, 48], **HALVES}},
        {
            "processor_config.json": {"image_processor": NESTED},
            "preprocessor_config.json": NESTED | {"image_std": 9},
        },
    ],
)
def test_the_settings_of_timm_and_of_a_nested_processor_are_followed(tmp_path, files):
    np.testing.assert_allclose(
        Loaded(tmp_path, ECHO, files).tensors(PHOTO)["x"][0, :, 9, 9], [1.137, -0.431, -1.216], atol=1e-3
    )


def test_a_bare_model_can_crop_as_timm_does_or_letterbox_as_ultralytics_does(tmp_path):
    def bare(name, **image):
        return Loaded(
            tmp_path / name, ECHO, task="classify", inputs={"x": {"image": {"size": [64, 64], **image}}}
        )

    timm = {"input_size": [3, 64, 64], "crop_pct": 0.9, **HALVES}
    pairs = {
        bare("crop", fit="crop", crop_pct=0.9, filter="bicubic", **HALVES): Loaded(
            tmp_path / "timm", ECHO, {"config.json": {"pretrained_cfg": timm}}
        ),
        bare("box", fit="letterbox", filter="opencv-linear"): loaded_tasks.Loaded(
            pictures.find, yolo(tmp_path / "yolo", "detect", [BOATS])
        ),
    }
    for ours, theirs in pairs.items():
        for data in PICTURES.values():
            [expected] = loaded_tasks.Loaded.tensors(theirs, Picture(data)).values()
            assert np.array_equal(ours.tensors(data)["x"], expected)
    with pytest.raises(LoadError, match="needs a `size` with both"):
        bare("free", fit="crop", size=[64, -1])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    yolo(folder / "masks", "segment", MASKED, ("N", 3, 64, 64))
    for name, files in {
        "stranger": {"open_clip_config.json": {"preprocess_cfg": HALVES}},
        "half": {"config.json": {"architectures": ["ViTForImageClassification"]}},
        "bare": {"training.json": {"crop": 0, "mean_accuracy": 0.9}},
    }.items():
        write_export(
            folder / name,
            ECHO,
            files | {"model.yaml": "task: classify" * (name == "bare") or "labels: [a, b, c]"},
        )
    shutil.copytree(folder / "stranger", folder / "stated")
    (folder / "stated/model.yaml").write_text(
        json.dumps({"task": "classify", "inputs": {"x": {"image": HALVES}}})
    )
    # As Ultralytics lays out a Paddle export.
    graph = yolo(folder / "laid-out/inference_model", "detect", [BOATS]) / "model.onnx"
    model = onnx.load(graph)
    (folder / "laid-out/metadata.yaml").write_text(
        yaml.safe_dump({each.key: each.value for each in model.metadata_props})
    )
    del model.metadata_props[:]
    onnx.save(model, graph)
    with Server(folder) as running:
        yield running


@pytest.mark.parametrize(("model", "file"), [("stranger", "open_clip_config.json"), ("half", "config.json")])
@pytest.mark.parametrize("route", ["classify", "predict"])
def test_settings_that_nobody_read_refuse_pictures_until_model_yaml_states_them(server, model, file, route):
    def post(name):
        return server.http.post(f"/{route}", params={"model": name}, files={"x": PHOTO})

    assert f"{file} holds settings" in post(model).json()["error"]
    assert post("stated").status_code == post("bare").status_code == 200


def test_masks_are_served_and_drawn_and_the_licence_is_shown(server):
    drawn = server.http.post("/detect?model=masks", content=PHOTO, headers={"accept": "image/png"})
    picture = Image.open(io.BytesIO(drawn.content))
    assert picture.getpixel((50, 40)) != picture.getpixel((80, 40)) == (200, 100, 50)
    assert server.model("masks")["license"] == server.model("laid-out")["license"] == "AGPL-3.0"
    assert (
        len(
            server.http.post("/detect?model=laid-out&iou=0.95", content=PHOTO).json()["results"][0]["objects"]
        )
        == 3
    )
    assert "task:" not in server.http.post("/embed?model=masks", content=PHOTO).json()["error"]


def test_an_export_with_nms_gets_no_larger_batch_than_it_was_made_for(tmp_path):
    arguments = {"nms": True, "dynamic": True}
    yolo(tmp_path / "m", "detect", [np.zeros((4, 6))], ("N", 3, 64, 64), args=arguments, batch=2)
    (tmp_path / "m/model.yaml").write_text("batching: {enabled: true}")
    with Server(tmp_path) as server:
        assert server.model("m")["batching"]["max_size"] == 2
