"""A text's embedding, as sentence-transformers computes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from oarlock.errors import LoadError, quote
from oarlock.spec.description import OutputSpec
from oarlock.spec.manifest import TextOptions
from oarlock.spec.runs import Reduce, Run, Runs
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.heads import finite, to_unit_length
from oarlock.tasks.items import Options, Result, Text
from oarlock.tasks.text.hf_text import TextModel
from oarlock.tasks.text.sbert import Pooling, SentenceModel, read_pooling
from oarlock.tasks.text.task import TextInputs, TextTask

POOLED_OUTPUTS = ("sentence_embedding", "text_embeds")
TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")


@dataclass(frozen=True, slots=True)
class Reduction:
    """From a model's output to one vector."""

    output: str
    pooling: tuple[Pooling, ...]
    """Empty where the graph pools."""
    pools_prompt: bool
    normalize: bool
    dimensions: int | None
    is_assumed: bool
    """No file says how the model's authors pool."""


class EmbedText(TextTask):
    route = "embed"

    def __init__(self, text: TextInputs, reduction: Reduction) -> None:
        super().__init__(text)
        self._reduction = reduction
        self.facts |= {"pooling": "_".join(reduction.pooling) or "graph"}

    def steps(self) -> list[str]:
        how = self._reduction
        steps = [
            f"{' and '.join(how.pooling)} pooling of {how.output}" if how.pooling else f"take {how.output}"
        ]
        if how.normalize:
            steps.append("normalise")
        elif how.is_assumed:
            steps.append("no normalising, as there is no modules.json (`text: {normalize: true}` adds it)")
        if how.dimensions:
            steps.append(f"keep {how.dimensions} dimensions")
        return super().steps() + steps

    def run(self, item: Text, options: Options) -> Runs[list[Result]]:
        how, text = self._reduction, self.text
        tensors, context = self.prepare(item, options)
        prompt = "" if how.pools_prompt else text.prompt(options)
        skipped = text.tokenizer.prompt_tokens(prompt) if prompt else 0
        [outputs] = yield [
            Run(tensors, Reduce.of(pool, how.output, how.pooling, skipped, text.mask or context.tokens))
        ]
        vector = finite(outputs, "vector")[0]
        if options.own.get("normalize", how.normalize):
            vector = to_unit_length(vector)
        return [{"embedding": vector[: how.dimensions], **context.as_result()}]


def pool(
    outputs: Outputs, inputs: Tensors, name: str, modes: Sequence[Pooling], skipped: int, tokens: str | int
) -> Outputs:
    """In the model's worker."""
    states = outputs[name].astype(np.float32, copy=False)
    if not modes:
        return {"vector": states}
    counts = token_counts(inputs, tokens, len(states))
    vectors = [
        np.concatenate([_pool(mode, text[:count], min(skipped, count - 1)) for mode in modes])
        for text, count in zip(states, counts, strict=True)
    ]
    return {"vector": np.stack(vectors)}


def token_counts(inputs: Tensors, tokens: str | int, texts: int) -> Array:
    """`tokens` is the length of each text, or the name of the mask that tells it."""
    return (
        np.count_nonzero(np.asarray(inputs[tokens]), 1) if isinstance(tokens, str) else np.full(texts, tokens)
    )


def _pool(mode: Pooling, every_token: Array, skipped: int) -> Array:
    tokens = every_token[skipped:]
    if mode in ("cls", "last", "max"):
        return np.asarray(tokens.max(axis=0) if mode == "max" else tokens[0 if mode == "cls" else -1])
    if mode == "weightedmean":
        weights = np.arange(skipped + 1, len(every_token) + 1, dtype=np.float32)
        return np.asarray(weights @ tokens / weights.sum())
    return np.asarray(tokens.sum(axis=0) / (len(tokens) if mode == "mean" else len(tokens) ** 0.5))


def plan_reduction(
    export: Export, model: TextModel, words: int, sentence: SentenceModel, given: TextOptions
) -> Reduction:
    """`words` is the size of the tokenizer's vocabulary."""
    floats = [spec for spec in export.description.outputs if spec.dtype.startswith("float")]
    per_token, pooled = _named(export, TOKEN_OUTPUTS), _named(export, POOLED_OUTPUTS)
    if not pooled and model.has_pooler and not sentence.pooling_file:
        pooled = export.output("pooler_output")
    if not per_token:
        per_token = next((spec for spec in floats if len(spec.shape or ()) == 3), None)
        if per_token and _holds_scores(export, per_token, model, words):
            if not pooled:
                raise Unhonoured(
                    f"The output {quote(per_token.name)} holds scores for each token, which are no "
                    "embedding; export the encoder alone, or for SPLADE set `text: {pooling: splade}`."
                )
            per_token = None
    # BERT's pooler_output is a layer for classification, and not what sentence-transformers gives.
    if not pooled and not per_token and len(floats) == 1 and floats[0] != export.output("pooler_output"):
        pooled = floats[0] if len(floats[0].shape or ()) == 2 else None
    saved = read_pooling(export, sentence.pooling_file) if sentence.pooling_file else None
    modes, pools_prompt = saved or (("last" if model.head == "next word" else "mean",), True)
    normalize = sentence.normalize if given.normalize is None else given.normalize
    is_assumed = not sentence.listed and given.normalize is None

    overridden = given.pooling is not None or (sentence.normalize and not normalize)
    if pooled and not overridden and (pools_prompt or not any(sentence.prompts.values())):
        return Reduction(pooled.name, (), True, normalize, sentence.dimensions, False)
    if per_token is None:
        lack = "the model has no output with a vector for each token"
        if overridden:
            raise LoadError(f"model.yaml: text: pooling and normalising cannot be changed, as {lack}.")
        if export.manifest.task == "embed" and not pooled:
            raise LoadError(f"model.yaml: task: embed needs embeddings, and {lack} or for each text.")
        raise Unhonoured(f"{sentence.pooling_file or 'config.json'} calls for pooling, but {lack}.")
    sentence.refuse_other_modules()
    if given.pooling:
        modes = (cast(Pooling, given.pooling),)
    elif not sentence.pooling_file and (model.has_pooler or (model.is_causal and model.head != "next word")):
        raise Unhonoured(
            "config.json names a model whose embedding is not the mean of its tokens, and no file says "
            "what it is; set its authors' choice as `text: {pooling: ...}` in model.yaml."
        )
    elif sentence.pooling_file and not saved:
        raise Unhonoured(
            f"modules.json lists a Pooling module, but {sentence.pooling_file} is missing; "
            "copy it, or set `text: {pooling: ...}` in model.yaml."
        )
    return Reduction(per_token.name, modes, pools_prompt, normalize, sentence.dimensions, is_assumed)


def _holds_scores(export: Export, output: OutputSpec, model: TextModel, words: int) -> bool:
    """Over the vocabulary or over tags. A folder's config.json may also name a head that was not exported."""
    if output == export.output("logits") or "logits" in output.name.lower():
        return True
    width = (output.shape or ())[-1]
    has_a_head = model.head in ("masked words", "next word", "token classification")
    return width != model.hidden_size and (has_a_head or words <= width <= 1.1 * words)


def _named(export: Export, names: tuple[str, ...]) -> OutputSpec | None:
    return next(filter(None, map(export.output, names)), None)
