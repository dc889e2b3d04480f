"""Exporters' settings for tiny picture models, and pictures to try them on.

The scripts in tests/references run the toolkits on these, so this imports nothing that they lack.
"""

import io

import numpy as np
from PIL import Image

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
LABELS = ["red", "green", "blue"]
WEIGHTS = (np.sin(np.arange(3 * 24 * 32 * 3.0) ** 2).reshape(-1, 3) / 40).astype(np.float32)
"""A classifier's, from every pixel of 32 x 24, so that a wrong filter or an offset of one pixel shows."""
BOXES = np.array([[4, 3, 20, 14], [22, 16, 90, 70], [-5, 20, 12, 30]], np.float32)
"""A detector's, one for each class, in the resized picture. Two reach past its edges."""


def picture(width, height, orientation=1):
    """A PNG file with broad waves and fine grain."""
    y, x, channel = np.mgrid[:height, :width, :3]
    waves = 128 + 70 * np.sin(x / (9 + 4 * channel) + y / (23 - 7 * channel) + channel)
    pixels = waves + (x * x * 7 + y * y * 13 + x * y * (3 + channel)) % 101 - 50
    tags, file = Image.Exif(), io.BytesIO()
    tags[0x0112] = orientation
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG", exif=tags)
    return file.getvalue()


PICTURES = {"wide": picture(203, 131), "turned": picture(157, 90, orientation=6)}


def classifier(*ops, post=None):
    normalise = {"channel_num": 3, "mean": MEAN, "std": STD, "order": "", "scale": 1 / 255}
    return {
        "Global": {"model_name": "ResNet50"},
        "PreProcess": {"transform_ops": [*ops, {"NormalizeImage": normalise}, {"ToCHWImage": None}]},
        "PostProcess": post or {"Topk": {"topk": 3, "label_list": LABELS}},
    }


def detector(name, *ops, **more):
    return {
        "Global": {"model_name": name},
        "arch": "YOLO",
        "draw_threshold": 0.2,
        "Preprocess": list(ops),
        "label_list": LABELS,
        **more,
    }


def segmenter(*ops):
    return {"Global": {"model_name": "PP-LiteSeg-T"}, "Deploy": {"transforms": list(ops)}}


def resize(size, interp=2, keep_ratio=False):
    return {"type": "Resize", "target_size": size, "interp": interp, "keep_ratio": keep_ratio}


CROP = {"CropImage": {"size": [32, 24]}}
STRETCH = {"ResizeImage": {"size": [32, 24]}}
IMAGENET = {"type": "NormalizeImage", "is_scale": True, "mean": MEAN, "std": STD}
UNIT = {"type": "NormalizeImage", "norm_type": "none", "mean": [0.0] * 3, "std": [1.0] * 3}
PERMUTE = {"type": "Permute"}

# By name: the network, and the content of its inference.yml.
PADDLE = {
    "short-side": ("classifier", classifier({"ResizeImage": {"resize_short": 37}}, CROP)),
    "stretched": ("classifier", classifier(STRETCH)),
    "pillow": (
        "classifier",
        classifier({"ResizeImage": {"resize_short": 36, "backend": "pil", "interpolation": "bicubic"}}, CROP),
    ),
    "retrieval": (
        "classifier",
        classifier(STRETCH, post={"NormalizeFeatures": None}) | {"Global": {"model_name": "PP-ShiTuV2_rec"}},
    ),
    "picodet": ("detector", detector("PicoDet-S", resize([48, 64]), IMAGENET, PERMUTE)),
    "pp-yoloe": ("detector", detector("PP-YOLOE_plus-S", resize([64, 64], 3), UNIT, PERMUTE)),
    "rt-detr": ("shape-detector", detector("RT-DETR-R18", resize([40, 56]), UNIT, PERMUTE, arch="DETR")),
    "faster-rcnn": (
        "shape-detector",
        detector(
            "FasterRCNN-ResNet50-FPN",
            *(resize([50, 80], 1, True), IMAGENET, PERMUTE, {"type": "PadStride", "stride": 32}),
        ),
    ),
    "yolox": (
        "detector",
        detector(
            "YOLOX-N",
            *(resize([64, 64], 1, True), {"type": "Pad", "size": [64, 64], "fill_value": [114.0] * 3}),
            *(UNIT, PERMUTE),
        ),
    ),
    "own-size": ("segmenter", segmenter({"type": "Normalize"})),
    "resized": (
        "segmenter",
        segmenter(
            {"type": "Resize", "target_size": [100, 50]}, {"type": "Normalize", "mean": MEAN, "std": STD}
        ),
    ),
}

# By name: the processor's class, and the content of its preprocessor_config.json.
HUGGING_FACE = {
    "vit": ("ViT", {"size": 40}),
    "vit-oblong": ("ViT", {"size": {"height": 24, "width": 40}, "resample": 1, "do_normalize": False}),
    "resnet": ("ConvNext", {"size": 50, "crop_pct": 0.875, "image_mean": MEAN, "image_std": STD}),
    "convnext-large": ("ConvNext", {}),
    "dinov2": ("Bit", {"size": {"shortest_edge": 45}, "crop_size": {"height": 40, "width": 40}}),
    "clip-padded": ("CLIP", {"size": 33, "crop_size": 40, "do_rescale": False}),
    "deit": ("DeiT", {}),
    "beit": ("Beit", {}),
    "siglip": ("Siglip", {}),
    "mobilenet-v1": ("MobileNetV1", {}),
    "mobilenet-v2": ("MobileNetV2", {}),
    "segformer": ("Segformer", {"size": 64}),
    "detr": ("Detr", {"size": 50, "max_size": 80}),
    "detr-defaults": ("Detr", {}),
    "rt-detr": ("RTDetr", {}),
}
QUERY_LOGITS = np.array([[[3, 0, 1, 0], [0, 1, 0, 4], [1, 2.5, 2, -1], [-2, -1, 0.5, -3]]], np.float32)
QUERY_BOXES = np.array(
    [[[0.3, 0.4, 0.2, 0.5], [0.5, 0.5, 1, 1], [0.9, 0.1, 0.3, 0.1], [0.6, 0.7, 0.1, 0.2]]], np.float32
)


def fingerprint(tensor):
    """Its shape, and sums that a change to any part of it moves."""
    values = np.asarray(tensor, np.float64)
    waves = np.sin(np.arange(values.size, dtype=np.float64) ** 2 % 1009).reshape(values.shape)
    sums = [values.mean(), (values * waves).sum() / values.size**0.5]
    return {"shape": list(values.shape), "sums": [round(float(each), 5) for each in sums]}
