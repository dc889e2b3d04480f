"""The servable of an OCR pipeline."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from oarlock.checks.loading import Report
from oarlock.errors import InvalidInput, LoadError, ModelError, Overloaded
from oarlock.repository.source import Source
from oarlock.serving.backlog import Backlog
from oarlock.serving.call import step_of
from oarlock.serving.engine import Engine
from oarlock.serving.items import ItemRunner
from oarlock.serving.pipelines.following import BATCHING, RETRY_SECONDS, Follower
from oarlock.serving.pipelines.plan import Outdated
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.serving.registry.entry import Entry
from oarlock.serving.release import check_golden_items
from oarlock.serving.request import Request
from oarlock.serving.terms import Terms
from oarlock.spec.description import Description
from oarlock.spec.runs import Reduce, Run
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks import ocr
from oarlock.tasks.items import Options
from oarlock.tasks.ocr.settings import DETECT, ORIENT, RECOGNIZE, ROLE_KEYS
from oarlock.tasks.packed import PackedTask

NO_TENSORS = "An OCR pipeline gives no tensors; send the file to /ocr."


class OcrPipeline(Follower):
    def __init__(self, source: Source, copy: Path, engine: Engine, file: PipelineFile) -> None:
        super().__init__(source, engine, file.needs())
        for key in sorted(source.manifest.model_fields_set & {"inputs", "outputs"}):
            raise LoadError(f"model.yaml: {key} does not apply to OCR; set it for its models.")
        self.signature, self.example = Signature((), ()), {}
        self._roles = list(file.ocr.by_role() if file.ocr else ())
        self.can_orient = ORIENT in self._roles
        self._copy = copy
        self._entries: dict[str, Entry] = {}
        """The versions that answer together, by role."""
        self._backlog = Backlog(engine.offload.parts_at_once)

    def check_room(self) -> None:
        for entry in self._entries.values():
            if entry.servable is not None:
                entry.servable.check_room()

    async def run(self, tensors: Tensors, call: Terms, reduce: Reduce | None = None) -> Outputs:
        raise InvalidInput(NO_TENSORS)

    @asynccontextmanager
    async def runner(self, options: Options, call: Terms) -> AsyncIterator[ItemRunner]:
        """A request never mixes versions: those that it begins with stay open until it ends."""
        if not call.is_probe:  # Golden cases are part of that check, so they must not wait for it.
            await self._until_checked(call)
        assert self.task is not None
        with ExitStack() as leases:
            entries = {role: leases.enter_context(entry.lease()) for role, entry in self._entries.items()}
            infer = partial(self._infer, entries, call)
            yield ItemRunner(self.task, infer, self._engine.offload, self._backlog, options, call)

    async def _infer(self, entries: dict[str, Entry], call: Terms, run: Run) -> Outputs:
        entry = entries[run.role or ""]
        try:
            with step_of(call, entry, is_leased=True) as step:
                return (
                    await self._engine.answer(step, Request(dict(run.tensors), reduce=run.reduce))
                ).outputs
        except (InvalidInput, ModelError) as error:
            raise type(error)(f"Model {entry.name!r}: {error}") from None

    def _refusal(self, at: int, problem: object) -> LoadError:
        return LoadError(f"{self._source.pipeline}: ocr.{ROLE_KEYS[self._roles[at]]}: {problem}")

    async def _adopt(self, entries: list[Entry]) -> None:
        by_role = dict(zip(self._roles, entries, strict=True))
        parts = {self._roles[at]: await self._part(at, entry) for at, entry in enumerate(entries)}
        names = {role: entry.name for role, entry in by_role.items()}
        task = ocr.assemble(parts, names)
        notes = [
            f"{entry.name} has no inference.yml, so it gets the usual settings of PP-OCR."
            for role, entry in by_role.items()
            if entry.servable and parts[role] is not entry.servable.task
        ]
        devices = dict.fromkeys(e.servable.report.description.device for e in entries if e.servable)
        description = Description(",".join(devices), (), (), (*notes, *self._source.notes))
        self._entries, self.task = by_role, task
        self.report = Report(description, BATCHING, (), warmed_up=False)
        if self._checked:  # At the first load, `Core` runs the golden cases.
            await self._run_golden_cases()

    async def _run_golden_cases(self) -> None:
        try:
            await check_golden_items(self._source, self._copy, self, self._engine.offload)
        except LoadError as error:
            if not isinstance(error.__context__, Overloaded):
                raise
            await asyncio.sleep(RETRY_SECONDS)  # A full queue does not fail a golden case.
            raise Outdated from None

    async def _part(self, at: int, entry: Entry) -> PackedTask:
        if entry.servable is None:
            raise self._refusal(at, entry.why_unavailable())
        role, task = self._roles[at], entry.servable.task
        if task is not None and task.role == role:
            return task
        if task is not None and task.refusal:
            raise self._refusal(at, f"model {entry.name!r} cannot be used. {task.refusal}")
        if task is not None and (task.role or task.route):
            raise self._refusal(at, f"model {entry.name!r} is no {role}; its files make it for {_use(task)}.")
        if role == RECOGNIZE:
            raise self._refusal(
                at, f"model {entry.name!r} needs its inference.yml, or a .txt file with a character a line."
            )
        if role not in (DETECT, ORIENT):
            raise self._refusal(at, f"model {entry.name!r} needs its inference.yml to be a {role}.")
        try:
            description = entry.servable.report.description
            return await self._engine.offload.run(Terms(), ocr.assume_part, role, description)
        except LoadError as error:
            raise self._refusal(at, error) from None


def _use(task: PackedTask) -> str:
    return f"use as a {task.role}" if task.role else f"/{task.route}"
