"""Hugging Face's preprocessor_config.json and config.json, for models that take pictures."""

import re
from typing import Any

from oarlock.errors import quote
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.export_files import read_settings, reading
from oarlock.tasks.heads import Activation
from oarlock.tasks.labels import labels_by_index
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import (
    Crop,
    Filter,
    Normalise,
    ShortSideTruncated,
    Step,
    Stretch,
    per_channel,
)

_FILE, _CONFIG = "preprocessor_config.json", "config.json"
_NESTING_FILE = "processor_config.json"  # transformers 5 keeps the same settings in there, and they win.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.

# What a processor's class does where the file is silent.
_DEFAULTS: dict[str, Any] = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 2,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_SHORT_SIDE_THEN_CROP = {"default_to_square": False, "do_center_crop": True}
_CLIP = _SHORT_SIDE_THEN_CROP | {
    "resample": 3,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
_CLASSES: dict[str, dict[str, Any]] = {
    "ViT": {},
    "Beit": {"resample": 3},
    "Siglip": {"resample": 3},
    "DeiT": {"resample": 3, "size": 256, "do_center_crop": True},
    "ConvNext": {"resample": 3, "size": 384, "default_to_square": False, "crop_pct": 0.875},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "MobileNetV1": _SHORT_SIDE_THEN_CROP | {"size": 256},
    "MobileNetV2": _SHORT_SIDE_THEN_CROP | {"size": 256},
    "Segformer": _IMAGENET | {"size": 512},
    "Detr": _IMAGENET | {"size": 800, "max_size": 1333, "default_to_square": False},
    "RTDetr": _IMAGENET | {"size": 640, "do_normalize": False},
}
_CLASS_OF_MODEL_TYPE = {name.lower(): name for name in _CLASSES} | {
    **dict.fromkeys(("swin", "swinv2", "vit_mae", "vit_msn"), "ViT"),
    **dict.fromkeys(("resnet", "regnet", "convnextv2", "cvt"), "ConvNext"),
    **dict.fromkeys(("dinov2", "focalnet"), "Bit"),
    "mobilenet_v1": "MobileNetV1",
    "mobilenet_v2": "MobileNetV2",
    "table-transformer": "Detr",
    "rt_detr": "RTDetr",
}
_WITH_CLASS_TOKEN = ("vit", "deit", "dinov2", "dinov2_with_registers", "vit_msn")
_DETECTORS: dict[str, Activation] = {
    "Detr": "softmax",
    "TableTransformer": "softmax",
    "RTDetr": "sigmoid",
    "RTDetrV2": "sigmoid",
}


def read_hugging_face(export: Export) -> Exported | None:
    file, given = _NESTING_FILE, (read_settings(export, _NESTING_FILE) or {}).get("image_processor")
    if given is None:
        file, given = _FILE, read_settings(export, _FILE)
    if not isinstance(given, dict) or "sampling_rate" in given:  # Models for sound have this file too.
        return None
    config = read_settings(export, _CONFIG) or {}

    def steps(_: object) -> list[Step]:
        with reading(file):
            return _steps(file, given, _processor_class(file, given, config))

    def answering() -> Answering:
        with reading(_CONFIG):
            return _answering(config)

    return Exported(file, steps, answering)


def _processor_class(file: str, given: dict[str, Any], config: dict[str, Any]) -> str:
    if named := given.get("image_processor_type") or given.get("feature_extractor_type"):
        found = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)
        if found not in _CLASSES:
            raise Unhonoured(f"{file} names the processor {quote(named)}, which Oarlock does not have.")
        return found
    if config.get("model_type") not in _CLASS_OF_MODEL_TYPE:
        raise Unhonoured(
            f"{file} has no `image_processor_type`, and Oarlock knows none for {_CONFIG}'s "
            f"model_type {quote(config.get('model_type'))}."
        )
    return _CLASS_OF_MODEL_TYPE[config["model_type"]]


def _steps(file: str, given: dict[str, Any], processor: str) -> list[Step]:
    settings = (
        _DEFAULTS | _CLASSES[processor] | {key: value for key, value in given.items() if value is not None}
    )
    for key, value in given.items():
        # The others concern labels, or several pictures at once, or are true of every picture here.
        harmless = ("do_convert_rgb", "do_convert_annotations", "do_reduce_labels", "do_pad")
        if value and key not in (*_DEFAULTS, *harmless) and (key.startswith("do_") or key == "pad_size"):
            raise Unhonoured(f"{file} sets {quote(key)}, which Oarlock cannot follow.")
    steps = _resizing(file, settings, processor) if settings["do_resize"] else []
    if settings["do_center_crop"]:
        steps.append(Crop(*_width_and_height(settings["crop_size"]), pads=True))
    scale = settings["rescale_factor"] if settings["do_rescale"] else 1
    mean, std = (settings["image_mean"], settings["image_std"]) if settings["do_normalize"] else (0, 1)
    return [*steps, Normalise(scale, per_channel(mean), per_channel(std))]


def _resizing(file: str, settings: dict[str, Any], processor: str) -> list[Step]:
    how: Filter = ("Pillow", _FILTERS[settings["resample"]])
    size = settings["size"]
    if isinstance(size, int) and not settings["default_to_square"]:
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if not isinstance(size, dict) or size.get("height"):
        return [Stretch(how, *_width_and_height(size))]
    if not (shortest := size.get("shortest_edge")):
        raise Unhonoured(f"{file} has the size {quote(size)}, which Oarlock cannot follow.")
    if processor != "ConvNext":
        return [ShortSideTruncated(how, shortest, size.get("longest_edge"))]
    if shortest >= 384:
        return [Stretch(how, shortest, shortest)]
    return [
        ShortSideTruncated(how, int(shortest / settings["crop_pct"])),
        Crop(shortest, shortest, pads=True),
    ]


def _width_and_height(size: Any) -> tuple[int, int]:
    if isinstance(size, dict):
        return size["width"], size["height"]
    height, width = size if isinstance(size, list) else (size, size)
    return width, height


def _answering(config: dict[str, Any]) -> Answering:
    architecture = (config.get("architectures") or [""])[0]
    family, _, head = architecture.rpartition("For")
    labels = labels_by_index(config.get("id2label") or {})
    has_class_token = config.get("model_type") in _WITH_CLASS_TOKEN
    if head.startswith("ImageClassification"):
        activations: dict[str | None, Activation] = {
            "regression": "none",
            "multi_label_classification": "sigmoid",
        }
        activation = activations.get(config.get("problem_type"), "softmax")
        return Answering("classify", labels, activation, has_class_token=has_class_token)
    if head == "ObjectDetection":
        if family not in _DETECTORS or config.get("use_focal_loss") is False:
            raise Unhonoured(
                f"{_CONFIG} names the detector {quote(architecture)}, whose boxes Oarlock cannot read."
            )
        return Answering("detect", labels, _DETECTORS[family])
    if head == "SemanticSegmentation":
        return Answering("segment", labels, smooths=True)
    is_backbone = architecture.endswith(("Model", "ModelWithProjection")) and "Decoder" not in architecture
    return Answering("embed" if is_backbone else None, has_class_token=has_class_token)
