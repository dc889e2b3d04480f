"""Whether a model's requests may share a run, by its graph and by the trial at load."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from oarlock.checks.independence import Failed, Trial, why_never
from oarlock.checks.padded import try_padding
from oarlock.checks.varied import groups_of_samples
from oarlock.errors import LoadError
from oarlock.spec.description import Description
from oarlock.spec.manifest import Batching
from oarlock.spec.samples import guess_shapes, make_sample
from oarlock.spec.tensors import Tensors


@dataclass(frozen=True, slots=True)
class Verdict:
    batches: bool
    reason: str


FORCED = Verdict(True, "Forced by model.yaml.")


def decide_batching(
    trial: Trial, wish: Batching, real: Sequence[Tensors], is_random: bool
) -> tuple[Verdict, Description]:
    """The description gains the notes, and how batches are made and divided."""
    description, graph = trial.description, trial.description.graph
    description = replace(
        description, runs_alone_with=tuple(spec.name for spec in description.optional_inputs)
    )
    objection = None
    if graph.random or is_random:
        cause = f"{graph.random} draws random numbers" if graph.random else "One input gave two answers"
        objection = f"{cause}, so the model's outputs are random and batching cannot be checked."
        description = _noted(description, f"{cause}: the model's outputs are random.")
    if wish.enabled is False or wish.max_size == 1:
        return Verdict(False, "Turned off in model.yaml."), description
    if reason := why_never(description):
        if wish.enabled is True:
            raise LoadError(f"model.yaml: batching.enabled: true cannot be honoured. {reason}")
        return Verdict(False, reason), description
    if graph.mixes_rows:
        objection = f"{graph.mixes_rows}, so an answer depends on a request's batch mates."
        if wish.enabled is not True:
            description = _noted(description, f"Each request runs alone. {objection}")
    if not objection and graph.unknown_op and _gives_only_labels(trial, real):
        objection = (
            f"{graph.unknown_op} may work across the batch, and the outputs are only labels, "
            "in which a trial cannot see a small difference."
        )
        if wish.enabled is not True:
            description = _noted(description, f"Each request runs alone. {objection}")
    if not objection:
        try:
            return _on_trial(replace(trial, description=description), wish, real)
        except Failed as failure:
            objection = str(failure)
    if wish.enabled is True:
        note = f"Batching is forced, against the load-time check. {objection}"
        return FORCED, _noted(description, note)
    return Verdict(False, objection), description


def _gives_only_labels(trial: Trial, real: Sequence[Tensors]) -> bool:
    """Some exports give their labels as floats."""
    floats = [spec.name for spec in trial.description.outputs if spec.dtype.startswith("float")]
    if not floats:
        return True
    groups = groups_of_samples(trial.description, real, few=True)
    with suppress(Failed):
        _, answers = trial.alone(next(iter(groups), []))
        return all((outputs[name] == outputs[name].round()).all() for outputs in answers for name in floats)
    return False


def _on_trial(trial: Trial, wish: Batching, real: Sequence[Tensors]) -> tuple[Verdict, Description]:
    required = [spec.name for spec in trial.description.inputs]
    real = [{name: sample[name] for name in required} for sample in real]
    trial = replace(trial, description=replace(trial.description, outputs=trial.outputs(real)))
    description = replace(trial.description, runs_alone_with=_unmergeable(trial, real[0]))
    reason = "Samples gave the same answers alone and together"
    if wish.pad and (mask := description.graph.mask):
        try:
            description = replace(description, padding=try_padding(trial, mask, real))
            reason += ", also when padded to one length"
        except Failed as failure:
            description = _noted(description, f"Only requests of equal length share a run. {failure}")
    if unknown := description.graph.unknown_op:
        reason += f"; the graph guard does not know {unknown}, so the trial and the audit decide"
    return Verdict(True, f"{reason}."), description


def _unmergeable(trial: Trial, sample: Tensors) -> tuple[str, ...]:
    """The optional inputs that have no rows, and those with rows too unless they pass the trial."""
    description = trial.description
    with_rows = tuple(spec for spec in description.optional_inputs if (spec.shape or ())[:1] == (-1,))
    passed: list[str] = []
    if with_rows:
        inputs = (*description.inputs, *with_rows)
        shapes = next(guess_shapes(with_rows)) | {name: (1, *each.shape[1:]) for name, each in sample.items()}
        with suppress(Failed):
            replace(trial, description=replace(description, inputs=inputs)).outputs(
                [make_sample(inputs, shapes)]
            )
            passed = [spec.name for spec in with_rows]
    return tuple(spec.name for spec in description.optional_inputs if spec.name not in passed)


def _noted(description: Description, note: str) -> Description:
    return replace(description, notes=(*description.notes, note))
