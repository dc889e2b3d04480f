"""A checkpoint as its own library has opened it, and what the kinds of checkpoint share."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from oarlock.errors import LoadError

Inputs = dict[str, Any]
Cases = dict[str, Any]
"""By a file's name in golden/, its bytes or its JSON."""

SAFELY = {"trust_remote_code": False, "local_files_only": True}
LOADING = {"use_safetensors": True, "attn_implementation": "eager", "dtype": torch.float32}


@dataclass(frozen=True)
class Checkpoint:
    architecture: str
    model: Any
    run: Callable[[Inputs], Inputs]
    """From tensors to tensors, by their names in the graph."""
    samples: list[Inputs]
    """The first is traced. The others differ from it in each size that is to be free."""
    cases: Callable[[], Cases]
    """Items with the library's own results, which check Oarlock's whole way to them."""


def load_model(kind: Any, source: Path) -> tuple[Any, bool]:
    """The model, and whether it has its pooler. Other missing weights would be filled in at random."""
    model, found = kind.from_pretrained(source, output_loading_info=True, **SAFELY, **LOADING)
    has_a_head = "For" in (architecture := type(model).__name__)
    if lacking := sorted(name for name in found["missing_keys"] if has_a_head or "pooler." not in name):
        raise LoadError(f"it lacks weights that {architecture} needs, such as {lacking[0]}.")
    return model, not found["missing_keys"]


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None


def first_of(outputs: Any, names: tuple[str, ...]) -> Inputs:
    name = next((name for name in names if outputs.get(name) is not None), None)
    return {name: outputs[name]} if name else {k: v for k, v in outputs.items() if k.endswith("logits")}


def best_label(logits: Any, config: Any = None) -> dict[str, Any]:
    problem = getattr(config, "problem_type", None)
    has_many = problem == "multi_label_classification" or len(logits) == 1
    score, index = (
        logits if problem == "regression" else logits.sigmoid() if has_many else logits.softmax(0)
    ).max(0)
    label = {"label": config.id2label[index.item()]} if config else {}
    return {"labels": [{**label, "index": index.item(), "score": score.item()}]}
