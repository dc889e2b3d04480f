"""What sentence-transformers saves beside a model, for embeddings and for its CrossEncoder."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel, PositiveInt, TypeAdapter

from oarlock.errors import quote
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.export_files import read_file, read_settings, reading

Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "last"]

_MODULES, _TRANSFORMER, _MODEL = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
MODULES_RUN_HERE = ("Transformer", "MLMTransformer", "Pooling", "SpladePooling", "Normalize")
_SPARSE_MODULES = ("Router", "Asym", "SparseStaticEmbedding", "IDF", "SparseAutoEncoder", "CSRSparsity")
# Older files have a flag for each mode. Several modes are concatenated in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class _Module(BaseModel):
    type: str
    path: str = ""


class _Transformer(BaseModel):
    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False
    modality_config: dict[str, Any] = {}
    processing_kwargs: dict[str, Any] | None = None


class _Model(BaseModel):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: PositiveInt | None = None
    activation_fn: str | None = None


@dataclass(frozen=True, slots=True)
class SentenceModel:
    listed: bool
    """Whether there is a modules.json."""
    pooling_file: str | None
    splade_file: str | None
    normalize: bool
    other_modules: list[str]
    """Those whose work only the graph could do, such as Dense."""
    max_tokens: int | None
    lower_case: bool
    prompts: dict[str, str]
    default_prompt: str | None
    dimensions: int | None

    def refuse_other_modules(self) -> None:
        if self.other_modules:
            raise Unhonoured(
                f"{_MODULES} lists a {quote(self.other_modules[0])} module outside the graph, which Oarlock "
                "cannot run; `oarlock export` puts it into the graph."
            )


def read_sentence_model(export: Export) -> SentenceModel:
    path = export.file(_MODULES)
    with reading(_MODULES):
        listed = TypeAdapter(list[_Module]).validate_python(read_file(path, _MODULES)) if path else []
    modules = [(module.type.rpartition(".")[2], module.path) for module in listed]
    if lacking := next((kind for kind, _ in modules if kind in _SPARSE_MODULES), None):
        raise Unhonoured(f"{_MODULES} lists a {quote(lacking)} module, which Oarlock does not have.")
    with reading(_TRANSFORMER):
        transformer = _Transformer.model_validate(read_settings(export, _TRANSFORMER) or {})
    if "message" in transformer.modality_config:
        raise Unhonoured(f"{_TRANSFORMER} puts texts through a chat template, which Oarlock cannot do.")
    if transformer.processing_kwargs:
        raise Unhonoured(f"{_TRANSFORMER} sets processing_kwargs, which Oarlock cannot apply.")
    model = _read_model(export)
    if model.default_prompt_name is not None and model.default_prompt_name not in model.prompts:
        raise Unhonoured(f"{_MODEL} has no prompt {quote(model.default_prompt_name)}, which is its default.")
    pooling_file = next((f"{folder}/config.json" for kind, folder in modules if kind == "Pooling"), None)
    if not modules and export.file("1_Pooling/config.json"):
        pooling_file = "1_Pooling/config.json"
    return SentenceModel(
        listed=bool(modules),
        pooling_file=pooling_file,
        splade_file=next(
            (f"{folder}/config.json" for kind, folder in modules if kind == "SpladePooling"), None
        ),
        normalize=any(kind == "Normalize" for kind, _ in modules),
        other_modules=[kind for kind, _ in modules if kind not in MODULES_RUN_HERE],
        max_tokens=transformer.max_seq_length,
        lower_case=transformer.do_lower_case,
        prompts={name: prefix or "" for name, prefix in model.prompts.items()},
        default_prompt=model.default_prompt_name,
        dimensions=model.truncate_dim,
    )


def read_pooling(export: Export, name: str) -> tuple[tuple[Pooling, ...], bool] | None:
    """The modes, and whether a prompt's tokens are pooled. None where the file is missing."""
    settings = read_settings(export, name)
    if settings is None:
        return None
    given = settings.get("pooling_mode") or [m for flag, m in _POOLING_FLAGS.items() if settings.get(flag)]
    modes: list[Any] = [
        "last" if m == "lasttoken" else m for m in (given if isinstance(given, list) else [given])
    ]
    for mode in modes:
        if mode not in get_args(Pooling):
            raise Unhonoured(f"{name} asks for the pooling mode {quote(mode)}, which Oarlock does not know.")
    return tuple(modes) or ("mean",), bool(settings.get("include_prompt", True))


def read_activation(export: Export) -> Literal["sigmoid", "none"]:
    """What CrossEncoder does to a model's one logit. Each generation saves it in another place."""
    config = read_settings(export, "config.json") or {}
    with reading("config.json"):
        places = [
            (_MODEL, _read_model(export).activation_fn),
            ("config.json", (config.get("sentence_transformers") or {}).get("activation_fn")),
            ("config.json", config.get("sbert_ce_default_activation_function")),
        ]
        file, function = next((place for place in places if place[1]), ("", "Sigmoid"))
        name = str(function).rpartition(".")[2]
    if name not in ("Sigmoid", "Identity"):
        raise Unhonoured(f"{file} asks for the activation {quote(name)}; Oarlock has Sigmoid and Identity.")
    return "sigmoid" if name == "Sigmoid" else "none"


def _read_model(export: Export) -> _Model:
    with reading(_MODEL):
        return _Model.model_validate(read_settings(export, _MODEL) or {})
