"""Which library a checkpoint is for."""

import shutil
from pathlib import Path

from oarlock.errors import LoadError, quote
from oarlock.repository.checkpoints.checkpoint import (
    SAFELY,
    Checkpoint,
    load_model,
    read_json,
)
from oarlock.repository.checkpoints.pictures import open_picture_model, open_timm
from oarlock.repository.checkpoints.text import open_sentence_transformer, open_text_model
from oarlock.repository.companions import is_exporter_file


def open_checkpoint(source: Path, target: Path) -> Checkpoint:
    """It also writes into `target` the settings that go with the graph."""
    for path in source.rglob("*.json"):
        if is_exporter_file(name := path.relative_to(source)):
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, target / name)
    config = read_json(source / "config.json") or {}
    if "pretrained_cfg" in config or "architecture" in config:
        return open_timm(source, target, config)

    import transformers

    if "auto_map" in config and config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise LoadError("its config.json asks for code of its own (auto_map), and Oarlock runs none.")
    modules = read_json(source / "modules.json") or []
    if len(modules) > 1:
        return open_sentence_transformer(source, target, modules)
    architecture = (config.get("architectures") or ["AutoModel"])[0]
    kind = getattr(transformers, architecture, None)
    if "auto_map" in config or not hasattr(kind, "from_pretrained"):
        raise LoadError(f"transformers has no code for {quote(architecture)}, and Oarlock runs no other.")
    model, has_pooler = load_model(kind, source)
    model.config.to_json_file(target / "config.json", use_diff=False)
    if model.main_input_name == "pixel_values":
        return open_picture_model(source, target, model.eval(), has_pooler)
    if model.main_input_name != "input_ids":
        raise LoadError(
            f"{architecture} takes {model.main_input_name}, and only text and pictures are exported."
        )
    return open_text_model(target, model.eval(), transformers.AutoTokenizer.from_pretrained(source, **SAFELY))
