"""A checkpoint in its own library: the model, inputs to trace and check it with, and its answers."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from oarlock.errors import LoadError, quote
from oarlock.repository.companions import is_exporter_file
from oarlock.tasks.text.sbert import MODULES_RUN_HERE
from oarlock.tasks.text.task import EXAMPLES

Inputs = dict[str, Any]
Cases = dict[str, Any]
"""By a file's name in golden/, its bytes or its JSON."""

_SAFELY = {"trust_remote_code": False, "local_files_only": True}
_LOADING = {"use_safetensors": True, "attn_implementation": "eager", "dtype": torch.float32}
_TEXTS = [*EXAMPLES, "Maria Lopez of Nordic Oars rowed from Oslo to Bergen.", " ".join(EXAMPLES * 12)]
_SIZES = ((320, 240), (200, 290), (417, 131))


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


def open_checkpoint(source: Path, target: Path) -> Checkpoint:
    """It also writes into `target` the settings that go with the graph."""
    for path in source.rglob("*.json"):
        if is_exporter_file(name := path.relative_to(source)):
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, target / name)
    config = _read(source / "config.json") or {}
    if "pretrained_cfg" in config or "architecture" in config:
        return _timm(source, target, config)

    import transformers

    if "auto_map" in config and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise LoadError("its config.json asks for code of its own (auto_map), and Oarlock runs none.")
    modules = _read(source / "modules.json") or []
    if len(modules) > 1:
        return _sentence_transformer(source, target, modules)
    architecture = (config.get("architectures") or ["AutoModel"])[0]
    kind = getattr(transformers, architecture, None)
    if "auto_map" in config or not hasattr(kind, "from_pretrained"):
        raise LoadError(f"transformers has no code for {quote(architecture)}, and Oarlock runs no other.")
    model, has_pooler = _load(kind, source)
    model.config.to_json_file(target / "config.json", use_diff=False)
    if model.main_input_name == "pixel_values":
        return _picture_model(source, target, model.eval(), has_pooler)
    if model.main_input_name != "input_ids":
        raise LoadError(
            f"{architecture} takes {model.main_input_name}, and only text and pictures are exported."
        )
    return _text_model(target, model.eval(), transformers.AutoTokenizer.from_pretrained(source, **_SAFELY))


def _load(kind: Any, source: Path) -> tuple[Any, bool]:
    """The model, and whether it has its pooler. Other missing weights would be filled in at random."""
    model, found = kind.from_pretrained(source, output_loading_info=True, **_SAFELY, **_LOADING)
    has_a_head = "For" in (architecture := type(model).__name__)
    if lacking := sorted(name for name in found["missing_keys"] if has_a_head or "pooler." not in name):
        raise LoadError(f"it lacks weights that {architecture} needs, such as {lacking[0]}.")
    return model, not found["missing_keys"]


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None


def _text_samples(target: Path, tokenizer: Any, longest: int) -> list[Inputs]:
    """Padded, so that the trace sees a mask that hides something."""
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise LoadError("it has no tokenizer's files.")
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    tokenizer.save_pretrained(target)
    batches = (_TEXTS[:2], [_TEXTS[1]], _TEXTS[1:4], _TEXTS[-1:])
    cut = {"truncation": True, "max_length": min(longest, 512)}
    return [dict(tokenizer(texts, padding=True, return_tensors="pt", **cut)) for texts in batches]


def _text_model(target: Path, model: Any, tokenizer: Any) -> Checkpoint:
    import transformers

    config, architecture = model.config, type(model).__name__
    config.use_cache = False
    longest = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
    pooled = ("pooler_output",) if config.model_type.startswith(("clip", "siglip")) else ()

    def run(inputs: Inputs) -> Inputs:
        return _first_of(model(**inputs), ("logits", "text_embeds", *pooled, "last_hidden_state"))

    def cases() -> Cases:
        texts = _TEXTS if longest == tokenizer.model_max_length else _TEXTS[:-1]
        if architecture.endswith("ForTokenClassification"):
            if not all(tag == "O" or tag[:2] in ("B-", "I-") for tag in config.id2label.values()):
                return {}  # transformers reads no other scheme.
            tag = transformers.pipeline(
                "ner", model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu"
            )
            texts = [text for text in texts if len(tokenizer(text).input_ids) <= longest]
            return {"texts.json": {"input": texts, "results": [_entities(text, tag(text)) for text in texts]}}
        if not architecture.endswith("ForSequenceClassification"):
            return {}
        saved = _read(target / "config_sentence_transformers.json") or {}
        prompt = (saved.get("prompts") or {}).get(saved.get("default_prompt_name")) or ""
        pair = _TEXTS[0] if config.num_labels == 1 else None
        logits = [
            model(**tokenizer(prompt + text, pair, truncation=True, return_tensors="pt")).logits[0]
            for text in texts
        ]
        if pair:
            results = [{"relevance": each.sigmoid().item()} for each in logits]
            return {"pairs.json": {"input": {"text": texts, "text_pair": pair}, "results": results}}
        if config.problem_type == "regression":
            return {}
        return {
            "texts.json": {"input": texts, "top_k": 1, "results": [_best(each, config) for each in logits]}
        }

    return Checkpoint(architecture, model, run, _text_samples(target, tokenizer, longest), cases)


def _sentence_transformer(source: Path, target: Path, modules: list[dict[str, str]]) -> Checkpoint:
    import sentence_transformers

    kinds = [module["type"].rpartition(".")[2] for module in modules]
    for module, kind in zip(modules, kinds, strict=True):
        # The library imports whatever these files name.
        function = (_read(source / module.get("path", "") / "config.json") or {}).get(
            "activation_function", ""
        )
        is_plain = kind != "Dense" or not function or function.startswith("torch.nn.")
        is_known = kind in (*MODULES_RUN_HERE, "Dense", "LayerNorm")
        if not (module["type"].startswith("sentence_transformers.") and is_known and is_plain):
            raise LoadError(f"its modules.json lists {quote(module['type'])}, which Oarlock cannot run.")
    is_sparse, is_whole = "SpladePooling" in kinds, not set(kinds) <= set(MODULES_RUN_HERE)
    library = sentence_transformers.SparseEncoder if is_sparse else sentence_transformers.SentenceTransformer
    model = library(str(source), device="cpu", model_kwargs=_LOADING, **_SAFELY).eval()
    encoder = model[0].auto_model
    _load(type(encoder), source / modules[0].get("path", ""))
    if (
        is_whole
        and any(model.prompts.values())
        and not all(getattr(each, "include_prompt", True) for each in model)
    ):
        raise LoadError("its pooling leaves out the prompt, which a graph with a Dense module cannot do.")
    encoder.config.use_cache = False
    encoder.config.to_json_file(target / "config.json", use_diff=False)

    def run(inputs: Inputs) -> Inputs:
        if is_whole:
            return {"sentence_embedding": model(dict(inputs))["sentence_embedding"]}
        return _first_of(encoder(**inputs), ("logits",) if is_sparse else ("last_hidden_state",))

    def embedded(text: str) -> dict[str, Any]:
        if not is_sparse:
            return {"embedding": model.encode(text).tolist()}
        weights = model.encode(text).to_dense().numpy()
        indices = np.flatnonzero(weights)
        return {
            "sparse_embedding": {
                "indices": indices.tolist(),
                "values": weights[indices].tolist(),
                "size": len(weights),
            }
        }

    def cases() -> Cases:
        return {"texts.json": {"input": _TEXTS, "results": list(map(embedded, _TEXTS))}}

    samples = _text_samples(target, model.tokenizer, model.max_seq_length)
    return Checkpoint(type(encoder).__name__, model, run, samples, cases)


def _picture_model(source: Path, target: Path, model: Any, has_pooler: bool) -> Checkpoint:
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **_SAFELY)
    architecture, pooled = type(model).__name__, ("pooler_output",) * has_pooler

    def prepare(picture: Image.Image) -> Any:
        return processor(picture, return_tensors="pt")["pixel_values"]

    def run(inputs: Inputs) -> Inputs:
        outputs = model(**inputs)
        boxes = {"pred_boxes": outputs["pred_boxes"]} if "pred_boxes" in outputs else {}
        return _first_of(outputs, ("logits", "image_embeds", *pooled, "last_hidden_state")) | boxes

    def cases() -> Cases:
        picture = _picture(*_SIZES[1])
        outputs = model(pixel_values=prepare(picture))
        if architecture.endswith("ForImageClassification"):
            return _picture_case(picture, _best(outputs.logits[0], model.config), top_k=1)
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


def _timm(source: Path, target: Path, config: dict[str, Any]) -> Checkpoint:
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
            picture, _best(row) if model.num_classes else {"embedding": row.tolist()}, top_k=1
        )

    samples = _picture_samples("pixel_values", lambda picture: transform(picture)[None])
    return Checkpoint(
        config["architecture"], model, lambda inputs: {output: model(*inputs.values())}, samples, cases
    )


def _first_of(outputs: Any, names: tuple[str, ...]) -> Inputs:
    name = next((name for name in names if outputs.get(name) is not None), None)
    return {name: outputs[name]} if name else {k: v for k, v in outputs.items() if k.endswith("logits")}


def _best(logits: Any, config: Any = None) -> dict[str, Any]:
    problem = getattr(config, "problem_type", None)
    has_many = problem == "multi_label_classification" or len(logits) == 1
    score, index = (
        logits if problem == "regression" else logits.sigmoid() if has_many else logits.softmax(0)
    ).max(0)
    label = {"label": config.id2label[index.item()]} if config else {}
    return {"labels": [{**label, "index": index.item(), "score": score.item()}]}


def _entities(text: str, found: list[dict[str, Any]]) -> dict[str, Any]:
    listed = [(each, text[each["start"] : each["end"]].strip()) for each in found]
    return {
        "entities": [
            {"label": e["entity_group"], "text": words, "score": float(e["score"])}
            for e, words in listed
            if words
        ]
    }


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
