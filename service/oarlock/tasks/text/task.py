"""Text to a model's token inputs. The tasks that also read the outputs build on this one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.tensors import Tensors
from oarlock.tasks.base import Task
from oarlock.tasks.items import Options, Text
from oarlock.tasks.text.tokenizing import Tokenizer

Role = Literal["ids", "mask", "types", "positions"]

EXAMPLES = (
    "The ferry leaves the harbour at noon.",
    "Thanks!",
    "Rowers face the stern, so they steer by what they have already passed, and rarely look round.",
    "Is 12 km too far for a beginner in a small wooden boat?",
)


class TokenInput(NamedTuple):
    name: str
    dtype: str
    role: Role


class Counted(NamedTuple):
    """The context of one text."""

    tokens: int
    truncated: bool

    def as_result(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "truncated": True} if self.truncated else {"tokens": self.tokens}


@dataclass(frozen=True, slots=True)
class TextInputs:
    tokenizer: Tokenizer
    inputs: tuple[TokenInput, ...]
    fixed_length: int | None
    pad_id: int
    prompts: Mapping[str, str]
    default_prompt: str | None

    def prompt(self, options: Options) -> str:
        name = self.default_prompt if options.prompt is None else options.prompt
        if name is not None and name not in self.prompts:
            raise InvalidInput(f"The model defines no prompt {quote(name)}; {suggest(name, self.prompts)}")
        return "" if name is None else self.prompts[name]

    def filler(self, role: Role) -> int:
        return self.pad_id if role == "ids" else 0


class TextTask(Task[Text]):
    takes = "text"

    def __init__(self, text: TextInputs) -> None:
        self.text = text

    def steps(self) -> list[str]:
        text, tokenizer = self.text, self.text.tokenizer
        steps = [
            text.default_prompt and f"prefix the prompt {text.default_prompt!r}",
            tokenizer.lower_case and "lower-case",
            f"tokenise with {tokenizer.file.name}",
            f"keep the {'last' if tokenizer.cuts_start else 'first'} {tokenizer.max_tokens} tokens",
            text.fixed_length and f"pad to {text.fixed_length}",
        ]
        return [step for step in steps if isinstance(step, str) and step]

    def prepare(self, item: Text, options: Options) -> tuple[Tensors, Counted]:
        tokens = self.text.tokenizer.encode(self.text.prompt(options) + item.text, item.pair, options)
        count = len(tokens.ids)
        if not count:
            raise InvalidInput(f"The text {quote(item.text)} gives no tokens, and the model needs one.")
        values = {"ids": tokens.ids, "mask": 1, "types": tokens.type_ids, "positions": range(count)}
        tensors = {}
        for name, dtype, role in self.text.inputs:
            tensor = tensors[name] = np.full(
                (1, self.text.fixed_length or count), self.text.filler(role), dtype
            )
            tensor[0, :count] = values[role]
        return tensors, Counted(count, tokens.truncated)

    def join(self, prepared: Sequence[Tensors]) -> Tensors:
        """Padded on the right to the longest. Without a mask the padding would be read as text."""
        if all(role != "mask" for _, _, role in self.text.inputs):
            return super().join(prepared)
        joined = {}
        for name, dtype, role in self.text.inputs:
            rows = [tensors[name] for tensors in prepared]
            joined[name] = np.full(
                (len(rows), max(row.shape[1] for row in rows)), self.text.filler(role), dtype
            )
            for place, row in zip(joined[name], rows, strict=True):
                place[: row.shape[1]] = np.ravel(row)  # type: ignore[arg-type]
        return joined

    def remarks(self, contexts: Sequence[Counted]) -> dict[str, Any]:
        """`tokens` also tells where each text's padding starts."""
        cut = {"truncated": True} if any(each.truncated for each in contexts) else {}
        return {"tokens": [each.tokens for each in contexts], **cut}

    def examples(self) -> list[Text]:
        return [Text(text) for text in EXAMPLES]
