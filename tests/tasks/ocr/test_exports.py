"""Which part of OCR an export is, and what its files make of it."""

import numpy as np
import pytest
from PIL import Image

from oarlock.errors import LoadError
from oarlock.spec.description import Description, InputSpec, OutputSpec
from oarlock.spec.manifest import ImageOptions, Manifest
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.items import Options, Picture
from oarlock.tasks.ocr import find
from oarlock.tasks.ocr.ctc import Reading
from support import downloads
from support.ocr_models import detector_settings, orienter_as_classifier_settings, write_settings
from support.ocr_pages import saved

MAP, LETTERS = (-1, 1, -1, -1), (-1, -1, 5)
CTC = {"PostProcess": {"name": "CTCLabelDecode"}}
ENTRIES = ["a", "\N{IDEOGRAPHIC SPACE}", "7"]


@pytest.fixture
def task_of(tmp_path):
    def make(settings, output, shape=(-1, 3, -1, -1), image=None, details=None, **manifest):
        if settings is not None:
            write_settings(tmp_path, settings)
        specs = (InputSpec("x", "float32", shape, image=image),), (OutputSpec("y", "float32", output),)
        description = Description("cpu", *specs, details=details or {})
        return find(Export(tmp_path, tmp_path / "inference.onnx", Manifest(**manifest), description))

    return make


def tensor_of(task, size=(1240, 1754)):
    return task.prepare(Picture(saved(Image.new("RGB", size, (255, 0, 0)), "BMP")), Options())[0]["x"]


def detector(name="PP-OCRv4_mobile_det", **ops):
    settings = detector_settings() | {"Global": {"model_name": name}}
    listed = {key: value for op in settings["PreProcess"]["transform_ops"] for key, value in op.items()} | ops
    return settings | {"PreProcess": {"transform_ops": [{key: value} for key, value in listed.items()]}}


def spelt(task):
    return task.texts([Reading((1, 2, 3, 4), 1, 5)])


def test_a_detector_takes_bgr_with_the_mean_in_the_order_written(task_of):
    expected = (np.array([0, 0, 1]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(tensor_of(task_of(detector(), MAP))[0, :, 5, 5], expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "resize", "size"),
    [
        ("PP-OCRv5_mobile_det", None, (960, 672)),
        ("other", None, (1760, 1248)),
        (None, {"resize_long": 640}, (640, 448)),
        ("PP-OCRv4_mobile_det", {"limit_side_len": 1280, "limit_type": "min"}, (1824, 1280)),
        (None, {"image_shape": [320, 480]}, (320, 480)),
        (None, {"image_shape": [320, 480], "keep_ratio": True}, (320, 256)),
    ],
)
def test_it_detects_at_the_size_that_the_export_names(task_of, name, resize, size):
    assert tensor_of(task_of(detector(name, DetResizeForTest=resize), MAP)).shape == (1, 3, *size)


def test_a_size_that_the_graph_fixes_wins(task_of):
    assert tensor_of(task_of(detector(), MAP, (1, 3, 64, 96))).shape == (1, 3, 64, 96)
    listed = {"PostProcess": {"name": "CTCLabelDecode", "character_dict": ENTRIES}}
    assert tensor_of(task_of(listed, LETTERS, (1, 3, 32, 100)), (900, 30)).shape == (1, 3, 32, 100)


def test_image_in_model_yaml_replaces_the_preprocessing_whole(task_of):
    task = task_of(detector(Sharpen=None), MAP, image=ImageOptions(size=(64, 32)))
    assert task.role == "text detector"
    assert tensor_of(task)[0, :, -1, -1].tolist() == [1, 0, 0]
    assert tensor_of(task).shape == (1, 3, 64, 32)


@pytest.mark.parametrize(
    ("settings", "output", "message"),
    [
        (detector(Sharpen=None), MAP, "the op 'Sharpen'"),
        (detector(NormalizeImage={"scale": "__import__('os')"}), MAP, "scale"),
        (detector(NormalizeImage={"scale": "1/0"}), MAP, "inference.yml"),
        (detector(NormalizeImage={"order": "chw"}), MAP, "order"),
        (detector(NormalizeImage={"std": [1, -1, 1]}), MAP, "std"),
        (detector(DecodeImage={"channel_first": True}), MAP, "channel_first"),
        (detector(DetResizeForTest={"stride": 7}), MAP, "stride"),
        ({"PostProcess": {"name": "DBPostProcess", "box_type": "poly"}}, MAP, "box_type.*'poly'"),
        (detector(), (-1, 10), r"text detector takes .* gives \[\[-1, 10\]\]"),
        (CTC, LETTERS, "has no dictionary"),
        ({"PostProcess": {**CTC["PostProcess"], "character_dict": ["a"]}}, LETTERS, "1 entries.*need 3"),
        ({"PostProcess": {**CTC["PostProcess"], "character_dict": ["a", None, "b"]}}, LETTERS, "in quotes"),
    ],
    ids=range(12),
)
def test_what_cannot_be_honoured_is_named(task_of, settings, output, message):
    with pytest.raises(Unhonoured, match=message):
        task_of(settings, output)


def test_the_dictionary_may_be_in_the_settings_or_the_metadata(task_of):
    from_metadata = task_of(None, LETTERS, details={"metadata": {"character": "\n".join(ENTRIES)}})
    listed = task_of({"PostProcess": {**CTC["PostProcess"], "character_dict": [*ENTRIES[:2], 7]}}, LETTERS)
    assert spelt(from_metadata) == spelt(listed) == ["".join(ENTRIES) + " "]


@pytest.mark.parametrize("settings", [None, CTC])
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\N{BYTE ORDER MARK}", "\r\n")])
def test_the_dictionary_may_be_a_text_file_as_people_save_it(task_of, tmp_path, settings, start, end):
    (tmp_path / "keys.txt").write_bytes((start + end.join(ENTRIES) + end).encode())
    (tmp_path / "classes.txt").write_text("one\n")
    assert spelt(task_of(settings, LETTERS)) == ["".join(ENTRIES) + " "]


def test_of_two_dictionaries_that_fit_one_must_be_named(task_of, tmp_path):
    (tmp_path / "latin.txt").write_text("a\nb\nc\n")
    (tmp_path / "digits.txt").write_text("1\n2\n3\n")
    with pytest.raises(Unhonoured, match=r"digits.txt and latin.txt.*labels"):
        task_of(CTC, LETTERS)
    assert spelt(task_of(CTC, LETTERS, labels="latin.txt")) == ["abc "]
    (tmp_path.parent / "outside.txt").write_text("a\nb\nc\n")
    with pytest.raises(LoadError, match="no file"):
        task_of(CTC, LETTERS, labels="../outside.txt")


def test_other_models_are_left_alone(task_of, tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\nbird\n")
    assert task_of(None, LETTERS) is None
    assert task_of(None, MAP) is None
    with pytest.raises(Unhonoured, match="settings that Oarlock cannot read"):
        task_of({"PostProcess": {"Topk": {"label_list": ["cat", "dog"]}}}, (-1, 2))


def test_a_classifier_of_line_orientation_also_classifies(task_of, tmp_path):
    (tmp_path / "inference.onnx").symlink_to(downloads.ppocr("onnx")["cls"])
    task = task_of(orienter_as_classifier_settings(), (-1, 2))
    assert (task.role, task.route) == ("line orienter", "classify")
    outputs = {"y": np.array([[0.4, 0.6]], np.float32)}
    tensors, _ = task.prepare(task.examples()[0], Options())
    assert tensors["x"].shape == (1, 3, 48, 192)
    assert task.head.top_labels(outputs, 1)[0]["label"] == "180_degree"
    assert task.is_upside_down(outputs)


def test_a_dictionary_of_arabic_letters_gives_written_order_whatever_the_model_is_called(task_of):
    letters = ["\N{ARABIC LETTER SEEN}", "\N{ARABIC LETTER AIN}", "\N{ARABIC LETTER REH}"]
    task = task_of({"PostProcess": {**CTC["PostProcess"], "character_dict": letters}}, LETTERS)
    assert task.texts([Reading((3, 2, 1), 1, 5)]) == ["".join(letters)]
