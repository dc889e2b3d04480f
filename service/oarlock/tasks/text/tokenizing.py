"""A text, or a pair of them, as tokens that fit the model."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array
from oarlock.tasks.items import Options

# Cutting a text changes only the tokens of its last word, and WordPiece splits no word into more than 100.
_SPARE_TOKENS = 128
_CHARACTERS_PER_TOKEN = 8  # About twice that of English, so that one try is usually enough.
_MOST_CHARACTERS = 100_000  # Spaces, or one endless word, give no tokens however much is read.
_WORD_BREAK = re.compile(r"[\s\u3000-\u9fff\uff00-\uffef]")  # Chinese and Japanese have no spaces.
_STAND_IN = 2**32 - 1


class _Part(NamedTuple):
    encoding: Any
    length: int
    """The whole text's number of tokens, or an estimate."""
    is_unread: bool
    """Some of the text was not looked at."""


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: list[int]
    type_ids: list[int]
    truncated: bool


@dataclass(frozen=True, slots=True)
class WholeText:
    ids: list[int]
    """Without special tokens."""
    spans: Array
    """Each token's start and end, in characters."""
    continues_word: Array
    opening: list[int]
    """The special tokens that go before any part of it, as `closing` go after."""
    closing: list[int]


@dataclass(frozen=True, slots=True)
class Tokenizer:
    file: Path
    max_tokens: int
    """Special tokens included."""
    lower_case: bool = False
    cuts_start: bool = False

    def special_tokens(self, is_pair: bool) -> int:
        return int(self._library.num_special_tokens_to_add(is_pair))

    def encode(self, text: str, pair: str | None, options: Options) -> Tokens:
        room = max(self.max_tokens - self.special_tokens(pair is not None), 0)
        parts = [self._read(part, room) for part in (text, pair) if part is not None]
        lengths, is_unread = [part.length for part in parts], [part.is_unread for part in parts]
        if pair is not None and options.max_pair_tokens is not None and lengths[1] > options.max_pair_tokens:
            lengths[1], is_unread[1] = options.max_pair_tokens, False
        if not options.truncate and (sum(lengths) > room or any(is_unread)):
            raise InvalidInput(
                f"The text is longer than the model's {self.max_tokens} tokens; "
                "shorten it, or leave out `truncate: false`."
            )
        if sum(lengths) > room:
            lengths = [room] if pair is None else _share(room, *lengths)
        truncated = any(is_unread)
        for part, length in zip(parts, lengths, strict=True):
            if len(part.encoding) > length:
                part.encoding.truncate(length, direction="left" if self.cuts_start else "right")
                truncated = True
        whole = self._library.post_process(*(part.encoding for part in parts))
        return Tokens(whole.ids, whole.type_ids, truncated)

    def vocabulary_size(self) -> int:
        return int(self._library.get_vocab_size())

    def word_of(self, index: int) -> str:
        return str(self._library.id_to_token(index) or index)

    def id_of(self, token: str) -> int | None:
        found: int | None = self._library.token_to_id(token)
        return found

    def encode_whole(self, text: str) -> WholeText:
        encoding = self._encode(text)
        # The special tokens around one token are those around any number.
        one = self._encode("")
        one.pad(1, pad_id=_STAND_IN)
        framed = self._library.post_process(one).ids
        at = framed.index(_STAND_IN)
        spans = np.array(encoding.offsets, int).reshape(-1, 2)
        return WholeText(
            encoding.ids, spans, self._continue_words(text, encoding), framed[:at], framed[at + 1 :]
        )

    def _continue_words(self, text: str, encoding: Any) -> Array:
        """By WordPiece's prefix. Other tokenizers mark no words, so there a word runs up to a space."""
        model = self._library.model
        if prefix := getattr(model, "continuing_subword_prefix", None):
            return np.array([token.startswith(prefix) and token != prefix for token in encoding.tokens], bool)
        unknown = getattr(model, "unk_token", None) or "<unk>"
        return np.array(
            [
                start > 0 and token != unknown and not _WORD_BREAK.search(text, start - 1, start + 1)
                for token, (start, _) in zip(encoding.tokens, encoding.offsets, strict=True)
            ],
            bool,
        )

    def _encode(self, text: str) -> Any:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInput("The text holds half of a surrogate pair.") from None
        return self._library.encode(text, add_special_tokens=False)

    def prompt_tokens(self, prompt: str) -> int:
        """How many tokens at the start of a text belong to its prompt, a leading special token included."""
        encoding = self._library.encode(prompt)
        return len(encoding) - sum(encoding.special_tokens_mask[-1:])

    def _read(self, text: str, wanted: int) -> _Part:
        """Only as much of a long text as gives the `wanted` tokens."""
        usual = (wanted + _SPARE_TOKENS) * _CHARACTERS_PER_TOKEN
        for size in (usual, max(4 * usual, _MOST_CHARACTERS)):
            piece = text[-size:] if self.cuts_start else text[:size]
            encoding = self._encode(piece)
            if len(piece) == len(text):
                return _Part(encoding, len(encoding), is_unread=False)
            if len(encoding) > wanted + _SPARE_TOKENS:
                return _Part(encoding, len(encoding) * len(text) // len(piece), is_unread=True)
        return _Part(encoding, len(encoding), is_unread=True)

    @property
    def _library(self) -> Any:
        return _open(self.file, self.lower_case)


def _share(room: int, first: int, second: int) -> list[int]:
    """transformers' "longest first": the shorter text of a pair keeps up to half of the room."""
    shorter = min(first, second, room // 2)
    return [room - shorter, shorter] if first > second else [shorter, room - shorter]


@lru_cache(maxsize=32)
def _open(file: Path, lower_case: bool) -> Any:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    # The file keeps whatever was last set before saving, such as padding to 128.
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if lower_case:
        own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = tokenizers.normalizers.Sequence([tokenizers.normalizers.Lowercase(), *own])
    return tokenizer
