"""Find the output that a task reads, and check what it holds."""

from collections.abc import Sequence

from oarlock.spec.description import OutputSpec
from oarlock.tasks.base import Export
from oarlock.tasks.pictures.task import Unfit


def named_output(export: Export, names: Sequence[str]) -> OutputSpec | None:
    """The first that the model has, under its file's name or model.yaml's."""
    by_name = {spec.name: spec for spec in export.description.outputs}
    return next(filter(None, (by_name.get(name) or export.output(name) for name in names)), None)


def row_output(export: Export, names: Sequence[str], what: str) -> OutputSpec:
    """The output with a row of floats for each picture. `names` decide among several."""
    rows = [spec for spec in export.description.outputs if _is_row(spec)]
    if (named := named_output(export, names)) and named in rows:
        return named
    if len(rows) != 1:
        choice = f" (`rename` the right one to {names[0]!r})" if rows else ""
        raise Unfit(f"one output of floats with {what}{choice}, and {listed(export)}")
    return rows[0]


def listed(export: Export) -> str:
    outputs = (f"{spec.name!r} {spec.dtype} {list(spec.shape or ())}" for spec in export.description.outputs)
    return f"the model gives {', '.join(outputs)}"


def check_classes(classes: int, labels: Sequence[str] | None, output: OutputSpec) -> None:
    if labels and classes not in (-1, len(labels)):
        raise Unfit(f"a label for each of the {classes} classes of {output.name!r}, and has {len(labels)}")


def _is_row(spec: OutputSpec) -> bool:
    """Pooled features often keep sides of 1, as in [N, C, 1, 1]."""
    long_sides = [side for side in (spec.shape or ())[1:] if side != 1]
    return spec.dtype.startswith("float") and len(long_sides) <= 1
