"""A request's items through a task, a few parts at a time. A part is an item, a page or several texts."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from oarlock.errors import InvalidInput, Timeout, TooLarge
from oarlock.serving.backlog import Backlog
from oarlock.serving.forecast import Forecast
from oarlock.serving.offload import Infer, Offload, in_lanes
from oarlock.serving.terms import Terms
from oarlock.spec.runs import KeptFile
from oarlock.tasks import stages
from oarlock.tasks.items import ITS_OWN_FAULTS, DocumentPage, Item, Marked, Options, Table, Text, marked
from oarlock.tasks.packed import PackedTask
from oarlock.tasks.stages import Numbered, Render, Rendered

_TEXTS_A_GROUP, _CHARACTERS_A_GROUP = 16, 8000
# A text's work is estimated as a fixed cost plus its length, up to where most models cut it.
_LEAST_CHARACTERS, _MOST_CHARACTERS = 20, 2000


def numbered(items: Sequence[Item]) -> Numbered:
    return list(enumerate(items)) if len(items) > 1 else [(None, items[0])]


@dataclass(frozen=True, slots=True)
class ItemRunner:
    task: PackedTask
    infer: Infer
    offload: Offload
    backlog: Backlog
    options: Options
    call: Terms

    async def answer(self, items: Sequence[Item], render: Render[Rendered]) -> list[Rendered]:
        """What `render` makes of each item, or of each page of documents."""
        if self.task.reads_pages:
            return await self._answer_pages(items, render)
        groups = list(_groups(numbered(items)))
        if len(groups) == 1:  # A single part needs no turn in the backlog.
            answered = [await self._answer_part(groups[0], render)]
        else:
            answered = await self._answer_in_turn(groups, render)
        by_place = {
            place: each
            for group, results in zip(groups, answered, strict=True)
            for (place, _), each in zip(group, results, strict=True)
        }
        return [by_place[place] for place, _ in numbered(items)]

    async def draw(self, item: Item) -> bytes:
        if not self.task.reads_pages:
            return await self.offload.run_task(
                self.call, self.infer, stages.draw, self.task, item, self.options
            )
        chosen = self.options.pages if self.options.page is None else str(self.options.page)
        page, *others = await self._pages_of([item], replace(self.options, pages=chosen, on_error="fail"))
        if others:
            raise InvalidInput(
                f"A reply in image/png shows one page, and the file has {len(others) + 1}; "
                "choose one with `page`."
            )
        with self.backlog.ticket(1, self.call.deadline) as ticket:
            async with self.call.until_deadline(), self.backlog.turn(ticket, 1):
                return await self.offload.run_task(
                    self.call, self.infer, stages.draw, self.task, page, self.options
                )

    async def _answer_pages(self, files: Sequence[Item], render: Render[Rendered]) -> list[Rendered]:
        if self.options.page is not None:
            raise InvalidInput("`page` is for a reply in image/png; choose pages to read with `pages`.")
        pages = await self._pages_of(files, self.options)
        readable = {at: page for at, page in enumerate(pages) if isinstance(page, DocumentPage)}
        forecast = Forecast(len(readable), self.backlog.slots, self.call)
        order = forecast.sample_first(list(readable))
        try:
            answers = await self._answer_in_turn([[(None, readable[at])] for at in order], render, forecast)
        except Timeout as late:
            raise Timeout(f"{late} Ask for fewer with `pages`.") if len(order) > 1 else late from None
        answered = dict(zip(order, answers, strict=True))
        return [answered[at][0] if at in answered else render([page]) for at, page in enumerate(pages)]

    async def _pages_of(self, files: Sequence[Item], options: Options) -> list[DocumentPage | Marked]:
        """Every file is checked before any page is read."""
        most, pages = self.offload.max_pages, list[DocumentPage | Marked]()
        if len(files) > most:
            raise TooLarge(
                f"The request has {len(files)} files, past the limit of {most} pages (--max-pages)."
            )
        for at, item in enumerate(files):
            assert not isinstance(item, Text)
            file, which = KeptFile(item.data), f"Item {at + 1}" if files[1:] else "The file"
            try:
                numbers, count = await self.offload.run(
                    self.call, stages.list_pages, self.task, file, which, most, options, stage="prepare"
                )
                pages += [DocumentPage(file, number, count, which) for number in numbers]
            except ITS_OWN_FAULTS as error:
                if options.on_error != "mark":
                    raise
                pages.append(marked(error))
        if (count := sum(isinstance(page, DocumentPage) for page in pages)) > most:
            raise TooLarge(f"The request has {count} pages, past the limit of {most} (--max-pages).")
        return pages

    async def _answer_in_turn(
        self, parts: list[Numbered], render: Render[Rendered], forecast: Forecast | None = None
    ) -> list[list[Rendered]]:
        async def answer_part(part: Numbered) -> list[Rendered]:
            async with self.backlog.turn(ticket, _work_of(part)):
                with forecast.page() if forecast else nullcontext():
                    return await self._answer_part(part, render)

        # The server's own checks are never refused for lack of time.
        deadline = np.inf if self.call.is_probe else self.call.deadline
        with self.backlog.ticket(sum(map(_work_of, parts)), deadline) as ticket:
            async with self.call.until_deadline():
                return await in_lanes(answer_part, parts, self.backlog.slots)

    async def _answer_part(self, part: Numbered, render: Render[Rendered]) -> list[Rendered]:
        try:
            rendered = await self.offload.run_task(
                self.call, self.infer, stages.answer, self.task, part, self.options, render
            )
        except ITS_OWN_FAULTS as error:
            # A table's task marks bad rows itself, so an error here concerns the whole file.
            if self.options.on_error != "mark" or self.task.takes == "rows":
                raise
            if len(part) > 1:
                return [each for item in part for each in await self._answer_part([item], render)]
            rendered = [render([marked(error)])]
        self.call.hold(self.call.held + sum(map(bytes_in, rendered)), "The reply")
        return rendered


def bytes_in(rendered: object) -> int:
    if isinstance(rendered, tuple | dict):
        return sum(map(bytes_in, rendered.values() if isinstance(rendered, dict) else rendered))
    if isinstance(rendered, np.ndarray):
        return rendered.nbytes
    return len(rendered) if isinstance(rendered, bytes) else 0


def _work_of(part: Numbered) -> float:
    """An estimate of a part's work. The unit only has to be the same for all of one model's requests."""
    first = part[0][1]
    if isinstance(first, Text):
        return sum(_LEAST_CHARACTERS + min(_length(each), _MOST_CHARACTERS) for each in part)
    return len(first.data) + 1 if isinstance(first, Table) else 1


def _groups(items: Numbered) -> Iterator[Numbered]:
    """Texts travel together, those of like length side by side, so that they batch with little padding."""
    if not isinstance(items[0][1], Text):
        yield from ([each] for each in items)
        return
    group: list[tuple[int | None, Item | DocumentPage]] = []
    characters = 0
    for each in sorted(items, key=_length):
        if group and (len(group) == _TEXTS_A_GROUP or characters + _length(each) > _CHARACTERS_A_GROUP):
            yield group
            group, characters = [], 0
        group.append(each)
        characters += _length(each)
    yield group


def _length(each: tuple[int | None, Item | DocumentPage]) -> int:
    item = each[1]
    return len(item.text) + len(item.pair or "") if isinstance(item, Text) else 0
