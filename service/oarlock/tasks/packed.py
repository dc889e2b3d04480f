"""A task as the front holds it: what it can do, and its pickle, which only task workers open."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from secrets import token_hex
from typing import Any

from oarlock.errors import InvalidInput
from oarlock.tasks import catalog
from oarlock.tasks.base import Task
from oarlock.tasks.items import Item, Kind


@dataclass(frozen=True, slots=True)
class PackedTask:
    takes: Kind | None = field(compare=False)
    """None where the export cannot be honoured."""
    route: str | None = field(default=None, compare=False)
    role: str | None = field(default=None, compare=False)
    steps: tuple[str, ...] = field(default=(), compare=False)
    example: Item | None = field(default=None, compare=False)
    reads_pages: bool = field(default=False, compare=False)
    refusal: str | None = field(default=None, compare=False)
    """Why it takes no items."""
    advice: str | None = field(default=None, compare=False)
    facts: Mapping[str, Any] = field(default_factory=dict, compare=False)
    preparation_key: str | None = field(default=None, compare=False)
    most_rows: int | None = field(default=None, compare=False)
    data: bytes = field(default=b"", compare=False, repr=False)
    key: str = field(default_factory=token_hex)
    """Stands for `data` in a task worker's cache."""

    @property
    def is_sparse(self) -> bool:
        """Whether its embeddings are."""
        return self.facts.get("pooling") == "splade"


def pack(task: Task[Any]) -> PackedTask:
    steps, example = tuple(task.steps()), next(iter(task.examples()), None)
    return PackedTask(
        task.takes,
        task.route,
        task.role,
        steps,
        example,
        task.reads_pages,
        None,
        task.advice,
        task.facts,
        task.preparation_key(),
        task.most_rows,
        pickle.dumps(task),
    )


@lru_cache(maxsize=256)
def opened(packed: PackedTask) -> Task[Any]:
    task: Task[Any] = pickle.loads(packed.data)
    return task


_RERANK_NEEDS = "a cross-encoder with its tokenizer.json and config.json"  # It has only Cohere's route.
_WHAT_ITEMS_NEED = {
    "text": "tokenizer.json beside the model",
    "rows": "an input for each column, or one matrix",
    "scans": "`scan:` in model.yaml",
    "pictures": "its exporter's files beside it",
    "anything": "`hooks:` in model.yaml",
}


def path_of(route: str | None) -> str:
    return "/v2/rerank" if route == "rerank" else f"/{route or 'predict'}"


def require_route(task: PackedTask | None, route: str, model: str) -> PackedTask:
    if task is None or task.route != route:
        needs = _RERANK_NEEDS if route == "rerank" else catalog.routes()[route].needs
        raise _cannot(task, f"Model {model!r} cannot {route}", needs)
    return task


def require_kind(task: PackedTask | None, kind: Kind, model: str) -> PackedTask:
    if task is None or task.takes != kind:
        raise _cannot(task, f"Model {model!r} does not take {kind}", _WHAT_ITEMS_NEED[kind])
    return task


def _cannot(task: PackedTask | None, what: str, needs: str) -> InvalidInput:
    if task is not None and task.refusal:
        return InvalidInput(f"{what}. {task.refusal}")
    can = "tensors on /predict"
    if task is not None:
        can = f"{task.takes} on {path_of(task.route)}, and {can}" if task.route else f"{task.takes} or {can}"
        # An export that is known to be for something else would answer wrongly if `task:` forced it.
        if task.advice or (task.takes in ("pictures", "text") and task.route and "`task:" in needs):
            return InvalidInput(f"{what}; it takes {can}. {task.advice or ''}".rstrip())
    return InvalidInput(f"{what}, which needs {needs}; it takes {can}.")
