"""What the front asks of a task worker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import orjson

from oarlock.codecs.json_writer import write_json
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.runs import KeptFile, Run, Runs
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors, total_bytes
from oarlock.tasks.items import DocumentPage, Item, Options, Result
from oarlock.tasks.packed import PackedTask, opened

Rendered = TypeVar("Rendered")
Render = Callable[[Sequence[Result]], Rendered]
"""Turns one item's results into what a protocol sends. It runs in the task worker, so it must pickle."""
Numbered = Sequence[tuple[int | None, Item | DocumentPage]]
"""Items with their places in the request, for errors. None is the place of one that needs no number."""

_RESULTS_AT_ONCE = 128  # A long table's results are made as they are asked for.


def as_json(results: Sequence[Result]) -> bytes:
    """The results parted by commas, to go inside a JSON list."""
    starts = range(0, len(results), _RESULTS_AT_ONCE)
    return b",".join([write_json(results[at : at + _RESULTS_AT_ONCE])[1:-1] for at in starts])


def results_in(pieces: Sequence[bytes]) -> list[Result]:
    """Parse the results that `as_json` rendered."""
    results: list[Result] = orjson.loads(b"[%b]" % b",".join(filter(None, pieces)))
    return results


def also_as_json(render: Render[Rendered], results: Sequence[Result]) -> tuple[Rendered, bytes]:
    return render(results), as_json(results)


def answer(
    packed: PackedTask, items: Numbered, options: Options, render: Render[Rendered]
) -> Runs[list[Rendered]]:
    """The items go side by side, so that their runs can share batches."""
    task, results = opened(packed), dict[int, Sequence[Result]]()
    generators = [task.run(item, options) for _, item in items]
    given: dict[int, Any] = dict.fromkeys(range(len(items)))
    while True:
        asked: dict[int, list[Run]] = {}
        for at, outputs in given.items():
            try:
                with _about(items[at][0]):
                    send = generators[at].throw if isinstance(outputs, Exception) else generators[at].send
                    asked[at] = send(outputs)
            except StopIteration as end:
                results[at] = end.value
        if not asked:
            return [render(results[at]) for at in range(len(items))]
        runs = [run for own in asked.values() for run in own]
        options.limit.check(sum(total_bytes(run.tensors) for run in runs), "The request's tensors")
        try:
            every = iter((yield runs))
        except Exception as error:
            if len(items) > 1:  # It is not known whose run has failed.
                raise
            given = {0: error}
        else:
            given = {at: list(islice(every, len(own))) for at, own in asked.items()}


def draw(packed: PackedTask, item: Item | DocumentPage, options: Options) -> Runs[bytes]:
    task = opened(packed)
    with _about(None):
        [result] = yield from task.run(item, options)
    return task.draw(item, result, options)


def list_pages(
    packed: PackedTask, file: KeptFile, which: str, max_pages: int, options: Options
) -> tuple[list[int], int]:
    return opened(packed).list_pages(file.data, which, max_pages, options)


def join(packed: PackedTask, items: Numbered, options: Options) -> tuple[Tensors, dict[str, Any]]:
    task, prepared = opened(packed), list(prepare_each(packed, items, options))
    return task.join([tensors for tensors, _ in prepared]), task.remarks([context for _, context in prepared])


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
