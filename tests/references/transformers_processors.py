"""Rewrite tests/tasks/pictures/transformers.json: what transformers' image processors make of the test cases.

Needs, in an environment of its own: pip install torch transformers pillow
"""

import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS))
from support.picture_exports import HUGGING_FACE, PICTURES, QUERY_BOXES, QUERY_LOGITS, fingerprint  # noqa: E402


def answer(name, processor, data):
    photo = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    pixels, sizes = processor(photo, return_tensors="pt")["pixel_values"], [photo.size[::-1]]
    found = {"pixels": fingerprint(pixels)}
    if name in ("detr", "rt-detr"):
        outputs = SimpleNamespace(logits=torch.tensor(QUERY_LOGITS), pred_boxes=torch.tensor(QUERY_BOXES))
        (objects,) = processor.post_process_object_detection(outputs, 0.5, sizes)
        rows = zip(
            *(objects[key].double().round(decimals=4).tolist() for key in ("labels", "scores", "boxes")),
            strict=True,
        )
        found["objects"] = [{"index": int(index), "score": score, "box": box} for index, score, box in rows]
    if name == "segformer":
        outputs = SimpleNamespace(logits=torch.nn.functional.avg_pool2d(pixels, 4))
        (mask,) = processor.post_process_semantic_segmentation(outputs, sizes)
        found["counts"] = np.bincount(mask.ravel()).tolist()
    return found


if __name__ == "__main__":
    lines = []
    for name, (kind, settings) in HUGGING_FACE.items():
        processor = getattr(transformers, f"{kind}ImageProcessorPil").from_dict(dict(settings))
        answers = {key: answer(name, processor, data) for key, data in PICTURES.items()}
        lines.append(f"{json.dumps(name)}: {json.dumps(answers)}")
    (TESTS / "tasks/pictures/transformers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
