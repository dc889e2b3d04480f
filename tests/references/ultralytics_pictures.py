"""Export each of Ultralytics' heads with random weights, and keep Ultralytics' own answers beside each file.

Needs, in an environment of its own: pip install ultralytics onnx onnxslim onnxruntime
For the Paddle export also: pip install "paddlepaddle<3.3" x2paddle
Usage: python tests/references/ultralytics_pictures.py FOLDER PHOTOS [NAME...]
Then:  python tests/references/compare_pictures.py FOLDER PHOTOS

Ultralytics and what it exports are under the AGPL, so nothing that this writes belongs in the repository.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import torch
import ultralytics
from PIL import Image, ImageOps

ultralytics.settings.update(sync=False)
OBJECTS = 12
FIXED, FREE = {"imgsz": 320}, {"imgsz": 320, "dynamic": True}
EXPORTS = {
    "detect": ("yolo11n", {"imgsz": 640}),
    "detect-oblong-pair": ("yolov8n", {"imgsz": (256, 384), "batch": 2}),
    "detect-free": ("yolo11n", FREE),
    "detect-nms": ("yolo11n", FREE | {"nms": True, "conf": 0.001}),
    "detect-end-to-end": ("yolo26n", FIXED | {"nms": False}),
    "segment": ("yolo11n-seg", FIXED),
    "segment-free": ("yolo11n-seg", FREE),
    "segment-end-to-end": ("yolo26n-seg", FIXED | {"nms": False}),
    "pose": ("yolo11n-pose", FREE),
    "pose-end-to-end": ("yolo26n-pose", FIXED | {"nms": False}),
    "rotated": ("yolo11n-obb", FIXED),
    "rotated-end-to-end": ("yolo26n-obb", FIXED | {"nms": False}),
    "classify": ("yolo11n-cls", {"imgsz": 224}),
    "rt-detr": ("rtdetr-l", FIXED),
    "paddle": ("yolov8n", FIXED | {"format": "paddle"}),
}


def with_random_weights(architecture, photos):
    """A new network gives one answer to every picture, until its batch norms have seen some."""
    torch.manual_seed(0)
    model = (ultralytics.RTDETR if "detr" in architecture else ultralytics.YOLO)(f"{architecture}.yaml")
    network = model.model.eval()
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = None
            layer.weight.data.fill_(0.25)
        elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            layer.weight.data *= 3
            layer.bias.data += 3 * ("cv3" in name)
    padded = [
        ImageOps.pad(Image.open(photo).convert("RGB"), (320, 320), color=(114,) * 3) for photo in photos
    ]
    with torch.no_grad():
        network(torch.tensor(np.stack(padded)).permute(0, 3, 1, 2) / 255)
    network.eval()
    return model


def result_of(found):
    if found.probs is not None:
        best = zip(found.probs.top5, found.probs.top5conf.tolist(), strict=True)
        return {"labels": [{"label": found.names[i], "index": i, "score": score} for i, score in best]}
    boxes, objects = found.boxes if found.obb is None else found.obb, []
    for at, index in enumerate(boxes.cls.int().tolist()):
        each = {"label": found.names[index], "index": index, "score": boxes.conf[at].item()}
        each["box"] = boxes.xyxy[at].tolist()
        if found.obb is not None:
            each["polygon"] = boxes.xyxyxyxy[at].tolist()
        if found.keypoints is not None:
            each["keypoints"] = found.keypoints.data[at].tolist()
        if found.masks is not None:
            each["mask_edges"] = np.flatnonzero(
                np.diff(found.masks.data[at].flatten() > 0, prepend=False)
            ).tolist()
        objects.append(each)
    return {"objects": objects}


def export(folder, architecture, options, photos):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        built = with_random_weights(architecture, photos)
        made = Path(built.export(**{"format": "onnx"} | options)).absolute()
        model, results, asked = (
            type(built)(made, **{} if "detr" in architecture else {"task": built.task}),
            {},
            {},
        )
        for photo in photos:
            how = {"imgsz": options["imgsz"], "retina_masks": True, "verbose": False}
            scores = [
                each["score"] for each in result_of(model(photo, conf=1e-4, **how)[0]).get("objects", ())
            ]
            # In the widest gap, so that rounding moves no object across it.
            gaps = -np.diff(scores[OBJECTS : 2 * OBJECTS])
            least = float(scores[OBJECTS + gaps.argmax()] - gaps.max() / 2) if len(gaps) else 1e-4
            results[photo.name] = result_of(model(photo, conf=least, **how)[0])
            asked[photo.name] = {"threshold": least} if scores else {}
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copytree(made, folder, dirs_exist_ok=True) if made.is_dir() else shutil.copy(made, folder)
    route = "classify" if built.task == "classify" else "detect"
    (folder / "expected.json").write_text(json.dumps({"route": route, "results": results, "options": asked}))


if __name__ == "__main__":
    for name in sys.argv[3:] or EXPORTS:
        export(
            Path(sys.argv[1], name).absolute(), *EXPORTS[name], sorted(Path(sys.argv[2]).absolute().iterdir())
        )
