"""One request's way through OCR's models, a few pages at a time."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from oarlock.errors import InvalidInput, ModelError, TooLarge
from oarlock.serving.call import Call
from oarlock.serving.engine import Engine
from oarlock.serving.items import in_lanes
from oarlock.serving.registry.entry import Entry
from oarlock.spec.tensors import Array, Outputs, Tensors, total_bytes
from oarlock.tasks.items import ITS_OWN_FAULTS, Marked, marked
from oarlock.tasks.ocr import stages, turning
from oarlock.tasks.ocr.ctc import Reading, best_path
from oarlock.tasks.ocr.results import Contents, Line, Page
from oarlock.tasks.ocr.settings import Overrides
from oarlock.tasks.packed import PackedTask

Result = TypeVar("Result")

_PAGES_AT_ONCE = 3  # Enough to keep the detector, the recogniser and the pool busy.
_LINES_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Member:
    entry: Entry
    task: PackedTask


@dataclass(frozen=True, slots=True)
class Crew:
    """The versions that answer together."""

    detector: Member
    recogniser: Member
    orienter: Member | None = None

    def entries(self) -> list[Entry]:
        return [member.entry for member in (self.detector, self.recogniser, self.orienter) if member]


@dataclass(frozen=True, slots=True)
class Document:
    file: Array
    which: str
    """Its name in errors."""
    contents: Contents


class Reader:
    """The crew's versions must be leased. `page_slots` bounds the pages in memory, over all callers."""

    def __init__(
        self, crew: Crew, engine: Engine, page_slots: asyncio.Semaphore, call: Call, overrides: Overrides
    ) -> None:
        self._crew, self._engine, self._page_slots = crew, engine, page_slots
        self._call, self._overrides, self._limit = call, overrides, engine.tensor_limit

    async def open(self, files: Sequence[bytes], unopened: dict[int, Marked] | None = None) -> list[Document]:
        """Every file is checked before any page is read. With `unopened`, a bad one's error goes there."""
        most = self._engine.max_pages
        if len(files) > most:
            raise TooLarge(
                f"The request has {len(files)} files, past the limit of {most} pages (--max-pages)."
            )
        documents = []
        for at, data in enumerate(files):
            file, which = np.frombuffer(data, np.uint8), f"Item {at + 1}" if len(files) > 1 else "The file"
            try:
                contents = await self._pooled("prepare", stages.list_pages, file, which, most, self._limit)
                documents.append(Document(file, which, contents))
            except ITS_OWN_FAULTS as error:
                if unopened is None:
                    raise
                unopened[at] = marked(error)
        if (pages := sum(document.contents.pages for document in documents)) > most:
            raise TooLarge(f"The request has {pages} pages, past the limit of {most} (--max-pages).")
        return documents

    async def read(self, documents: Sequence[Document]) -> list[list[Page]]:
        places = [(document, number) for document in documents for number in range(document.contents.pages)]
        pages = iter(await in_lanes(lambda place: self.read_one(*place), places, _PAGES_AT_ONCE))
        return [[next(pages) for _ in range(document.contents.pages)] for document in documents]

    async def read_or_mark(self, files: Sequence[bytes]) -> list[list[Page | Marked]]:
        """As `open` and `read`, with an error in the place of each file or page that cannot be read."""

        async def read_page(place: tuple[Document, int]) -> Page | Marked:
            try:
                return await self.read_one(*place)
            except ITS_OWN_FAULTS as error:
                return marked(error)

        unopened: dict[int, Marked] = {}
        documents = await self.open(files, unopened)
        places = [(document, number) for document in documents for number in range(document.contents.pages)]
        pages = iter(await in_lanes(read_page, places, _PAGES_AT_ONCE))
        read = ([next(pages) for _ in range(document.contents.pages)] for document in documents)
        return [[unopened[at]] if at in unopened else next(read) for at in range(len(files))]

    async def read_one(self, document: Document, number: int) -> Page:
        async with self._call.until_deadline(), self._page_slots:
            return await self._read_page(document, number)

    async def draw(self, document: Document, number: int, lines: list[Line], suffix: str) -> bytes:
        return await self._pooled("finish", stages.draw, document.file, number, lines, suffix, self._limit)

    async def _read_page(self, document: Document, number: int) -> Page:
        layout, crops = await self._find_lines(document, number)
        turns: list[bool] | None = None
        with self._call.holding(sum(crop.nbytes for crop in crops)):
            if crops and self._crew.orienter and self._overrides.orient:
                readings, turns = await self._recognise_either_way(self._crew.orienter, crops)
            else:
                readings = await self._recognise(crops, [False] * len(crops))
        tasks = self._crew.detector.task, self._crew.recogniser.task
        return await self._pooled(
            "finish", stages.finish_page, *tasks, self._overrides, layout, readings, turns
        )

    async def _find_lines(self, document: Document, number: int) -> tuple[stages.Layout, list[Array]]:
        task, overrides, limit = self._crew.detector.task, self._overrides, self._limit
        pixels, tensors = await self._pooled(
            "prepare", stages.open_page, task, overrides, document.file, number, document.which, limit
        )
        with self._call.holding(pixels.nbytes):
            outputs = await self._infer(self._crew.detector, tensors)
            return await self._pooled("prepare", stages.cut_lines, task, overrides, pixels, outputs, limit)

    async def _recognise_either_way(
        self, orienter: Member, crops: list[Array]
    ) -> tuple[list[Reading], list[bool]]:
        outputs = await self._run_lines(orienter, crops, [False] * len(crops), lambda outputs: outputs)
        turns = await self._pooled("finish", stages.judge_turns, orienter.task, outputs)
        readings = await self._recognise(crops, turns)
        doubtful = turning.doubtful(readings, turns)
        others = await self._recognise([crops[at] for at in doubtful], [not turns[at] for at in doubtful])
        return turning.settle(readings, turns, dict(zip(doubtful, others, strict=True)))

    async def _recognise(self, crops: list[Array], turns: list[bool]) -> list[Reading]:
        # A line's scores take megabytes, so each is cut down to its best path as soon as it arrives.
        return await self._run_lines(self._crew.recogniser, crops, turns, best_path)

    async def _run_lines(
        self, member: Member, crops: list[Array], turns: list[bool], keep: Callable[[Outputs], Result]
    ) -> list[Result]:
        """Each line is a request of its own, so it shares a batch with whichever lines have its width."""
        if not crops:
            return []
        prepared = await self._pooled("prepare", stages.prepare_lines, member.task, crops, turns, self._limit)
        sizes = list(map(total_bytes, prepared))

        async def run(at: int) -> Result:
            return keep(await self._infer(member, prepared[at]))

        by_width = sorted(range(len(prepared)), key=sizes.__getitem__)
        with self._call.holding(sum(sizes)):
            results = dict(zip(by_width, await in_lanes(run, by_width, _LINES_AT_ONCE), strict=True))
        return [results[at] for at in range(len(prepared))]

    async def _infer(self, member: Member, tensors: Tensors) -> Outputs:
        try:
            with self._call.step(member.entry, is_leased=True) as step:
                return await self._engine.infer(step, dict(tensors))
        except (InvalidInput, ModelError) as error:
            raise type(error)(f"Model {member.entry.name!r}: {error}") from None

    async def _pooled(
        self, stage: Literal["prepare", "finish"], function: Callable[..., Result], *arguments: Any
    ) -> Result:
        return await self._engine.offload.run(self._call, function, *arguments, stage=stage)
