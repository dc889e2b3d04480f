"""What transformers saves beside a text model: config.json and tokenizer_config.json."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from oarlock.tasks.base import Export
from oarlock.tasks.export_files import read_settings, reading

_NO_LENGTH = 1_000_000  # A tokenizer that was given no length saves 1e30.
# These number their positions from 2, so the last two cannot be used.
_OFFSET_POSITIONS = {"camembert", "data2vec-text", "longformer", "mpnet", "roberta", "xlm-roberta"}


class _Config(BaseModel):
    architectures: list[str] | None = None
    model_type: str = ""
    id2label: dict[int, str | int] | None = None
    problem_type: str | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    pad_token_id: int | None = None


class _TokenizerConfig(BaseModel):
    model_max_length: float | None = None
    truncation_side: Literal["left", "right"] = "right"


@dataclass(frozen=True, slots=True)
class TextModel:
    head: Literal["none", "sequence classification", "other", "unknown"]
    """What follows the encoder."""
    labels: list[str] | None
    problem: Literal["one label", "many labels", "regression"]
    positions: int | None
    """The most tokens that the graph can take."""
    max_tokens: int | None
    """Where the tokenizer cuts."""
    cuts_start: bool
    pad_id: int


def read_text_model(export: Export) -> TextModel:
    with reading("tokenizer_config.json"):
        tokenizer = _TokenizerConfig.model_validate(read_settings(export, "tokenizer_config.json") or {})
    with reading("config.json"):
        config = _Config.model_validate(read_settings(export, "config.json") or {})
        names = config.id2label
        labels = [str(names[index]) for index in range(len(names))] if names else None
    positions = max(config.max_position_embeddings or config.n_positions or 0, 0)
    if positions and config.model_type in _OFFSET_POSITIONS:
        positions -= 2
    length = tokenizer.model_max_length or 0
    return TextModel(
        head=_head((config.architectures or [""])[0]),
        labels=labels,
        problem=_problem(config.problem_type),
        positions=positions or None,
        max_tokens=int(length) if 1 <= length < _NO_LENGTH else None,
        cuts_start=tokenizer.truncation_side == "left",
        pad_id=max(config.pad_token_id or 0, 0),
    )


def _head(architecture: str) -> Literal["none", "sequence classification", "other", "unknown"]:
    if architecture.endswith("ForSequenceClassification"):
        return "sequence classification"
    if architecture.endswith("Model") and "Head" not in architecture:
        return "none"
    return "other" if architecture else "unknown"


def _problem(problem_type: str | None) -> Literal["one label", "many labels", "regression"]:
    if problem_type == "multi_label_classification":
        return "many labels"
    return "regression" if problem_type == "regression" else "one label"
