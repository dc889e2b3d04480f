"""The texts and settings on which Oarlock is compared with sentence-transformers."""

import json
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
EXPECTED = Path(__file__).resolve().parents[1] / "references" / "sentence_transformers_text.json"

LONG = " ".join(f"Boat {number} passed the lighthouse at dawn." for number in range(75))
TEXTS = [
    "A rower pulls against the tide.",
    "",
    " \t\n",
    "Ça va? 🚣🏽‍♀️🌊 naïve café",
    "小船在河上慢慢地划。ボートを漕ぐ。배를 젓다",
    "A [SEP] in the text, and a NUL \0 too",
    LONG,
    LONG * 40,
    " " * 20_000 + "late words",
]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is well known for its museums.",
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "",
    "柏林是德国的首都 🇩🇪",
    LONG,
]
PAIRS = [*((QUERY, document) for document in DOCUMENTS), (LONG, LONG[:2000]), (LONG[:2000], LONG), ("", "")]

_POOLING, _TRANSFORMER = "1_Pooling/config.json", "sentence_bert_config.json"
_MODEL = "config_sentence_transformers.json"
_EVERY_MODE = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
# Changes to the embedder's files: the keys to set, or None to remove the file.
VARIANTS = {
    "as published": {},
    "no modules": dict.fromkeys(["modules.json", _POOLING, _TRANSFORMER, _MODEL]),
    "two flags": {_POOLING: {"pooling_mode_cls_token": True}, _TRANSFORMER: {"max_seq_length": 20}},
    "every mode after a prompt": {
        _POOLING: {"pooling_mode": _EVERY_MODE, "include_prompt": False},
        _TRANSFORMER: {"max_seq_length": 32},
        _MODEL: {"prompts": {"query": "Find boats: "}, "default_prompt_name": "query"},
    },
    "cut on the left": {
        "tokenizer_config.json": {"truncation_side": "left"},
        _TRANSFORMER: {"max_seq_length": 16},
        _MODEL: {"truncate_dim": 192},
    },
}


def copy_files(repository, folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download(repository, name), folder / name)
    return folder


def embedder_files(folder, variant):
    """Everything but the weights."""
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "modules.json"]
    copy_files(EMBEDDER, folder, [*names, _POOLING, _TRANSFORMER, _MODEL])
    for name, keys in VARIANTS[variant].items():
        if keys is None:
            (folder / name).unlink()
        else:
            (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | keys))
    return folder
