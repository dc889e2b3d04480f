"""The servable of an OCR pipeline."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from oarlock.checks.loading import Report
from oarlock.errors import InvalidInput, LoadError, Overloaded
from oarlock.repository.source import Source
from oarlock.serving.call import Call
from oarlock.serving.engine import Engine
from oarlock.serving.ocr.reading import Crew, Member, Reader
from oarlock.serving.pipelines.following import BATCHING, RETRY_SECONDS, Follower
from oarlock.serving.pipelines.plan import Outdated
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.serving.registry.entry import Entry
from oarlock.serving.release import check_golden_items
from oarlock.spec.description import Description
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.items import Item, Marked, Options, Picture
from oarlock.tasks.ocr import stages
from oarlock.tasks.ocr.results import Page
from oarlock.tasks.ocr.roles import DETECT, ORIENT, RECOGNIZE
from oarlock.tasks.ocr.settings import Overrides
from oarlock.tasks.packed import PackedTask
from oarlock.tasks.stages import Render, Rendered

NO_TENSORS = "An OCR pipeline gives no tensors; send the file to /ocr."
_PARTS = (("detect", DETECT), ("recognize", RECOGNIZE), ("orient", ORIENT))


class OcrPipeline(Follower):
    def __init__(self, source: Source, copy: Path, engine: Engine, file: PipelineFile) -> None:
        super().__init__(source, engine, file.needs())
        for key in sorted(source.manifest.model_fields_set & {"inputs", "outputs"}):
            raise LoadError(f"model.yaml: {key} does not apply to OCR; set it for its models.")
        self.signature, self.example = Signature((), ()), {}
        self.can_orient = bool(file.ocr and file.ocr.orient)
        self._copy = copy
        self._crew: Crew
        self._page_slots = asyncio.Semaphore(2 * engine.offload.width + 2)

    def check_room(self) -> None:
        for entry in self._crew.entries():
            if entry.servable is not None:
                entry.servable.check_room()

    async def run(self, tensors: Tensors, call: Call) -> Outputs:
        raise InvalidInput(NO_TENSORS)

    async def answer(
        self, items: Sequence[Item], options: Options, render: Render[Rendered], call: Call
    ) -> list[Rendered]:
        if options.page is not None:
            raise InvalidInput("`page` is for a reply in image/png; JSON has every page.")
        async with self.reader(call, Overrides()) as reader:
            if options.on_error == "mark":
                documents: Sequence[Sequence[Page | Marked]] = await reader.read_or_mark(_files(items))
            else:
                documents = await reader.read(await reader.open(_files(items)))
        offload, threshold = self._engine.offload, options.threshold
        return [await offload.run(call, stages.render_pages, render, pages, threshold) for pages in documents]

    async def draw(self, item: Item, options: Options, call: Call) -> bytes:
        async with self.reader(call, Overrides()) as reader:
            [document] = await reader.open(_files([item]))
            count, number = document.contents.pages, (options.page or 1) - 1
            if number >= count or (count > 1 and options.page is None):
                raise InvalidInput(
                    f"A reply in image/png shows one page, and the file has {count}; choose one with `page`."
                )
            page = await reader.read_one(document, number)
            return await reader.draw(document, number, page.kept(options.threshold), ".png")

    @asynccontextmanager
    async def reader(self, call: Call, overrides: Overrides) -> AsyncIterator[Reader]:
        """A request never mixes versions: those that it begins with stay open until it ends."""
        if not call.is_probe:  # A golden case is part of the check that others wait for.
            await self._until_checked(call)
        with ExitStack() as leases:
            for entry in self._crew.entries():
                entry.lease()
                leases.callback(entry.release)
            yield Reader(self._crew, self._engine, self._page_slots, call, overrides)

    def _refusal(self, at: int, problem: object) -> LoadError:
        return LoadError(f"{self._source.pipeline}: ocr.{_PARTS[at][0]}: {problem}")

    async def _adopt(self, entries: list[Entry]) -> None:
        members = [await self._member(at, entry) for at, entry in enumerate(entries)]
        crew = Crew(*members)
        steps = [
            f"{member.task.role} {member.entry.name}: {step}"
            for member in filter(None, (crew.detector, crew.orienter, crew.recogniser))
            for step in member.task.steps
        ]
        notes = [
            f"{member.entry.name} has no inference.yml, so it gets the usual settings of PP-OCR."
            for member in members
            if member.entry.servable and member.task is not member.entry.servable.task
        ]
        devices = dict.fromkeys(e.servable.report.description.device for e in entries if e.servable)
        description = Description(",".join(devices), (), (), (*notes, *self._source.notes))
        self._crew, self.report = crew, Report(description, BATCHING, (), warmed_up=False)
        self.task = PackedTask("pictures", "ocr", None, tuple(steps), crew.detector.task.example)
        if self._checked:  # The first time, the load runs them.
            await self._run_golden_cases()

    async def _run_golden_cases(self) -> None:
        try:
            await check_golden_items(self._source, self._copy, self, self._engine.offload)
        except LoadError as error:
            if not isinstance(error.__context__, Overloaded):
                raise
            await asyncio.sleep(RETRY_SECONDS)  # A full queue says nothing about a golden case.
            raise Outdated from None

    async def _member(self, at: int, entry: Entry) -> Member:
        if entry.servable is None:
            raise self._refusal(at, entry.why_unavailable())
        role, task = _PARTS[at][1], entry.servable.task
        if task is not None and task.role == role:
            return Member(entry, task)
        if task is not None and task.refusal:
            raise self._refusal(at, f"model {entry.name!r} cannot be used. {task.refusal}")
        if task is not None and (task.role or task.route):
            raise self._refusal(at, f"model {entry.name!r} is no {role}; its files make it for {_use(task)}.")
        if role == RECOGNIZE:
            raise self._refusal(
                at, f"model {entry.name!r} needs its inference.yml, or a .txt file with a character a line."
            )
        try:
            description = entry.servable.report.description
            return Member(
                entry, await self._engine.offload.run(Call(), stages.assume_part, role, description)
            )
        except LoadError as error:
            raise self._refusal(at, error) from None


def _use(task: PackedTask) -> str:
    return f"use as a {task.role}" if task.role else f"/{task.route}"


def _files(items: Sequence[Item]) -> list[bytes]:
    return [item.data for item in items if isinstance(item, Picture)]
