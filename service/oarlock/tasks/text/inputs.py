"""Which of a model's inputs take which part of a tokenised text, and how long a text may be."""

from pathlib import Path

from oarlock.errors import LoadError, quote, suggest
from oarlock.spec.description import InputSpec
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.text.hf_text import TextModel
from oarlock.tasks.text.sbert import SentenceModel
from oarlock.tasks.text.task import CacheInput, Role, TextInputs, TokenInput
from oarlock.tasks.text.tokenizing import Tokenizer

_ROLES: dict[str, Role] = {
    "input_ids": "ids",
    "attention_mask": "mask",
    "input_mask": "mask",
    "token_type_ids": "types",
    "segment_ids": "types",
    "position_ids": "positions",
}
_USUAL_MAX_TOKENS = 512


def ids_input(export: Export) -> InputSpec | None:
    inputs = export.description.inputs
    if named := next((spec for spec in inputs if _role(export, spec) == "ids"), None):
        return named
    others = [spec for spec in inputs if _role(export, spec) is None and not _is_cache(spec)]
    return others[0] if len(others) == 1 and others[0].dtype in ("int32", "int64") else None


def _role(export: Export, spec: InputSpec) -> Role | None:
    """By its name in model.yaml, or else in the model's file."""
    return _ROLES.get(spec.name) or next(
        (r for name, r in _ROLES.items() if export.input(name) == spec), None
    )


def _is_cache(spec: InputSpec) -> bool:
    """A decoder's keys or values of earlier tokens, as `[texts, heads, tokens, width]`."""
    free = [size == -1 for size in spec.shape or ()]
    return spec.name.startswith(("past", "cache")) and free[1:] == [False, True, False]


def plan_inputs(
    export: Export, file: Path, ids: InputSpec, model: TextModel, sentence: SentenceModel
) -> TextInputs:
    given = export.manifest.text
    refusal = Unhonoured if given is None else LoadError
    inputs, caches = [], []
    for spec in export.description.inputs:
        if _is_cache(spec):
            heads, _, width = (spec.shape or ())[1:]
            caches.append(CacheInput(spec.name, spec.dtype, (heads, 0, width)))
            continue
        role = "ids" if spec is ids else _role(export, spec)
        if role is None or (spec.shape is not None and len(spec.shape) != 2):
            raise refusal(
                f"{file.name} cannot fill the model's input {quote(spec.name)}; it fills input_ids, "
                "attention_mask, token_type_ids and position_ids, each of shape [texts, tokens]."
            )
        inputs.append(TokenInput(spec.name, spec.dtype, role))

    fixed_length = ids.shape[1] if ids.shape and ids.shape[1] != -1 else model.full_length
    most = min(filter(None, (model.positions, fixed_length)), default=None)
    if given and given.max_tokens and most and given.max_tokens > most:
        raise LoadError(f"model.yaml: text.max_tokens: the model takes at most {most}.")
    wanted = (given and given.max_tokens) or sentence.max_tokens or model.max_tokens
    max_tokens = min(filter(None, (wanted, most)), default=_USUAL_MAX_TOKENS)

    tokenizer = Tokenizer(file, max_tokens, sentence.lower_case, model.cuts_start)
    try:
        special_tokens = tokenizer.special_tokens(is_pair=True)
    except Exception as error:  # The library raises nothing more exact.
        raise refusal(f"{file.name} is not a file that the tokenizers library can read ({error}).") from None
    if max_tokens <= special_tokens:
        raise refusal(f"A length of {max_tokens} tokens leaves no room beside {file.name}'s special tokens.")
    prompts = sentence.prompts | (given.prompts if given else {})
    default_prompt = (given and given.default_prompt) or sentence.default_prompt
    if default_prompt is not None and default_prompt not in prompts:
        raise LoadError(
            f"model.yaml: text.default_prompt: there is no prompt {quote(default_prompt)}; "
            f"{suggest(default_prompt, prompts)}"
        )
    pad_id = tokenizer.id_of(model.pad_token) if model.pad_token else None
    return TextInputs(
        tokenizer,
        tuple(inputs),
        tuple(caches),
        fixed_length,
        pad_id=model.pad_id if pad_id is None else pad_id,
        masks_padding=model.full_length is None,
        first_position=model.first_position,
        prompts=prompts,
        default_prompt=default_prompt,
    )
