"""Checkpoints for pictures: inputs to trace and check them with, and their library's answers."""

import json
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from oarlock.repository.checkpoints.checkpoint import (
    SAFELY,
    Cases,
    Checkpoint,
    Inputs,
    best_label,
    first_of,
)

_SIZES = ((320, 240), (200, 290), (417, 131))


def open_picture_model(source: Path, target: Path, model: Any, has_pooler: bool) -> Checkpoint:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **SAFELY)
    architecture, pooled = type(model).__name__, ("pooler_output",) * has_pooler

    def prepare(picture: Image.Image) -> Any:
        return processor(picture, return_tensors="pt")["pixel_values"]

    def run(inputs: Inputs) -> Inputs:
        outputs = model(**inputs)
        boxes = {"pred_boxes": outputs["pred_boxes"]} if "pred_boxes" in outputs else {}
        return first_of(outputs, ("logits", "image_embeds", *pooled, "last_hidden_state")) | boxes

    def cases() -> Cases:
        picture = _picture(*_SIZES[1])
        outputs = model(pixel_values=prepare(picture))
        if architecture.endswith("ForImageClassification"):
            return _picture_case(picture, best_label(outputs.logits[0], model.config), top_k=1)
        if architecture.endswith("ForObjectDetection"):
            [found] = processor.post_process_object_detection(outputs, 0, [picture.size[::-1]])
            scores, order = found["scores"].sort(descending=True)
            index, box = found["labels"][order[0]].item(), found["boxes"][order[0]].tolist()
            best = {"objects": [{"index": index, "score": scores[0].item(), "box": box}]}
            is_clear = scores[0] - scores[1] > 1e-3
            return _picture_case(picture, best, threshold=scores[:2].mean().item()) if is_clear else {}
        vector = next(iter(run({"pixel_values": prepare(picture)}).items()))
        is_pooled = vector[0] in ("image_embeds", "pooler_output")
        return _picture_case(picture, {"embedding": vector[1].flatten().tolist()}) if is_pooled else {}

    return Checkpoint(architecture, model, run, _picture_samples("pixel_values", prepare), cases)


def open_timm(source: Path, target: Path, config: dict[str, Any]) -> Checkpoint:
    import timm

    model = timm.create_model(f"local-dir:{source}", pretrained=True, exportable=True).eval()
    settings = timm.data.resolve_data_config(model=model)
    transform = timm.data.create_transform(**settings)
    config = {key: value for key, value in config.items() if key not in settings}
    config["pretrained_cfg"] = config.get("pretrained_cfg", {}) | settings
    config["num_classes"] = model.num_classes
    if not model.pretrained_cfg.get("label_names") and (subset := timm.data.infer_imagenet_subset(model)):
        config["label_names"] = timm.data.ImageNetInfo(subset).label_descriptions()
    (target / "config.json").write_text(json.dumps(config, indent=1))
    output = "logits" if model.num_classes else "embedding"

    def cases() -> Cases:
        picture = _picture(*_SIZES[1])
        [row] = model(transform(picture)[None])
        return _picture_case(
            picture, best_label(row) if model.num_classes else {"embedding": row.tolist()}, top_k=1
        )

    samples = _picture_samples("pixel_values", lambda picture: transform(picture)[None])
    return Checkpoint(
        config["architecture"], model, lambda inputs: {output: model(*inputs.values())}, samples, cases
    )


def _picture(width: int, height: int) -> Image.Image:
    """Blots of colour, enlarged from noise."""
    noise = np.random.default_rng(width).integers(0, 256, (height // 24, width // 24, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)


def _picture_samples(name: str, prepare: Callable[[Image.Image], Any]) -> list[Inputs]:
    tensors = [prepare(_picture(*size)) for size in _SIZES]
    if tensors[0].shape != tensors[1].shape:  # The size is free, and small ones keep the golden cases quick.
        tensors = [each[..., : 32 * (5 + at), : 32 * (9 - at)] for at, each in enumerate(tensors)]
    batches = [
        torch.cat([each, each.flip(2), each.flip(3)][:rows])
        for each, rows in zip(tensors, (2, 1, 3), strict=True)
    ]
    return [{name: batch} for batch in batches]


def _picture_case(picture: Image.Image, result: dict[str, Any], **options: Any) -> Cases:
    picture.save(file := BytesIO(), "PNG")
    return {"picture.png": file.getvalue(), "picture.json": {**options, "results": [result]}}
