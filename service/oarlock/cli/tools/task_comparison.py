"""Two models on the same items, in the terms of their task: what a user would notice of the difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from oarlock.checks.result_differences import share_of_other_pixels
from oarlock.cli.tools.loading import LocalClient
from oarlock.cli.tools.progress import Progress
from oarlock.serving.request import Request
from oarlock.spec.tensors import Array
from oarlock.tasks.items import Item, Options, Result
from oarlock.tasks.ocr import ctc
from oarlock.tasks.ocr.settings import DETECT, ORIENT, RECOGNIZE, RegionRules
from oarlock.tasks.pictures.boxes import ious

_NEAREST = 10
_SAME_OBJECT = 0.5  # The least overlap of two boxes, over their union.
_WORRYING_SHARE, _WORRYING_COSINE = 0.05, 0.95

Pairs = Sequence[tuple[Result, Result]]
"""The original's result for an item, and the new model's."""


@dataclass(frozen=True, slots=True)
class TaskComparison:
    figures: dict[str, float]
    summary: str
    is_worrying: bool


async def compare_on_items(
    original: LocalClient, new: LocalClient, items: Sequence[Item], progress: Progress
) -> TaskComparison | None:
    """None where the task has no terms of its own, or the items give nothing to compare."""
    task = original.task
    if task is None or (judge := _JUDGES.get(task.route or task.role or "")) is None:
        return None
    pairs: list[tuple[Result, Result]] = []
    for item in progress.through("Comparing results", items):
        pairs += zip(await _results(original, item), await _results(new, item), strict=True)
    answered = [pair for pair in pairs if not any("error" in result for result in pair)]
    found = judge(answered) if answered else None
    return found if found and found.figures.get("of") != 0 else None


async def _results(model: LocalClient, item: Item) -> list[Result]:
    """One of OCR's models has no route, and its outputs stand for a result."""
    if model.task and model.task.route:
        return await model.results([item], Options())
    return [{"outputs": (await model.answer(Request(items=[item]))).outputs}]


def _share(changed: float, total: float, what: str, **more: float) -> TaskComparison:
    share = changed / total if total else 0.0
    figures = {"changed": changed, "of": total, **more}
    return TaskComparison(
        figures, f"{what}: {changed:,.0f} of {total:,.0f} ({share:.1%}).", share > _WORRYING_SHARE
    )


def _labels(pairs: Pairs) -> TaskComparison:
    changed = sum(old["labels"][0]["index"] != new["labels"][0]["index"] for old, new in pairs)
    return _share(changed, len(pairs), "Top labels that changed")


def _vector(result: Result) -> Array:
    if "embedding" in result:
        return np.asarray(result["embedding"])
    sparse = result["sparse_embedding"]
    return np.bincount(sparse["indices"], sparse["values"], sparse["size"])


def _entities(pairs: Pairs) -> TaskComparison:
    found = [
        [{(e["label"], e["start"], e["end"]) for e in result["entities"]} for result in pair]
        for pair in pairs
    ]
    changed, total = sum(len(old ^ new) for old, new in found), sum(len(old | new) for old, new in found)
    return _share(changed, total, "Entities lost or new")


def _embeddings(pairs: Pairs) -> TaskComparison:
    old, new = (np.array(list(map(_vector, side))) for side in zip(*pairs, strict=True))
    old, new = (each / np.maximum(np.linalg.norm(each, axis=1, keepdims=True), 1e-12) for each in (old, new))
    cosines = (old * new).sum(axis=1)
    figures = {"mean_cosine": float(cosines.mean()), "least_cosine": float(cosines.min())}
    summary = f"Cosine with the original: {cosines.mean():.4f} on average, {cosines.min():.4f} at least."
    if len(pairs) > 2 * _NEAREST:
        kept = [len(set(a) & set(b)) / _NEAREST for a, b in zip(_nearest(old), _nearest(new), strict=True)]
        figures["nearest_kept"] = float(np.mean(kept))
        summary += f" Of an item's ten nearest among the {len(pairs):,}, {np.mean(kept):.1%} stay so."
    else:
        summary += f" Give more than {2 * _NEAREST} items to learn whether their nearest stay the same."
    return TaskComparison(figures, summary, figures["mean_cosine"] < _WORRYING_COSINE)


def _nearest(vectors: Array) -> Array:
    likeness = vectors @ vectors.T
    np.fill_diagonal(likeness, -np.inf)
    return np.argsort(-likeness, axis=1, kind="stable")[:, :_NEAREST]


def _rankings(pairs: Pairs) -> TaskComparison:
    old, new = (np.array([result["score"] for result in side]) for side in zip(*pairs, strict=True))
    swapped = np.subtract.outer(old, old) * np.subtract.outer(new, new) < 0
    return _share(
        int(swapped.sum()) // 2, len(old) * (len(old) - 1) // 2, "Pairs of items that changed order"
    )


def _objects(pairs: Pairs) -> TaskComparison:
    def lacking(objects: list[Result], others: list[Result]) -> int:
        return sum(not any(_is_same_object(each, other) for other in others) for each in objects)

    lost = sum(lacking(old["objects"], new["objects"]) for old, new in pairs)
    gained = sum(lacking(new["objects"], old["objects"]) for old, new in pairs)
    total = sum(len(old["objects"]) for old, _ in pairs) + gained
    return _share(lost + gained, total, f"Objects lost ({lost}) or new ({gained})", lost=lost, new=gained)


def _is_same_object(one: Result, other: Result) -> bool:
    overlap = ious(np.array([one["box"]]), np.array([other["box"]])).item()
    return bool(one["index"] == other["index"] and overlap >= _SAME_OBJECT)


def _masks(pairs: Pairs) -> TaskComparison:
    sizes = [old["width"] * old["height"] for old, _ in pairs]
    shares = [share_of_other_pixels(new["mask"], old["mask"]) for old, new in pairs]
    return _share(round(np.dot(sizes, shares)), sum(sizes), "Pixels whose class changed")


def _characters(pairs: Pairs) -> TaskComparison:
    misread = total = 0
    for pair in pairs:
        old, new = (ctc.best_path(ctc.best_classes(result["outputs"], {})).classes for result in pair)
        edits = (edit for edit in SequenceMatcher(None, old, new, False).get_opcodes() if edit[0] != "equal")
        misread += sum(max(end - start, new_end - new_start) for _, start, end, new_start, new_end in edits)
        total += len(old)
    return _share(misread, max(total, misread), "Characters read otherwise")


def _only_outputs(pairs: Pairs) -> list[list[Array]]:
    return [[next(iter(result["outputs"].values())) for result in pair] for pair in pairs]


def _text_pixels(pairs: Pairs) -> TaskComparison:
    marked = [[scores > RegionRules().pixel_threshold for scores in pair] for pair in _only_outputs(pairs)]
    changed, total = (
        sum(int(join(*pair).sum()) for pair in marked) for join in (np.not_equal, np.logical_or)
    )
    return _share(changed, total, "Pixels of text lost or new")


def _turns(pairs: Pairs) -> TaskComparison:
    changed = sum(int(old.argmax() != new.argmax()) for old, new in _only_outputs(pairs))
    return _share(changed, len(pairs), "Lines whose direction changed")


_JUDGES: dict[str, Callable[[Pairs], TaskComparison]] = {
    "classify": _labels,
    "embed": _embeddings,
    "entities": _entities,
    "rerank": _rankings,
    "detect": _objects,
    "segment": _masks,
    RECOGNIZE: _characters,
    DETECT: _text_pixels,
    ORIENT: _turns,
}
