"""Finds an input that runs, for a model that comes with none."""

import re
from collections.abc import Iterator

import numpy as np

from oarlock.checks.independence import Run
from oarlock.errors import LoadError, OarlockError
from oarlock.spec.description import Description
from oarlock.spec.samples import guess_shapes, make_sample, with_words
from oarlock.spec.tensors import Tensors

# Words in a runtime's message which say that no other input would have fared better.
_FAULT_OF_THE_RUNTIME = re.compile(
    r"\b(CUDA|CUDNN|CUBLAS|TensorRT|oneDNN|dnnl|Unimplemented)|kernel\b.* not (been )?registered",
    re.IGNORECASE,
)


def warm_up(run: Run, description: Description) -> tuple[Tensors | None, str | None]:
    """A sample that ran, and a note. Raises `LoadError` where the runtime is at fault, and not the guess."""
    failures: list[str] = []
    inputs, hints = description.inputs, description.graph.hints
    guesses = [make_sample(inputs, shapes) for shapes in guess_shapes(inputs, hints)]
    # Most failures are those of a wrong shape, so every shape has its turn before other values do.
    tamer = (each for guess in guesses for each in _other_values(description, guess))
    for sample, values in (*((guess, None) for guess in guesses), *tamer):
        try:
            run(sample)
        except OarlockError as error:
            shapes = {name: list(tensor.shape) for name, tensor in sample.items()}
            failures.append(f"{shapes}. {error}")
        else:
            return (
                sample,
                values and f"Warmed up with {values}, because the first guess failed: {failures[0]}",
            )
    if all(map(_FAULT_OF_THE_RUNTIME.search, failures)):
        raise LoadError(f"The warm-up run failed in the runtime, on inputs of shape {failures[0]}")
    advice = "set `warmup_shape` or `range` in model.yaml, or add a golden case"
    return None, f"Not warmed up, because no guessed input ran ({advice}). The first guess was {failures[0]}"


def _other_values(description: Description, guess: Tensors) -> Iterator[tuple[Tensors, str]]:
    inputs, hints = description.inputs, description.graph.hints
    if any(hint.words for hint in hints.values()):
        yield with_words(guess, inputs, hints, 0), "the model's own ids and words"
    # 1 is safe as a divisor, a scale or a size.
    free = [spec.name for spec in inputs if not (spec.range or spec.stays_sparse or spec.dtype == "string")]
    if free:
        yield {**guess, **{name: np.ones(guess[name].shape, guess[name].dtype) for name in free}}, "ones"
