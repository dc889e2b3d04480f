"""The load-time checks, in their order: golden cases, warm-up, batching. They run in the worker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from oarlock.backends.model import Model
from oarlock.checks import golden, independence
from oarlock.checks.golden_files import read_cases
from oarlock.checks.samples import guess_shapes, make_sample, shapes_are_known
from oarlock.errors import LoadError, OarlockError
from oarlock.spec.description import Description
from oarlock.spec.manifest import Manifest
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensors


@dataclass(frozen=True, slots=True)
class Verdict:
    batches: bool
    reason: str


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
    signature = Signature(description.inputs, description.outputs)
    real: list[Tensors] = []
    matches: list[golden.Match] = []
    for case in read_cases(golden_folder, signature):
        with golden.running(case):
            real.append(golden.inputs_of(case, signature))
            outputs = model.run(real[-1])
        matches += golden.compare(case, outputs, manifest.golden)

    notes: list[str] = []
    for example in examples:
        with suppress(OarlockError):
            model.run(example)
            real.append(example)
    real = real or _guess_a_sample(model, description, notes)
    verdict = _decide_batching(model, manifest, real, notes)
    description = model.describe()  # A first run may have taken a fallback.
    description = replace(description, notes=(*description.notes, *notes))
    sample = real[0] if real else make_sample(description.inputs, next(guess_shapes(description.inputs)))
    return Report(description, verdict, tuple(matches), warmed_up=bool(real)), sample


def _guess_a_sample(model: Model, description: Description, notes: list[str]) -> list[Tensors]:
    failures = []
    for shapes in guess_shapes(description.inputs):
        sample = make_sample(description.inputs, shapes)
        try:
            model.run(sample)
        except OarlockError as error:
            failures.append(f"{ {name: list(shape) for name, shape in shapes.items()} }. {error}")
        else:
            return [sample]
    if shapes_are_known(description.inputs):
        raise LoadError(
            f"The warm-up run failed (if its made-up values are at fault, set `range` in model.yaml "
            f"or add a golden case), on inputs of shape {failures[0]}"
        )
    notes.append(f"Not warmed up, because no guessed input ran. The first guess was {failures[0]}")
    return []


def _decide_batching(model: Model, manifest: Manifest, real: list[Tensors], notes: list[str]) -> Verdict:
    wish, description = manifest.batching.enabled, model.describe()
    if wish is False or manifest.batching.max_size == 1:
        return Verdict(False, "Turned off in model.yaml.")
    if reason := independence.why_never(description):
        if wish is True:
            raise LoadError(f"model.yaml: batching.enabled: true cannot be honoured. {reason}")
        return Verdict(False, reason)
    reason = independence.why_not(model.run, description, real, manifest.precision)
    if reason is None:
        return Verdict(True, "Samples gave the same answers alone and together.")
    if wish is True:
        notes.append(f"Batching is forced, against the load-time check. {reason}")
        return Verdict(True, "Forced by model.yaml.")
    return Verdict(False, reason)
