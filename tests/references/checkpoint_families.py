"""Export a tiny checkpoint with random weights of each family that the manual lists, and verify it.

An export's golden cases are its own library's answers, so verifying them holds Oarlock's whole way, from a
picture or a text to its result, against that library.

Needs Oarlock with its extra `export`.
Usage: python tests/references/checkpoint_families.py FOLDER [NAME...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
import transformers
from safetensors.torch import save_file

from oarlock.repository.checkpoints.child import export

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
LAYERS |= {"initializer_range": 0.2}
STAGES = {"hidden_sizes": [32] * 4, "depths": [1] * 4}
RESNET = STAGES | {"embedding_size": 32}
DECODER = LAYERS | {"num_key_value_heads": 1, "head_dim": 16}
# By model: its processor or its tokenizer, and its settings.
PICTURES = {
    "ViTForImageClassification": ("ViT", LAYERS),
    "DeiTForImageClassification": ("DeiT", LAYERS),
    "BeitForImageClassification": ("Beit", LAYERS),
    "SiglipVisionModel": ("Siglip", LAYERS),
    "CLIPVisionModelWithProjection": ("CLIP", LAYERS),
    "Dinov2Model": ("Bit", LAYERS),
    "ConvNextForImageClassification": ("ConvNext", STAGES | {"initializer_range": 0.2}),
    "ResNetForImageClassification": ("ConvNext", RESNET),
    "BitForImageClassification": ("Bit", RESNET | {"num_groups": 2}),
    "MobileNetV1ForImageClassification": (
        "MobileNetV1",
        {"depth_multiplier": 0.25, "initializer_range": 0.2},
    ),
    "MobileNetV2ForImageClassification": (
        "MobileNetV2",
        {"depth_multiplier": 0.25, "initializer_range": 0.2},
    ),
    "SegformerForSemanticSegmentation": ("Segformer", STAGES | {"num_attention_heads": [1] * 4}),
}
TEXTS = {
    "BertForTokenClassification": (
        "google-bert/bert-base-cased",
        LAYERS | {"id2label": {0: "O", 1: "B-X", 2: "I-X"}},
    ),
    "RobertaForSequenceClassification": (
        "FacebookAI/roberta-base",
        LAYERS | {"max_position_embeddings": 514},
    ),
    "XLMRobertaForSequenceClassification": (
        "FacebookAI/xlm-roberta-base",
        LAYERS | {"num_labels": 1, "max_position_embeddings": 514},
    ),
    "ModernBertForSequenceClassification": (
        "google-bert/bert-base-cased",
        LAYERS | {"pad_token_id": 0, "num_hidden_layers": 2},
    ),
    "Qwen3Model": ("google-bert/bert-base-cased", DECODER),
    "SiglipTextModel": ("google-bert/bert-base-cased", LAYERS),
}
TIMM = {
    "center": {"crop_pct": 0.9, "interpolation": "bicubic"},
    "oblong": {"input_size": [3, 64, 96], "interpolation": "bilinear"},
    "squash": {"crop_mode": "squash", "crop_pct": 0.95},
    "border": {"crop_mode": "border", "crop_pct": 0.875},
    "enlarged": {"crop_pct": 1.15},
}


def write_checkpoint(name, folder):
    torch.manual_seed(0)
    if name in TIMM:
        model = timm.create_model("test_convnext", num_classes=7, ls_init_value=1)
        save_file(
            {key: value.contiguous() for key, value in model.state_dict().items()},
            folder / "model.safetensors",
        )
        config = {
            "architecture": "test_convnext",
            "num_classes": 7,
            "pretrained_cfg": model.pretrained_cfg | TIMM[name],
        }
        return (folder / "config.json").write_text(json.dumps(config))
    kind, (preparer, settings) = getattr(transformers, name), (PICTURES | TEXTS)[name]
    if name in TEXTS:
        preparer = transformers.AutoTokenizer.from_pretrained(preparer)
        settings = settings | {"vocab_size": len(preparer)}
    else:
        preparer = getattr(transformers, f"{preparer}ImageProcessorPil")()
    preparer.save_pretrained(folder)
    return kind(kind.config_class(**settings)).save_pretrained(folder)


if __name__ == "__main__":
    for name in sys.argv[2:] or [*TIMM, *PICTURES, *TEXTS]:
        with tempfile.TemporaryDirectory() as scratch:
            write_checkpoint(name, Path(scratch))
            (target := Path(sys.argv[1], name)).mkdir(parents=True)
            export(scratch, target)
    sys.exit(subprocess.run([sys.executable, "-m", "oarlock", "verify", sys.argv[1]]).returncode)
