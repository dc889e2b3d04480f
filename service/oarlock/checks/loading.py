"""The load-time checks, in their order: golden cases, warm-up, batching. They run in the worker."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import process_time

from oarlock.backends.model import Model
from oarlock.checks import golden
from oarlock.checks.golden_files import read_cases
from oarlock.checks.independence import Trial, disagreement
from oarlock.checks.verdict import Verdict, decide_batching
from oarlock.checks.warm_up import warm_up
from oarlock.errors import LoadError, OarlockError
from oarlock.spec.description import Description
from oarlock.spec.manifest import Manifest
from oarlock.spec.samples import guess_shapes, make_sample
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors, total_bytes

_SLOW_RUN_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Report:
    description: Description
    batching: Verdict
    golden: tuple[golden.Match, ...]
    warmed_up: bool
    """Whether the sample that comes with this report ran. If not, it is only a valid request."""


def check_model(
    model: Model, manifest: Manifest, golden_folder: Path, examples: Sequence[Tensors] = ()
) -> tuple[Report, Tensors]:
    """Raises `LoadError` for a model that must not go live. `examples` come from its task."""
    description = model.describe()
    signature = Signature(description.inputs, description.outputs, description.optional_inputs)
    real: list[Tensors] = []
    matches: list[golden.Match] = []

    async def run(inputs: Tensors) -> Outputs:
        real.append(inputs)
        return model.run(inputs)

    for case in read_cases(golden_folder, signature):
        matches += golden.passed(asyncio.run(golden.run_case(case, signature, manifest.golden, run)))

    notes: list[str] = []
    for example in examples:
        with suppress(OarlockError):
            model.run(example)
            real.append(example)
    if not real:
        guess, note = warm_up(model.run, description)
        real, notes = [guess] if guess is not None else [], [note] if note else []
    is_random, seconds = _repeat(model, real, manifest.precision)
    description = model.describe()  # A first run may have taken a fallback.
    description = replace(description, notes=(*description.notes, *notes))
    trial = Trial(model.run, description, manifest.precision, is_slow=seconds > _SLOW_RUN_SECONDS)
    verdict, description = decide_batching(trial, manifest.batching, real, is_random)
    shapes = guess_shapes(description.inputs, description.graph.hints)
    sample = real[0] if real else make_sample(description.inputs, next(shapes))
    # The front has no use for the hints, which can be long.
    description = replace(description, graph=replace(description.graph, hints={}))
    return Report(description, verdict, tuple(matches), warmed_up=bool(real)), sample


def real_inputs(model: Model, golden_folder: Path, examples: Sequence[Tensors]) -> list[Tensors]:
    """Its task's examples and its golden cases' inputs, or for want of those a guess that runs."""
    description = model.describe()
    signature = Signature(description.inputs, description.outputs, description.optional_inputs)
    try:
        cases = [golden.inputs_of(case, signature) for case in read_cases(golden_folder, signature)]
    except OarlockError as error:
        raise LoadError(str(error)) from None
    return [*examples, *cases] or list(filter(None, warm_up(model.run, description)[:1]))


def _repeat(model: Model, real: Sequence[Tensors], precision: str) -> tuple[bool, float]:
    """Whether the same input gives another answer, and how long a warm run takes."""
    if not real:
        return False, 0
    sample = min(real, key=total_bytes)
    try:
        first, started = model.run(sample), process_time()
        return disagreement(first, model.run(sample), precision) is not None, process_time() - started
    except OarlockError as error:
        raise LoadError(f"An input that had run failed when it was run again. {error}") from None
