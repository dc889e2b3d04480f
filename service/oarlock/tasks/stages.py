"""What the front asks of a task worker. A context stays pickled in between, since it may be of any class."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from oarlock.codecs.json_writer import write_json
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array, Outputs, Tensors, total_bytes
from oarlock.tasks.base import Task
from oarlock.tasks.items import Item, Options, Result
from oarlock.tasks.packed import PackedTask
from oarlock.tasks.tables.sheet import Sheet

Rendered = TypeVar("Rendered")
Render = Callable[[Sequence[Result]], Rendered]
"""Turns one item's results into what a protocol sends. It runs in the task worker, so it must pickle."""
Numbered = Sequence[tuple[int | None, Item]]
"""Items with their places in the request, for errors. None is the place of a request's only item."""

_RESULTS_AT_ONCE = 128  # A long table's results are made as they are asked for.


class Prepared(NamedTuple):
    tensors: Tensors
    context: bytes
    may_fail: Array | None
    """For a table: whether each row of the tensors is marked if the model fails on it."""

    @classmethod
    def of(cls, tensors: Tensors, context: Any) -> "Prepared":
        may_fail = (
            np.frombuffer(context.may_fail, bool)[context.answered()] if isinstance(context, Sheet) else None
        )
        return cls(tensors, pickle.dumps(context), may_fail)


class Ran(NamedTuple):
    outputs: Outputs
    context: bytes
    failures: Mapping[int, Result]
    """For a table: the rows of the tensors that the model failed on, which the outputs leave out."""


def as_json(results: Sequence[Result]) -> bytes:
    """The results parted by commas, to go inside a JSON list."""
    starts = range(0, len(results), _RESULTS_AT_ONCE)
    return b",".join([write_json(results[at : at + _RESULTS_AT_ONCE])[1:-1] for at in starts])


def also_as_json(render: Render[Rendered], results: Sequence[Result]) -> tuple[Rendered, bytes]:
    return render(results), as_json(results)


@lru_cache(maxsize=256)
def opened(packed: PackedTask) -> Task[Any]:
    task: Task[Any] = pickle.loads(packed.data)
    return task


def prepare(packed: PackedTask, items: Numbered, options: Options) -> list[Prepared]:
    return [Prepared.of(*each) for each in prepare_each(packed, items, options)]


def join(packed: PackedTask, items: Numbered, options: Options) -> tuple[Tensors, dict[str, Any]]:
    task, prepared = opened(packed), list(prepare_each(packed, items, options))
    return task.join([tensors for tensors, _ in prepared]), task.remarks([context for _, context in prepared])


def finish(
    packed: PackedTask, ran: Sequence[Ran], options: Options, render: Render[Rendered]
) -> list[Rendered]:
    task, rendered = opened(packed), []
    for outputs, pickled, failures in ran:
        context = pickle.loads(pickled)
        if failures:
            context.mark(failures)
        rendered.append(render(task.finish(outputs, context, options)))
    return rendered


def draw(packed: PackedTask, item: Item, outputs: Outputs, context: bytes, options: Options) -> bytes:
    task = opened(packed)
    return task.draw(item, task.finish(outputs, pickle.loads(context), options)[0], options)


def output_as_png(outputs: Outputs, signature: Signature) -> bytes:
    from oarlock.codecs.png_writer import write_png

    [(name, array)] = outputs.items()
    return write_png(name, array, signature)


def prepare_each(packed: PackedTask, items: Numbered, options: Options) -> Iterator[tuple[Tensors, Any]]:
    task, size = opened(packed), 0
    for place, item in items:
        with _about(place):
            tensors, context = task.prepare(item, options)
        size += total_bytes(tensors)
        options.limit.check(size, "The request's tensors")
        yield tensors, context


@contextmanager
def _about(place: int | None) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, TooLarge) as error:
        message = str(error)
        sentence = message[:1].upper() + message[1:] if message.startswith("the ") else message
        raise type(error)(sentence if place is None else f"Item {place + 1}: {message}") from None
