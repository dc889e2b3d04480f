"""Export real Hugging Face picture models to ONNX, and keep transformers' own answers beside each.

Needs, in an environment of its own: pip install torch transformers onnx pillow
Usage: python tests/references/transformers_pictures.py FOLDER PHOTOS [MODEL...]
Then:  python tests/references/compare_pictures.py FOLDER PHOTOS
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file


def classify(outputs, model, processor, photo):
    scores, indices = outputs.logits[0].softmax(-1).topk(5)
    pairs = zip(indices.tolist(), scores.tolist(), strict=True)
    return {"labels": [{"label": model.config.id2label[i], "index": i, "score": s} for i, s in pairs]}


def detect(outputs, model, processor, photo):
    (found,) = processor.post_process_object_detection(outputs, 0.5, [photo.size[::-1]])
    rows = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
    names = model.config.id2label
    return {"objects": [{"label": names[i], "index": i, "score": s, "box": box} for i, s, box in rows]}


def embed(outputs, model, processor, photo):
    return {"embedding": outputs.pooler_output[0].tolist()}


MODELS = {
    "microsoft/resnet-50": ("ResNetForImageClassification", "ConvNext", classify, ["logits"]),
    "google/vit-base-patch16-224": ("ViTForImageClassification", "ViT", classify, ["logits"]),
    "facebook/dinov2-small": ("Dinov2Model", "Bit", embed, ["last_hidden_state"]),
    "facebook/detr-resnet-50": ("DetrForObjectDetection", "Detr", detect, ["logits", "pred_boxes"]),
}


class Exportable(torch.nn.Module):
    def __init__(self, model, outputs):
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, *inputs):
        answer = self.model(*inputs)
        return tuple(answer[name] for name in self.outputs)


def without_timm(source, folder):
    """DETR with the same weights in transformers' own ResNet, since timm needs torchvision."""
    renames = {
        r"model\.conv1\.": "model.embedder.embedder.convolution.",
        r"model\.bn1\.": "model.embedder.embedder.normalization.",
        r"layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
        r"\.conv(\d)\.": lambda found: f".layer.{int(found[1]) - 1}.convolution.",
        r"\.bn(\d)\.": lambda found: f".layer.{int(found[1]) - 1}.normalization.",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = load_file(source / "model.safetensors")
    for old, new in renames.items():
        weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((source / "config.json").read_text()) | {"backbone": None, "use_timm_backbone": False}
    config["backbone_config"] = {"model_type": "resnet", "out_features": ["stage4"]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def export(repository, folder, photos):
    model_class, processor_class, answer, outputs = MODELS[repository]
    source = Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"]))
    with tempfile.TemporaryDirectory() as scratch:
        weights = without_timm(source, Path(scratch)) if answer is detect else source
        model = getattr(transformers, model_class).from_pretrained(weights).eval()
    processor = getattr(transformers, f"{processor_class}ImageProcessorPil").from_pretrained(source)
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "preprocessor_config.json"):
        (folder / name).write_bytes((source / name).read_bytes())

    results = {}
    for path in photos:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        inputs = processor(photo, return_tensors="pt")
        results[path.name] = answer(model(**inputs), model, processor, photo)
    (folder / "expected.json").write_text(json.dumps({"route": answer.__name__, "results": results}))

    inputs = {name: inputs[name] for name in ("pixel_values", "pixel_mask") if name in inputs}
    axes = {name: {0: "batch"} for name in [*inputs, *outputs]}
    if answer is detect:
        axes["pixel_values"] |= {2: "height", 3: "width"}
        axes["pixel_mask"] |= {1: "height", 2: "width"}
    torch.onnx.export(
        Exportable(model, outputs).eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=axes,
        dynamo=False,
    )


if __name__ == "__main__":
    with torch.no_grad():
        for repository in sys.argv[3:] or MODELS:
            export(
                repository, Path(sys.argv[1], repository.split("/")[1]), sorted(Path(sys.argv[2]).iterdir())
            )
