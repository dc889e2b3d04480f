"""A text's embedding, as sentence-transformers computes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import LoadError
from oarlock.spec.description import OutputSpec
from oarlock.spec.manifest import TextOptions
from oarlock.spec.runs import Reduce, Run, Runs
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.items import Options, Result, Text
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
        mask = next((each.name for each in text.inputs if each.role == "mask"), None)
        [outputs] = yield [
            Run(tensors, Reduce.of(pool, how.output, how.pooling, skipped, mask or context.tokens))
        ]
        vector = outputs["vector"][0]
        if how.normalize:
            vector = vector / np.float32(max(float(np.linalg.norm(vector)), 1e-12))
        return [{"embedding": vector[: how.dimensions], **context.as_result()}]


def pool(
    outputs: Outputs, inputs: Tensors, name: str, modes: Sequence[Pooling], skipped: int, tokens: str | int
) -> Outputs:
    """In the model's worker. `tokens` is the length of each text, or the name of the mask that tells it."""
    states = outputs[name].astype(np.float32, copy=False)
    if not modes:
        return {"vector": states}
    counts = (
        np.count_nonzero(np.asarray(inputs[tokens]), 1) if isinstance(tokens, str) else [tokens] * len(states)
    )
    vectors = [
        np.concatenate([_pool(mode, text[:count], min(skipped, count - 1)) for mode in modes])
        for text, count in zip(states, counts, strict=True)
    ]
    return {"vector": np.stack(vectors)}


def _pool(mode: Pooling, every_token: Array, skipped: int) -> Array:
    tokens = every_token[skipped:]
    if mode in ("cls", "last", "max"):
        return np.asarray(tokens.max(axis=0) if mode == "max" else tokens[0 if mode == "cls" else -1])
    if mode == "weightedmean":
        weights = np.arange(skipped + 1, len(every_token) + 1, dtype=np.float32)
        return np.asarray(weights @ tokens / weights.sum())
    return np.asarray(tokens.sum(axis=0) / (len(tokens) if mode == "mean" else len(tokens) ** 0.5))


def plan_reduction(export: Export, sentence: SentenceModel, given: TextOptions) -> Reduction:
    floats = [spec for spec in export.description.outputs if spec.dtype.startswith("float")]
    per_token = _named(export, TOKEN_OUTPUTS) or next((s for s in floats if len(s.shape or ()) == 3), None)
    pooled = _named(export, POOLED_OUTPUTS)
    # BERT's pooler_output is a layer for classification, and not what sentence-transformers gives.
    if not pooled and not per_token and len(floats) == 1 and floats[0] != export.output("pooler_output"):
        pooled = floats[0] if len(floats[0].shape or ()) == 2 else None
    saved = read_pooling(export, sentence.pooling_file) if sentence.pooling_file else None
    modes, pools_prompt = saved or (("mean",), True)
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
        modes = (given.pooling,)
    elif sentence.pooling_file and not saved:
        raise Unhonoured(
            f"modules.json lists a Pooling module, but {sentence.pooling_file} is missing; "
            "copy it, or set `text: {pooling: ...}` in model.yaml."
        )
    return Reduction(per_token.name, modes, pools_prompt, normalize, sentence.dimensions, is_assumed)


def _named(export: Export, names: tuple[str, ...]) -> OutputSpec | None:
    return next(filter(None, map(export.output, names)), None)
