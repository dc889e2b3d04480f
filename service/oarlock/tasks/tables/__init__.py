"""Rows of a table, for any model with an input for each column or with one matrix."""

from typing import Any

from oarlock.errors import LoadError, quote
from oarlock.spec.description import Hint, InputSpec, OutputSpec
from oarlock.tasks.base import Export, Task
from oarlock.tasks.labels import given_labels
from oarlock.tasks.tables.categories import Categories
from oarlock.tasks.tables.columns import Columns
from oarlock.tasks.tables.examples import example_tables
from oarlock.tasks.tables.task import Classes, ClassifyRows, TableTask

# The names that skl2onnx and onnxmltools give.
_PROBABILITIES = ("probabilities", "output_probability")
_VERDICTS = ("label", "output_label")


def find(export: Export) -> Task[Any] | None:
    inputs = export.description.inputs
    columns = _columns(inputs, export.manifest.columns)
    if columns is None:
        return None
    classes = _classes(export)
    hints = (export.description.graph.hints.get(spec.name, Hint()) for spec in inputs)
    categories = {
        place + column: Categories(encoder)
        for place, hint in enumerate(hints)
        for column, encoder in hint.encoders.items()
        if not columns.any_width
    }
    if classes is None:
        return TableTask(inputs, columns, categories)
    return ClassifyRows(inputs, columns, categories, classes, example_tables(export.description, columns))


def _width(spec: InputSpec) -> int | None:
    """How many columns the input holds, -1 for any number, or None where it cannot hold rows."""
    if spec.sparse or spec.ragged or spec.image or spec.shape is None or len(spec.shape) not in (1, 2):
        return None
    if len(spec.shape) == 1:  # One of a fixed length is a vector, and not a column.
        return 1 if spec.shape[0] in (-1, 1) else None
    return spec.shape[1] or None


def _columns(inputs: tuple[InputSpec, ...], names: tuple[str, ...] | None) -> Columns | None:
    widths = [_width(spec) for spec in inputs]
    width = widths[0] if len(inputs) == 1 else None
    if names is not None:
        if width is None:
            raise LoadError("model.yaml: columns: it is for a model whose one input is a matrix.")
        if not names or width not in (-1, len(names)):
            raise LoadError(f"model.yaml: columns: there are {len(names)}, but the input has {width}.")
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise LoadError(f"model.yaml: columns: {quote(twice)} is there twice.")
        return Columns(names, (inputs[0].dtype,) * len(names))
    if set(widths) == {1}:
        return Columns(
            tuple(spec.name for spec in inputs),
            tuple(spec.dtype for spec in inputs),
            is_one_input=len(inputs) == 1,
        )
    if width is None:
        return None
    return Columns(None, (inputs[0].dtype,) * abs(width), any_width=width == -1)


def _classes(export: Export) -> Classes | None:
    """None unless the export or model.yaml says that this is a classifier."""
    manifest, description = export.manifest, export.description
    verdict = next(filter(None, map(export.output, _VERDICTS)), None)
    named = next(filter(None, map(export.output, _PROBABILITIES)), None)
    own_labels = description.details.get("classes")
    is_asked = manifest.task == "classify" or manifest.labels is not None
    if manifest.task not in ("auto", "classify") or not (is_asked or own_labels or (named and verdict)):
        return None
    tables = [spec for spec in description.outputs if _has_classes(spec)]
    scores = named if named in tables else tables[0] if len(tables) == 1 else None
    if scores is None:
        if is_asked:
            raise LoadError(
                "model.yaml: to classify rows, the model needs one output of shape [rows, classes]."
            )
        return None
    count = scores.shape[1] if scores.shape else -1
    labels = given_labels(export)
    if labels and count not in (-1, len(labels)):
        raise LoadError(
            f"model.yaml: labels: there are {len(labels)}, but {scores.name} has {count} classes."
        )
    if labels is None and own_labels and count in (-1, len(own_labels)):
        labels = list(map(str, own_labels))
    return Classes(scores.name, labels, verdict.name if verdict else None, scores.last_op)


def _has_classes(spec: OutputSpec) -> bool:
    shape = spec.shape or ()
    return spec.dtype.startswith("float") and len(shape) == 2 and shape[1] != 1
