"""The named things in a text, from a tag for each token. A long text is read in overlapping windows."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, LoadError, ModelError, TooLarge, quote
from oarlock.spec.runs import Run, Runs
from oarlock.spec.tensors import Array
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.heads import finite, holds_probabilities, softmax
from oarlock.tasks.items import Options, Result, Text
from oarlock.tasks.labels import given_labels
from oarlock.tasks.text.hf_text import TextModel
from oarlock.tasks.text.route import MOST_CHARACTERS
from oarlock.tasks.text.task import TextInputs, TextTask, token_scores
from oarlock.tasks.text.tokenizing import WholeText

_TAG = re.compile(r"O|[BIES]-.+")
_MOST_OVERLAP, _WINDOWS_AT_ONCE = 128, 4


class FindEntities(TextTask):
    route = "entities"

    def __init__(self, text: TextInputs, output: str, tags: Sequence[str], gives_logits: bool) -> None:
        super().__init__(text)
        self._output, self._tags, self._gives_logits = output, tags, gives_logits
        self.facts |= {"labels": list(tags)}

    def steps(self) -> list[str]:
        tokenizer = self.text.tokenizer
        return [
            f"tokenise with {tokenizer.file.name}",
            f"read overlapping windows of {tokenizer.max_tokens} tokens",
            f"softmax of {self._output}" if self._gives_logits else f"take {self._output} as it is",
            f"group the words by their {len(self._tags)} tags",
        ]

    def run(self, item: Text, options: Options) -> Runs[list[Result]]:
        if item.pair is not None:
            raise InvalidInput("/entities takes single texts, and no `text_pair`.")
        if len(item.text) > MOST_CHARACTERS:
            raise TooLarge(
                f"The text has {len(item.text):,} characters, past the limit of {MOST_CHARACTERS:,}."
            )
        whole = self.text.tokenizer.encode_whole(item.text)
        scores = yield from self._scores(whole)
        found = self._entities(item.text, whole, scores, options.own.get("aggregation", "first"))
        return [{"entities": list(found), "tokens": len(whole.opening + whole.closing) + len(whole.ids)}]

    def _scores(self, whole: WholeText) -> Runs[Array]:
        """Each token's probabilities, from the window in which it has the most text on both sides."""
        before, count = len(whole.opening), len(whole.ids)
        room = self.text.tokenizer.max_tokens - before - len(whole.closing)
        step = room - min(room // 2, _MOST_OVERLAP)
        starts = [*range(0, count - room, step), max(count - room, 0)] if count else []
        seams = [0, *((start + room + following) // 2 for start, following in pairwise(starts)), count]
        scores = np.empty((count, len(self._tags)), np.float32)
        for first in range(0, len(starts), _WINDOWS_AT_ONCE):
            some = range(len(starts))[first : first + _WINDOWS_AT_ONCE]
            windows = [
                whole.opening + whole.ids[starts[at] : starts[at] + room] + whole.closing for at in some
            ]
            answers = yield [Run(self.text.tensors(ids, [0] * len(ids))) for ids in windows]
            for at, ids, outputs in zip(some, windows, answers, strict=True):
                logits = finite(outputs, self._output)[0]
                if logits.shape[1:] != (len(self._tags),) or len(logits) < len(ids):
                    wanted = [len(ids), len(self._tags)]
                    raise ModelError(f"The model gave scores of shape {list(logits.shape)}, not {wanted}.")
                own = logits[before + seams[at] - starts[at] : before + seams[at + 1] - starts[at]]
                scores[seams[at] : seams[at + 1]] = softmax(own) if self._gives_logits else own
        return scores

    def _entities(self, text: str, whole: WholeText, scores: Array, how: str) -> Iterator[dict[str, Any]]:
        if not len(scores):
            return
        firsts = np.flatnonzero(np.append(True, ~whole.continues_word[1:] | (how == "simple")))
        lasts = np.append(firsts[1:], len(scores)) - 1
        words = _word_scores(scores, firsts, lasts + 1 - firsts, how)
        tags, best = [self._tags[at] for at in words.argmax(axis=1)], words.max(axis=1)
        begins = [at for at in range(len(tags)) if not at or not _goes_on(tags[at - 1], tags[at])]
        for first, after in pairwise([*begins, len(tags)]):
            start, end = int(whole.spans[firsts[first], 0]), int(whole.spans[lasts[after - 1], 1])
            if tags[first] != "O" and (found := text[start:end].strip()):
                start = text.index(found, start)  # Some tokenizers count a space as part of the next word.
                score = float(best[first:after].mean())
                yield {
                    "label": tags[first][2:],
                    "text": found,
                    "start": start,
                    "end": start + len(found),
                    "score": score,
                }


def _word_scores(scores: Array, firsts: Array, lengths: Array, how: str) -> Array:
    if how == "average":
        return np.asarray(np.add.reduceat(scores, firsts) / lengths[:, None])
    if how == "max":
        surest_first = np.lexsort((-scores.max(axis=1), np.repeat(firsts, lengths)))
        return np.asarray(scores[surest_first[firsts]])
    return np.asarray(scores[firsts])


def _goes_on(before: str, tag: str) -> bool:
    return before[2:] == tag[2:] and before[0] not in "ES" and tag[0] not in "BS"


def find_entities(export: Export, text: TextInputs, model: TextModel) -> FindEntities:
    logits, own_tags = token_scores(export), given_labels(export)
    is_asked_for = own_tags is not None or export.manifest.task != "auto"
    refusal = LoadError if is_asked_for else Unhonoured
    source, tags = ("model.yaml: labels", own_tags) if own_tags else ("config.json's id2label", model.labels)
    if logits is None:
        raise refusal("Entities need an output `logits` of shape [texts, tokens, tags].")
    if not tags:
        raise refusal("Entities need their tags, as id2label in config.json or as `labels:` in model.yaml.")
    if odd := next((tag for tag in tags if not _TAG.fullmatch(tag)), None):
        raise refusal(f"{source} has the tag {quote(odd)}; Oarlock reads BIO and BIOES, such as B-PER and O.")
    if (classes := (logits.shape or (-1,))[-1]) not in (-1, len(tags)):
        raise refusal(f"{source} has {len(tags)} tags, and {quote(logits.name)} has {classes}.")
    if text.default_prompt:
        raise refusal("A default prompt would move the offsets of entities; leave it out.")
    return FindEntities(text, logits.name, tags, gives_logits=not holds_probabilities(logits))
