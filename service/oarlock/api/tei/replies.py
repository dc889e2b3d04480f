"""One text's result in TEI's form. These run in a task worker."""

from collections.abc import Sequence

from oarlock.api.openai.vectors import shortened
from oarlock.codecs.json_writer import write_json
from oarlock.tasks.items import Result


def write_dense(normalize: bool, dimensions: int | None, results: Sequence[Result]) -> bytes:
    return write_json(shortened(results[0], dimensions, normalize))


def write_sparse(results: Sequence[Result]) -> bytes:
    vector = results[0]["sparse_embedding"]
    pairs = zip(vector["indices"].tolist(), vector["values"], strict=True)
    return write_json([{"index": index, "value": value} for index, value in pairs])


def score_of(is_raw: bool, results: Sequence[Result]) -> float:
    return float(results[0]["score" if is_raw else "relevance"])


def write_labels(is_raw: bool, only_label: str, results: Sequence[Result]) -> bytes:
    """A reranker has one label."""
    labels = results[0].get("labels") or [{"label": only_label, "score": score_of(is_raw, results)}]
    return write_json([{"score": each["score"], "label": each["label"]} for each in labels])
