"""A text's sparse embedding, as sentence-transformers' SparseEncoder computes it."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from oarlock.errors import LoadError
from oarlock.spec.manifest import TextOptions
from oarlock.spec.runs import Reduce, Run, Runs
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.export_files import read_settings, reading
from oarlock.tasks.heads import finite, ranking
from oarlock.tasks.items import Options, Result, Text
from oarlock.tasks.text.embedding import token_counts
from oarlock.tasks.text.sbert import SentenceModel
from oarlock.tasks.text.task import TextInputs, TextTask, token_scores


class _Pooling(BaseModel):
    pooling_strategy: Literal["max", "sum"] = "max"
    activation_function: Literal["relu", "log1p_relu"] = "relu"


class EmbedSparse(TextTask):
    route = "embed"

    def __init__(self, text: TextInputs, output: str, sums: bool, logs: int) -> None:
        """`logs` is how many times log1p is applied."""
        super().__init__(text)
        self._output, self._sums, self._logs = output, sums, logs
        self.facts |= {"pooling": "splade"}

    def steps(self) -> list[str]:
        weight = f"{'log1p(' * self._logs}relu({self._output}){')' * self._logs}"
        return [*super().steps(), f"SPLADE pooling: the {'sum' if self._sums else 'max'} of {weight}"]

    def run(self, item: Text, options: Options) -> Runs[list[Result]]:
        tensors, context = self.prepare(item, options)
        reduce = Reduce.of(pool, self._output, self._sums, self._logs, self.text.mask or context.tokens)
        [outputs] = yield [Run(tensors, reduce)]
        [weights] = finite(outputs, "weights")
        indices = np.flatnonzero(weights)
        vector = {"indices": indices, "values": weights[indices], "size": len(weights)}
        result = {"sparse_embedding": vector, **context.as_result()}
        if count := options.own.get("top_words"):
            heaviest = indices[ranking(weights[indices], count)].tolist()
            result["words"] = [
                {"word": self.text.tokenizer.word_of(at), "weight": weights[at]} for at in heaviest
            ]
        return [result]


def pool(outputs: Outputs, inputs: Tensors, name: str, sums: bool, logs: int, tokens: str | int) -> Outputs:
    """In the model's worker, since the logits of 512 tokens take 62 MB."""
    vectors = []
    for logits, count in zip(outputs[name], token_counts(inputs, tokens, len(outputs[name])), strict=True):
        # The activation only rises, so the largest logit gives the largest weight.
        weights = np.maximum(
            logits[:count] if sums else logits[:count].max(0, keepdims=True), 0, dtype="float32"
        )
        for _ in range(logs):
            np.log1p(weights, out=weights)
        vectors.append(weights.sum(axis=0))
    return {"weights": np.stack(vectors)}


def embed_sparse(
    export: Export, text: TextInputs, sentence: SentenceModel, given: TextOptions
) -> EmbedSparse:
    sentence.refuse_other_modules()
    if given.normalize or sentence.normalize:
        raise Unhonoured("SPLADE's vectors are not normalised, and the model's settings ask for that.")
    logits, words = token_scores(export), text.tokenizer.vocabulary_size()
    # A model's vocabulary may be padded beyond its tokenizer's.
    if logits is None or (logits.shape and -1 < logits.shape[-1] < words / 2):
        refusal = LoadError if given.pooling else Unhonoured
        raise refusal(
            "SPLADE pooling needs a masked-language model's `logits`, with a score for each token and "
            f"each of the {words} words; export the model with its head."
        )
    settings = read_settings(export, sentence.splade_file) if sentence.splade_file else {}
    if settings is None and not given.pooling:
        raise Unhonoured(f"modules.json lists a SpladePooling module, but {sentence.splade_file} is missing.")
    with reading(sentence.splade_file or ""):
        how = _Pooling.model_validate(settings or {})
    logs = 2 if how.activation_function == "log1p_relu" else 1
    return EmbedSparse(text, logits.name, how.pooling_strategy == "sum", logs)
