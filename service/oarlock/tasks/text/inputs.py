"""Which of a model's inputs take which part of a tokenised text, and how long a text may be."""

from pathlib import Path

from oarlock.errors import LoadError, quote
from oarlock.spec.description import InputSpec
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.text.hf_text import TextModel
from oarlock.tasks.text.sbert import SentenceModel
from oarlock.tasks.text.task import Role, TextInputs, TokenInput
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
    others = [spec for spec in inputs if _role(export, spec) is None]
    return others[0] if len(others) == 1 and others[0].dtype in ("int32", "int64") else None


def _role(export: Export, spec: InputSpec) -> Role | None:
    """By its name in model.yaml, or else in the model's file."""
    return _ROLES.get(spec.name) or next(
        (r for name, r in _ROLES.items() if export.input(name) == spec), None
    )


def plan_inputs(
    export: Export, file: Path, ids: InputSpec, model: TextModel, sentence: SentenceModel
) -> TextInputs:
    given = export.manifest.text
    refusal = Unhonoured if given is None else LoadError
    inputs = []
    for spec in export.description.inputs:
        role = "ids" if spec is ids else _role(export, spec)
        if role is None or (spec.shape is not None and len(spec.shape) != 2):
            raise refusal(
                f"{file.name} cannot fill the model's input {quote(spec.name)}; it fills input_ids, "
                "attention_mask, token_type_ids and position_ids, each of shape [texts, tokens]."
            )
        inputs.append(TokenInput(spec.name, spec.dtype, role))

    fixed_length = ids.shape[1] if ids.shape and ids.shape[1] != -1 else None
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
    return TextInputs(
        tokenizer, tuple(inputs), fixed_length, model.pad_id, sentence.prompts, sentence.default_prompt
    )
