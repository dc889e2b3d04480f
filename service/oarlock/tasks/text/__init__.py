"""Text, for a model with a tokenizer.json beside it: vectors, labels, scores, entities or only tokens."""

from pathlib import Path
from typing import Any

from oarlock.errors import LoadError, quote
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.manifest import TextOptions
from oarlock.tasks.base import Export, Task, Unhonoured
from oarlock.tasks.heads import Activation, Classifier, holds_probabilities
from oarlock.tasks.labels import given_labels
from oarlock.tasks.text.embedding import POOLED_OUTPUTS, TOKEN_OUTPUTS, EmbedText, plan_reduction
from oarlock.tasks.text.entities import find_entities
from oarlock.tasks.text.hf_text import TextModel, read_text_model
from oarlock.tasks.text.inputs import ids_input, plan_inputs
from oarlock.tasks.text.sbert import SentenceModel, read_activation, read_sentence_model
from oarlock.tasks.text.scoring import ClassifyText, Rerank
from oarlock.tasks.text.splade import embed_sparse
from oarlock.tasks.text.task import TextInputs, TextTask, token_scores


def find(export: Export) -> Task[Any] | None:
    file = _tokenizer_file(export)
    ids = ids_input(export) if file else None
    if file is None or ids is None:
        if export.manifest.text is not None:
            raise LoadError("model.yaml: text: the model has no input for token ids, such as `input_ids`.")
        return None
    return _task(export, file, ids)


def _tokenizer_file(export: Export) -> Path | None:
    given = export.manifest.text
    name = (given and given.tokenizer) or "tokenizer.json"
    file = export.file(name)
    if file and file.resolve().is_relative_to(export.folder.resolve()):
        return file
    if given is not None:
        raise LoadError(f"model.yaml: text: there is no tokenizer file {quote(name)} beside the model.")
    return None


def _task(export: Export, file: Path, ids: InputSpec) -> TextTask:
    given = export.manifest.text or TextOptions()
    model, sentence = read_text_model(export), read_sentence_model(export)
    text = plan_inputs(export, file, ids, model, sentence)
    route = _route(export, model, sentence, given) if export.manifest.task == "auto" else export.manifest.task
    if route == "embed":
        if given.activation:
            raise LoadError("model.yaml: text.activation is for classifiers and rerankers, and this embeds.")
        if given.pooling == "splade" or (sentence.splade_file and not given.pooling):
            return embed_sparse(export, text, sentence, given)
        return EmbedText(
            text, plan_reduction(export, model, text.tokenizer.vocabulary_size(), sentence, given)
        )
    if given.pooling or given.normalize is not None:
        raise LoadError("model.yaml: text: `pooling` and `normalize` are for models whose task is embed.")
    if route in ("classify", "rerank"):
        sentence.refuse_other_modules()
        return _scoring(export, text, model, given, route)
    task = TextTask(text)
    if route == "entities":
        try:
            return find_entities(export, text, model)
        except Unhonoured as reason:  # Its tokens are still right on /predict.
            task.advice = str(reason)
    elif route is not None:
        raise LoadError(
            f"model.yaml: task: a text model can embed, classify, rerank or find entities, but not {route}."
        )
    if model.head == "masked words":
        task.advice = "If it was trained as a SPLADE model, set `text: {pooling: splade}` in model.yaml."
    elif not task.advice and (model.head != "unknown" or export.output("logits")):
        task.advice = "Its outputs are those of a head that has no route of its own."
    return task


def _route(export: Export, model: TextModel, sentence: SentenceModel, given: TextOptions) -> str | None:
    """The outputs' names come first, as config.json may describe a head that was not exported."""
    if (
        given.pooling
        or sentence.pooling_file
        or sentence.splade_file
        or any(map(export.output, POOLED_OUTPUTS))
    ):
        return "embed"
    has_states = any(map(export.output, TOKEN_OUTPUTS)) and not export.output("logits")
    if model.head == "token classification" and token_scores(export) and not has_states:
        return "entities"
    logits = _logits(export)
    is_named = logits is not None and logits == export.output("logits")
    if logits and (model.head == "sequence classification" or export.manifest.labels or is_named):
        if _classes(logits, model) == 1 and not export.manifest.labels:
            return "rerank"
        return None if model.problem == "regression" else "classify"
    if export.output("logits"):
        return None
    if model.head == "none" or given.normalize is not None or any(map(export.output, TOKEN_OUTPUTS)):
        return "embed"
    return None


def _logits(export: Export) -> OutputSpec | None:
    """The output with a number for each class of a text."""
    floats = [spec for spec in export.description.outputs if spec.dtype.startswith("float")]
    spec = export.output("logits") or (floats[0] if len(floats) == 1 else None)
    return spec if spec and (spec.shape is None or len(spec.shape) in (1, 2)) else None


def _classes(logits: OutputSpec, model: TextModel) -> int | None:
    if logits.shape and (len(logits.shape) == 1 or logits.shape[1] != -1):
        return logits.shape[1] if logits.shape[1:] else 1
    return len(model.labels) if model.labels else None


def _scoring(export: Export, text: TextInputs, model: TextModel, given: TextOptions, route: str) -> TextTask:
    logits = _logits(export)
    if logits is None:
        raise LoadError(f"model.yaml: task: {route} needs an output `logits` of shape [texts, classes].")
    classes, gives_logits = _classes(logits, model), not holds_probabilities(logits)
    if route == "rerank":
        if classes not in (1, None):
            raise LoadError(f"model.yaml: task: rerank needs one score for a pair, not {classes}.")
        if given.activation == "softmax":
            raise LoadError("model.yaml: text.activation: the softmax of one score is always 1; use sigmoid.")
        activation = (given.activation or read_activation(export)) if gives_logits else "none"
        return Rerank(text, Classifier(logits.name, activation, model.labels), gives_logits)
    own_labels = given_labels(export)
    labels = own_labels or model.labels
    if labels and classes and len(labels) != classes:
        mismatch = f"{len(labels)} labels, but {logits.name} has {classes} classes."
        if own_labels:
            raise LoadError(f"model.yaml: labels: there are {mismatch}")
        raise Unhonoured(f"config.json's id2label has {mismatch}")
    usual: Activation = "sigmoid" if classes == 1 or model.problem == "many labels" else "softmax"
    if model.problem == "regression" and not given.activation:
        raise LoadError("model.yaml: config.json says that this model is a regression, which has no classes.")
    if not gives_logits:
        usual = "none"
    return ClassifyText(text, Classifier.of(logits, given.activation or usual, labels), usual != "none")
