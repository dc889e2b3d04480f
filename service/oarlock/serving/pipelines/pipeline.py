"""A served pipeline of steps, from tensors to tensors."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from time import monotonic

from oarlock.checks import golden
from oarlock.checks.golden_files import read_cases
from oarlock.checks.loading import Report
from oarlock.errors import LoadError, Overloaded, Unavailable
from oarlock.repository.source import Source
from oarlock.serving.engine import Engine
from oarlock.serving.pipelines.following import BATCHING, RETRY_SECONDS, Follower
from oarlock.serving.pipelines.links import refusal
from oarlock.serving.pipelines.ops import BuiltinOp
from oarlock.serving.pipelines.plan import Outdated, PipelinePlan
from oarlock.serving.pipelines.schema import PipelineFile
from oarlock.serving.registry.entry import Entry
from oarlock.serving.terms import Terms
from oarlock.spec.runs import Reduce
from oarlock.spec.samples import guess_shapes, make_sample
from oarlock.spec.shapes import fits
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.labels import read_lines


class Pipeline(Follower):
    def __init__(self, source: Source, copy: Path, engine: Engine, file: PipelineFile) -> None:
        super().__init__(source, engine, file.needs())
        self._copy, self._file = copy, file
        self._ops = {at: BuiltinOp(step, self._labels(at)) for at, step in enumerate(file.steps) if step.op}
        self._model_steps = [at for at in range(len(file.steps)) if at not in self._ops]
        self._plan: PipelinePlan
        self._signature_changed_at = -inf

    def check_room(self) -> None:
        for model in list(self._plan.models.values())[:1]:
            model.check_room()

    async def run(self, tensors: Tensors, call: Terms, reduce: Reduce | None = None) -> Outputs:
        """A request never mixes versions: where a model changes under it, it starts again."""
        assert reduce is None  # No task runs on a pipeline of steps.
        while True:
            await self._until_checked(call)
            if call.started < self._signature_changed_at:
                raise Unavailable("The pipeline's signature changed under this request; send it again.")
            with suppress(Outdated):
                return await self._plan.run(tensors, call, self._engine)

    def _refusal(self, at: int, problem: object) -> LoadError:
        return refusal(self._file.steps, self._model_steps[at], problem)

    async def _adopt(self, entries: list[Entry]) -> None:
        by_step = dict(zip(self._model_steps, entries, strict=True))
        plan = PipelinePlan(self._file, self._ops, by_step, self._source.manifest)
        matches: list[golden.Match] = []
        examples: list[Tensors] = []

        async def run(inputs: Tensors) -> Outputs:
            """Retry after a full queue or a restarting worker, which do not fail a golden case."""
            examples.append(inputs)
            while True:
                with suppress(Overloaded, Unavailable):
                    return await plan.run(inputs, Terms(), self._engine)
                await asyncio.sleep(RETRY_SECONDS)

        rules = self._source.manifest.golden
        for case in await asyncio.to_thread(read_cases, self._copy / "golden", plan.signature):
            matches += golden.passed(await golden.run_case(case, plan.signature, rules, run))
        # Nothing has been checked before the first plan.
        if self._checked and not plan.serves_requests_for(self._plan):
            self._signature_changed_at = monotonic()
        self._plan, self.signature, self.task = plan, plan.signature, plan.task()
        self.report = Report(plan.description, BATCHING, tuple(matches), warmed_up=bool(examples))
        self.example = examples[0] if examples else _made_up(plan)

    def _labels(self, at: int) -> list[str] | None:
        name = self._file.steps[at].labels
        if name is None:
            return None
        if name not in (member.name for member in self._source.members):
            raise refusal(self._file.steps, at, f"there is no file {name!r} beside pipeline.yaml.")
        try:
            return read_lines(self._copy / name)
        except Unhonoured as error:
            raise refusal(self._file.steps, at, error) from None


def _made_up(plan: PipelinePlan) -> Tensors:
    """Where an input goes to a model, a shape that has run there is better than a guess."""
    known = [tensor.shape for model in plan.models.values() for tensor in model.example.values()]
    inputs = [
        replace(spec, warmup_shape=spec.warmup_shape or next((s for s in known if fits(s, spec.shape)), None))
        for spec in plan.description.inputs
    ]
    return make_sample(inputs, next(guess_shapes(inputs)))
