"""A request's items through one model's task: prepare and finish in the pool, and the run in between."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from oarlock.serving.call import Call
from oarlock.serving.offload import Offload
from oarlock.serving.rows import run_rows
from oarlock.serving.servable import Servable
from oarlock.spec.tensors import Outputs, Tensors, total_bytes
from oarlock.tasks import stages
from oarlock.tasks.items import ITS_OWN_FAULTS, Item, Options, Text, marked
from oarlock.tasks.stages import Numbered, Prepared, Ran, Render, Rendered

Each = TypeVar("Each")
Result = TypeVar("Result")

_TEXTS_A_GROUP, _CHARACTERS_A_GROUP = 16, 8000
_MOST_GROUPS_AT_ONCE = 8


def numbered(items: Sequence[Item]) -> Numbered:
    return list(enumerate(items)) if len(items) > 1 else [(None, items[0])]


async def in_lanes(
    work: Callable[[Each], Awaitable[Result]], todo: Sequence[Each], lanes: int
) -> list[Result]:
    """The results in order, from at most `lanes` at a time. The first failure ends the rest."""
    if len(todo) == 1:
        return [await work(todo[0])]
    results: dict[int, Result] = {}
    remaining = enumerate(todo)

    async def lane() -> None:
        for at, each in remaining:
            results[at] = await work(each)

    # No TaskGroup: before Python 3.13, a failure in one leaves its parent task marked as cancelled.
    running = [asyncio.create_task(lane()) for _ in range(min(lanes, len(todo)))]
    try:
        await asyncio.gather(*running)
    finally:
        if unfinished := [task for task in running if task.cancel()]:
            await asyncio.wait(unfinished)
    return [results[at] for at in range(len(todo))]


class ItemRunner:
    """Only a few of a request's items are on their way at a time, so a long one starves nobody."""

    def __init__(self, servable: Servable, offload: Offload, options: Options, call: Call) -> None:
        assert servable.task is not None
        self._servable, self._task = servable, servable.task
        self._offload, self._options, self._call = offload, options, call

    async def answer(self, items: Sequence[Item], render: Render[Rendered]) -> list[Rendered]:
        async def answer_group(group: Numbered) -> list[Rendered]:
            try:
                rendered = await self._answer_group(group, render)
            except ITS_OWN_FAULTS as error:
                # A table marks its rows by itself. What is left is the fault of the whole file.
                if self._options.on_error != "mark" or self._task.takes == "rows":
                    raise
                if len(group) > 1:
                    return [each for item in group for each in await answer_group([item])]
                rendered = [render([marked(error)])]
            size = sum(len(each) for each in rendered if isinstance(each, bytes))
            self._call.hold(self._call.held + size, "The reply")
            return rendered

        groups = list(_groups(numbered(items)))
        answered = await in_lanes(answer_group, groups, min(self._offload.width + 1, _MOST_GROUPS_AT_ONCE))
        by_place = {
            place: each
            for group, results in zip(groups, answered, strict=True)
            for (place, _), each in zip(group, results, strict=True)
        }
        return [by_place[place] for place, _ in numbered(items)]

    async def draw(self, item: Item) -> bytes:
        [(outputs, context, _)] = await self._run_group(numbered([item]))
        return await self._offload.run(
            self._call, stages.draw, self._task, item, outputs, context, self._options, stage="finish"
        )

    async def _answer_group(self, group: Numbered, render: Render[Rendered]) -> list[Rendered]:
        ran = await self._run_group(group)
        with self._call.holding(sum(total_bytes(each.outputs) for each in ran), "The reply"):
            return await self._offload.run(
                self._call, stages.finish, self._task, ran, self._options, render, stage="finish"
            )

    async def _run_group(self, group: Numbered) -> list[Ran]:
        async def run(each: Prepared) -> Ran:
            if each.may_fail is not None:
                return await run_rows(each, self._run, self._run)
            return Ran(await self._run(each.tensors), each.context, {})

        prepared = await self._offload.run(
            self._call, stages.prepare, self._task, group, self._options, stage="prepare"
        )
        with self._call.holding(sum(total_bytes(each.tensors) + len(each.context) for each in prepared)):
            return await in_lanes(run, prepared, len(prepared))

    async def _run(self, given: Tensors) -> Outputs:
        signature = self._servable.signature
        rows = len(np.atleast_1d(next(iter(given.values())))) if self._task.takes == "rows" else 1  # type: ignore[arg-type]
        if rows > 1 and all(spec.shape and spec.shape[0] == 1 for spec in signature.inputs.values()):
            return await self._run_row_by_row(given, rows)
        return await self._servable.run(await self._offload.bind(signature, given), self._call)

    async def _run_row_by_row(self, table: Tensors, rows: int) -> Outputs:
        """For an export whose batch is fixed at one row."""

        async def run_row(at: int) -> Outputs:
            return await self._run({name: np.asarray(column)[at : at + 1] for name, column in table.items()})

        each = await in_lanes(run_row, range(rows), 2)
        return {name: np.concatenate([np.atleast_1d(row[name]) for row in each]) for name in each[0]}


def _groups(items: Numbered) -> Iterator[Numbered]:
    """Texts travel together, those of like length side by side, so that they batch with little padding."""
    if not isinstance(items[0][1], Text):
        yield from ([each] for each in items)
        return
    group: list[tuple[int | None, Item]] = []
    characters = 0
    for each in sorted(items, key=_length):
        if group and (len(group) == _TEXTS_A_GROUP or characters + _length(each) > _CHARACTERS_A_GROUP):
            yield group
            group, characters = [], 0
        group.append(each)
        characters += _length(each)
    yield group


def _length(each: tuple[int | None, Item]) -> int:
    item = each[1]
    return len(item.text) + len(item.pair or "") if isinstance(item, Text) else 0
