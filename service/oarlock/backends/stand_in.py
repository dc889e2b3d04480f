"""Another runtime in the place of a file's own. Callers see the signature and the errors of the own one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oarlock.backends.base import Backend
from oarlock.errors import LoadError
from oarlock.spec.description import Description
from oarlock.spec.tensors import Outputs, Tensor, Tensors

_OF_THE_FILE = ("quantization", "classes", "metadata")


class Declined(Exception):
    """A runtime would answer this input, but perhaps not as the file's own would."""


class StandIn:
    def __init__(self, name: str, open_own: Callable[[], Backend], open_other: Callable[[], Backend]) -> None:
        self._refusal = f"model.yaml: runtime: {name} cannot be honoured."
        self._open_own = open_own
        self._own: Backend | None = None
        """Opened again only if an input needs it, since it holds a second copy of the weights."""
        self._has_answered = False
        self._fault: str | None = None
        own = open_own().describe()
        try:
            if any(spec.stays_sparse for spec in own.inputs):
                raise LoadError("The model has a sparse input.")
            self._other = open_other()
            other = self._other.describe()
            _check_signature(own, other)
        except LoadError as error:
            raise LoadError(f"{self._refusal} {error}") from None
        details = {key: own.details[key] for key in _OF_THE_FILE if key in own.details}
        self._description = replace(
            own,
            device=other.device,
            notes=other.notes,
            row_step=other.row_step,
            details=details | {"runtime": other.details["runtime"]},
        )

    def describe(self) -> Description:
        if self._fault and not self._has_answered:
            raise LoadError(f"{self._refusal} It fails where the file's own runtime does not: {self._fault}")
        return self._description

    def run(self, inputs: Tensors) -> Outputs:
        """Whatever the other runtime fails on or declines, the file's own answers or refuses."""
        fault = None
        if all(map(_is_ordinary, inputs.values())):
            try:
                outputs = self._other.run(inputs)
            except Declined:
                pass
            except Exception as error:
                fault = str(error)
            else:
                self._has_answered = True
                return outputs
        self._own = self._own or self._open_own()
        outputs = self._own.run(inputs)
        self._fault = self._fault or fault
        return outputs


def _is_ordinary(tensor: Tensor) -> bool:
    """Runtimes differ over empty tensors, and over whether a NaN survives a ReLU or a maximum."""
    if not isinstance(tensor, np.ndarray) or not tensor.size:
        return False
    return tensor.dtype.kind != "f" or bool(np.isfinite(tensor).all())


def _check_signature(own: Description, other: Description) -> None:
    for side, ours, theirs in (("input", own.inputs, other.inputs), ("output", own.outputs, other.outputs)):
        dtypes = {spec.name: spec.dtype for spec in theirs}
        for spec in ours:
            if dtypes.get(spec.name) != spec.dtype:
                raise LoadError(f"It does not find the {side} {spec.name!r} as {spec.dtype}.")
