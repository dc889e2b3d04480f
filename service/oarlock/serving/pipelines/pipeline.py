"""A served pipeline. Whenever one of its models changes, it is wired and checked again."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from time import monotonic

from oarlock.checks import golden
from oarlock.checks.golden_files import read_cases
from oarlock.checks.loading import Report
from oarlock.checks.samples import guess_shapes, make_sample
from oarlock.checks.verdict import Verdict
from oarlock.errors import LoadError, NotFound, Overloaded, Unavailable
from oarlock.repository.source import Source
from oarlock.serving.call import Call
from oarlock.serving.engine import Engine
from oarlock.serving.pipelines.links import refusal
from oarlock.serving.pipelines.ops import Op
from oarlock.serving.pipelines.plan import Outdated, Plan
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.serving.registry.entry import Entry
from oarlock.serving.servable import Servable
from oarlock.spec.manifest import ROUTING_KEYS
from oarlock.spec.shapes import fits
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.spec.yaml_files import read_yaml

log = logging.getLogger(__name__)

_MANIFEST_KEYS = {*ROUTING_KEYS, "timeout_ms", "inputs", "outputs", "golden"}
_BATCHING = Verdict(False, "Each model step is batched in its own model's queue.")
_RETRY_SECONDS = 0.05


@asynccontextmanager
async def open_pipeline(source: Source, copy: Path, engine: Engine) -> AsyncIterator["Pipeline"]:
    pipeline = Pipeline(source, copy, engine)
    engine.registry.keep_for(source, pipeline.models())
    await engine.registry.until(lambda: not pipeline.awaits_a_model())
    await pipeline.check()
    following = asyncio.create_task(pipeline.follow_its_models())
    try:
        yield pipeline
    finally:
        following.cancel()


class Pipeline(Servable):
    def __init__(self, source: Source, copy: Path, engine: Engine) -> None:
        assert source.pipeline is not None
        for key in sorted(source.manifest.model_fields_set - _MANIFEST_KEYS):
            raise LoadError(f"model.yaml: {key} does not apply to a pipeline; set it for its models.")
        self._source, self._copy, self._engine = source, copy, engine
        self._file = read_yaml(copy / source.pipeline, PipelineFile, source.pipeline)
        steps = self._file.steps
        self._ops = {at: Op(step, self._labels(at)) for at, step in enumerate(steps) if step.op}
        self._plan: Plan
        self._signature_changed_at = -inf
        self._checked: list[tuple[Entry, str] | None] = []
        self._problem: str | None = None
        self._check_ended = asyncio.Event()

    def trouble(self) -> str | None:
        for entry, _ in filter(None, self._versions()):
            if entry.phase == "ready" and not entry.source.pipeline and entry.error:
                return entry.why_unavailable()
        return self._problem

    def check_room(self) -> None:
        for model in list(self._plan.models.values())[:1]:
            model.check_room()

    async def run(self, tensors: Tensors, call: Call) -> Outputs:
        """A request never mixes versions: where a model changes under it, it starts again."""
        while True:
            while self._checked != self._versions():
                async with call.until_deadline():
                    await self._check_ended.wait()
            if self._problem:
                raise Unavailable(f"Pipeline {self._source.name!r} has failed. {self._problem}")
            if call.started < self._signature_changed_at:
                raise Unavailable("The pipeline's signature changed under this request; send it again.")
            with suppress(Outdated):
                return await self._plan.run(tensors, call, self._engine)

    def models(self) -> list[tuple[str, str | None]]:
        steps = self._file.steps
        return [
            (s.model, None if s.version is None else str(s.version)) for s in steps if s.model is not None
        ]

    def awaits_a_model(self) -> bool:
        return any(e.phase == "loading" and not e.source.pipeline for e, _ in filter(None, self._versions()))

    async def follow_its_models(self) -> None:
        while True:
            await self._engine.registry.until(lambda: self._checked != self._versions())
            try:
                await self.check()
            except LoadError as error:
                self._problem = str(error)
                log.error("Pipeline %s cannot answer. %s", self._source.name, error)
            except Exception:
                self._problem = "The server failed while checking it; its log has the details."
                log.exception("Pipeline %s cannot answer.", self._source.name)
            self._check_ended.set()
            self._check_ended = asyncio.Event()

    async def check(self) -> None:
        """Wire it to the versions that are live now, and run its golden cases on them."""
        while True:
            versions = self._versions()
            try:
                await self._adopt(Plan(self._file, self._ops, self._ready_entries(), self._source.manifest))
            except Outdated:
                continue
            except Exception:
                self._checked = versions
                raise
            self._checked, self._problem = versions, None
            return

    async def _adopt(self, plan: Plan) -> None:
        matches: list[golden.Match] = []
        examples: list[Tensors] = []
        for case in await asyncio.to_thread(read_cases, self._copy / "golden", plan.signature):
            with golden.running(case):
                examples.append(golden.inputs_of(case, plan.signature))
                outputs = await self._run_unhurried(plan, examples[-1])
            matches += await asyncio.to_thread(golden.compare, case, outputs, self._source.manifest.golden)
        # Nothing has been checked before the first plan.
        if self._checked and not plan.serves_requests_for(self._plan):
            self._signature_changed_at = monotonic()
        self._plan, self.signature = plan, plan.signature
        self.report = Report(plan.description, _BATCHING, tuple(matches), warmed_up=bool(examples))
        self.example = examples[0] if examples else _made_up(plan)

    async def _run_unhurried(self, plan: Plan, inputs: Tensors) -> Outputs:
        """A full queue or a restarting worker says nothing about a golden case."""
        while True:
            with suppress(Overloaded, Unavailable):
                return await plan.run(inputs, Call(), self._engine)
            await asyncio.sleep(_RETRY_SECONDS)

    def _find(self, at: int) -> Entry:
        step = self._file.steps[at]
        return self._engine.registry.find(step.model, None if step.version is None else str(step.version))

    def _versions(self) -> list[tuple[Entry, str] | None]:
        """For each model step, the entry that it reaches now and that entry's phase."""
        versions: list[tuple[Entry, str] | None] = []
        for at in range(len(self._file.steps)):
            if at not in self._ops:
                try:
                    versions.append((entry := self._find(at), entry.phase))
                except NotFound:
                    versions.append(None)
        return versions

    def _ready_entries(self) -> dict[int, Entry]:
        entries, steps = {}, self._file.steps
        for at in sorted(set(range(len(steps))) - self._ops.keys()):
            try:
                entries[at] = entry = self._find(at)
            except NotFound as error:
                raise refusal(steps, at, error) from None
            if entry.source.pipeline:
                raise refusal(
                    steps, at, "a step cannot be a pipeline, which could form a cycle; list its steps."
                )
            if entry.phase != "ready":
                raise refusal(steps, at, entry.why_unavailable())
        return entries

    def _labels(self, at: int) -> list[str] | None:
        name = self._file.steps[at].labels
        if name is None:
            return None
        if name not in (member.name for member in self._source.members):
            raise refusal(self._file.steps, at, f"there is no file {name!r} beside pipeline.yaml.")
        try:
            return (self._copy / name).read_text("utf-8-sig").rstrip("\n").split("\n")
        except UnicodeDecodeError:
            raise refusal(self._file.steps, at, f"{name} is not UTF-8 text.") from None


def _made_up(plan: Plan) -> Tensors:
    """Where an input goes to a model, a shape that has run there is better than a guess."""
    known = [tensor.shape for model in plan.models.values() for tensor in model.example.values()]
    inputs = [
        replace(spec, warmup_shape=spec.warmup_shape or next((s for s in known if fits(s, spec.shape)), None))
        for spec in plan.description.inputs
    ]
    return make_sample(inputs, next(guess_shapes(inputs)))
