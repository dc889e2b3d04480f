"""Checkpoints for text: inputs to trace and check them with, and their library's answers."""

from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import LoadError, quote
from oarlock.repository.checkpoints.checkpoint import (
    LOADING,
    SAFELY,
    Cases,
    Checkpoint,
    Inputs,
    best_label,
    first_of,
    load_model,
    read_json,
)
from oarlock.tasks.text.sbert import MODULES_RUN_HERE
from oarlock.tasks.text.task import EXAMPLES

_TEXTS = [*EXAMPLES, "Maria Lopez of Nordic Oars rowed from Oslo to Bergen.", " ".join(EXAMPLES * 12)]


def _text_samples(target: Path, tokenizer: Any, longest: int) -> list[Inputs]:
    """Padded, so that the trace sees a mask that hides something."""
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise LoadError("it has no tokenizer's files.")
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    tokenizer.save_pretrained(target)
    batches = (_TEXTS[:2], [_TEXTS[1]], _TEXTS[1:4], _TEXTS[-1:])
    cut = {"truncation": True, "max_length": min(longest, 512)}
    return [dict(tokenizer(texts, padding=True, return_tensors="pt", **cut)) for texts in batches]


def open_text_model(target: Path, model: Any, tokenizer: Any) -> Checkpoint:
    import transformers

    config, architecture = model.config, type(model).__name__
    config.use_cache = False
    longest = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
    pooled = ("pooler_output",) if config.model_type.startswith(("clip", "siglip")) else ()

    def run(inputs: Inputs) -> Inputs:
        return first_of(model(**inputs), ("logits", "text_embeds", *pooled, "last_hidden_state"))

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
        saved = read_json(target / "config_sentence_transformers.json") or {}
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
            "texts.json": {
                "input": texts,
                "top_k": 1,
                "results": [best_label(each, config) for each in logits],
            }
        }

    return Checkpoint(architecture, model, run, _text_samples(target, tokenizer, longest), cases)


def open_sentence_transformer(source: Path, target: Path, modules: list[dict[str, str]]) -> Checkpoint:
    import sentence_transformers

    kinds = [module["type"].rpartition(".")[2] for module in modules]
    for module, kind in zip(modules, kinds, strict=True):
        # The library imports whatever these files name.
        function = (read_json(source / module.get("path", "") / "config.json") or {}).get(
            "activation_function", ""
        )
        is_plain = kind != "Dense" or not function or function.startswith("torch.nn.")
        is_known = kind in (*MODULES_RUN_HERE, "Dense", "LayerNorm")
        if not (module["type"].startswith("sentence_transformers.") and is_known and is_plain):
            raise LoadError(f"its modules.json lists {quote(module['type'])}, which Oarlock cannot run.")
    is_sparse, is_whole = "SpladePooling" in kinds, not set(kinds) <= set(MODULES_RUN_HERE)
    library = sentence_transformers.SparseEncoder if is_sparse else sentence_transformers.SentenceTransformer
    model = library(str(source), device="cpu", model_kwargs=LOADING, **SAFELY).eval()
    encoder = model[0].auto_model
    load_model(type(encoder), source / modules[0].get("path", ""))  # Only to refuse missing weights.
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
        return first_of(encoder(**inputs), ("logits",) if is_sparse else ("last_hidden_state",))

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


def _entities(text: str, found: list[dict[str, Any]]) -> dict[str, Any]:
    listed = [(each, text[each["start"] : each["end"]].strip()) for each in found]
    return {
        "entities": [
            {"label": e["entity_group"], "text": words, "score": float(e["score"])}
            for e, words in listed
            if words
        ]
    }
