"""What transformers saves beside a text model: config.json and tokenizer_config.json."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from oarlock.tasks.base import Export
from oarlock.tasks.export_files import read_settings, reading

_NO_LENGTH = 1_000_000  # A tokenizer that was given no length saves 1e30.
# These number their positions from the padding id plus 1.
_OFFSET_POSITIONS = {
    *("camembert", "data2vec-text", "longformer", "luke", "mpnet", "roberta", "roberta-prelayernorm"),
    *("xlm-roberta", "xlm-roberta-xl", "xmod"),
}
_CAUSAL = (
    "bloom",
    "falcon",
    "gemma",
    "gpt",
    "llama",
    "mistral",
    "mixtral",
    "olmo",
    "opt",
    "phi",
    "qwen",
    "smollm",
)
_SIGLIP_TOKENS = 64

Head = Literal[
    "none", "sequence classification", "token classification", "masked words", "next word", "other", "unknown"
]
_HEADS: dict[str, Head] = {
    "ForSequenceClassification": "sequence classification",
    "ForTokenClassification": "token classification",
    "ForMaskedLM": "masked words",
    "ForCausalLM": "next word",
}


class _Config(BaseModel):
    architectures: list[str] | None = None
    model_type: str = ""
    id2label: dict[int, str | int] | None = None
    problem_type: str | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    pad_token_id: int | None = None
    hidden_size: int | None = Field(None, validation_alias=AliasChoices("hidden_size", "dim", "n_embd"))
    text_config: dict[str, Any] | None = None


class _TokenizerConfig(BaseModel):
    model_max_length: float | None = None
    truncation_side: Literal["left", "right"] = "right"
    pad_token: str | dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class TextModel:
    head: Head
    """What follows the encoder."""
    labels: list[str] | None
    problem: Literal["one label", "many labels", "regression"]
    positions: int | None
    """The most tokens that the graph can take."""
    max_tokens: int | None
    """Where the tokenizer cuts."""
    cuts_start: bool
    pad_id: int
    pad_token: str | None
    """It wins over `pad_id`, which some configurations leave at a default."""
    hidden_size: int | None
    first_position: int
    is_causal: bool
    """A token sees only those before it, so the mean of all is not its authors' embedding."""
    has_pooler: bool
    """Its embedding is `pooler_output`, as that of CLIP's and SigLIP's text is."""
    full_length: int | None
    """SigLIP reads the last position of a text that is padded to this, with no mask."""


def read_text_model(export: Export) -> TextModel:
    with reading("tokenizer_config.json"):
        tokenizer = _TokenizerConfig.model_validate(read_settings(export, "tokenizer_config.json") or {})
    with reading("config.json"):
        config = _Config.model_validate(read_settings(export, "config.json") or {})
        names = config.id2label
        labels = [str(names[index]) for index in range(len(names))] if names else None
    positions = max(config.max_position_embeddings or config.n_positions or 0, 0)
    kind, architecture = config.model_type, (config.architectures or [""])[0]
    first_position = (1 if config.pad_token_id is None else config.pad_token_id) + 1
    first_position *= kind in _OFFSET_POSITIONS
    positions = max(positions - first_position, 0)
    full_length = None
    if kind.startswith("siglip"):
        positions = full_length = positions or (config.text_config or {}).get(
            "max_position_embeddings", _SIGLIP_TOKENS
        )
    pad_token = tokenizer.pad_token
    length = tokenizer.model_max_length or 0
    return TextModel(
        head=_head(architecture),
        labels=labels,
        problem=_problem(config.problem_type),
        positions=positions or None,
        max_tokens=int(length) if 1 <= length < _NO_LENGTH else None,
        cuts_start=tokenizer.truncation_side == "left",
        pad_id=max(config.pad_token_id or 0, 0),
        pad_token=pad_token.get("content") if isinstance(pad_token, dict) else pad_token,
        hidden_size=config.hidden_size,
        first_position=first_position,
        is_causal=kind.startswith(_CAUSAL) or architecture.endswith(("ForCausalLM", "LMHeadModel")),
        has_pooler=kind.startswith(("clip", "siglip")),
        full_length=full_length,
    )


def _head(architecture: str) -> Head:
    if head := _HEADS.get("".join(architecture.rpartition("For")[1:])):
        return head
    if architecture.endswith("Model") and "Head" not in architecture:
        return "none"
    return "other" if architecture else "unknown"


def _problem(problem_type: str | None) -> Literal["one label", "many labels", "regression"]:
    if problem_type == "multi_label_classification":
        return "many labels"
    return "regression" if problem_type == "regression" else "one label"
