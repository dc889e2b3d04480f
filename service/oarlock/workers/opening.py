"""A model's load in its worker: open it, simplify its graph where that agrees, and check it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from oarlock.backends.base import LoadSpec
from oarlock.backends.model import Model
from oarlock.backends.runtimes import may_simplify, simplification
from oarlock.checks.contest import largest_difference, make_reference
from oarlock.checks.loading import Report, check_model, real_inputs
from oarlock.errors import LoadError
from oarlock.spec.description import Description
from oarlock.spec.tensors import Tensors
from oarlock.tasks.base import Export
from oarlock.tasks.discovery import discover
from oarlock.workers.messages import CheckResults


def open_model(
    spec: LoadSpec, folder: Path, earlier: CheckResults | None
) -> tuple[Model, CheckResults, bool]:
    """The model, its check results, and whether those are new.

    `earlier` results are reused where they hold for this runtime and device.
    """
    if earlier is not None:
        with suppress(LoadError):
            model = Model(as_checked(spec, earlier))
            now, then = model.describe(), earlier.report.description
            if (now.details["runtime"], now.device) == (then.details["runtime"], then.device):
                task, _ = discover(Export(folder, spec.files.graph, spec.manifest, now), with_examples=False)
                # The task is made anew, since it holds paths into the private copy.
                return model, replace(earlier, task=task), False
            del model
    model = Model(spec)
    task, examples = discover(Export(folder, spec.files.graph, spec.manifest, model.describe()), True)
    known = _worth_keeping(model.plain.describe())
    if may_simplify(spec) and (own := model.describe()).device == "cpu" and _may_convolve(own):
        with suppress(LoadError, OSError):
            simpler, report, sample = _simplified(model, known, spec, folder / "golden", examples)
            return simpler, CheckResults(report, sample, task, known, is_simplified=True), True
    return (
        model,
        CheckResults(*check_model(model, spec.manifest, folder / "golden", examples), task, known),
        True,
    )


def as_checked(spec: LoadSpec, checked: CheckResults) -> LoadSpec:
    return replace(spec, known=checked.known, simplified=checked.is_simplified and may_simplify(spec))


def _simplified(
    model: Model, known: Description | None, spec: LoadSpec, golden: Path, examples: Sequence[Tensors]
) -> tuple[Model, Report, Tensors]:
    """Raises `LoadError` where there is no such graph, or it does not answer as `model` does."""
    done, simpler = simplification(spec), Model(replace(spec, simplified=True))
    reference = make_reference(model.run, model.describe(), real_inputs(model, golden, examples))
    difference = largest_difference(simpler.run, reference)
    report, sample = check_model(simpler, spec.manifest, golden, examples)
    note = f"Its graph is simplified ({done}), and agreed with the file's own within {difference:.1e}."
    description = replace(report.description, notes=(*report.description.notes, note))
    # Open it afresh, since the checks' odd samples have also loaded the file's own graph.
    lean = Model(replace(spec, simplified=True, known=known))
    return lean, replace(report, description=description), sample


def _may_convolve(description: Description) -> bool:
    """Text and table models skip the rewriting, and the import that it takes."""
    return any(spec.shape is None or len(spec.shape) > 2 for spec in description.inputs)


def _worth_keeping(own: Description) -> Description | None:
    """The description to cache, without its long hints. None where a load needs the graph itself."""
    has_categories = any(hint.encoders or hint.words for hint in own.graph.hints.values())
    if has_categories or any(spec.is_wide or spec.product_width for spec in own.inputs):
        return None
    return replace(own, graph=replace(own.graph, hints={}))
