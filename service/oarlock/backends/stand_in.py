"""Another runtime or graph in the place of a file's own. Callers see the own one's signature and errors."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from oarlock.backends.base import Backend
from oarlock.errors import LoadError
from oarlock.host.memory import own_bytes
from oarlock.spec.description import Description
from oarlock.spec.tensors import Outputs, Tensor, Tensors

_OF_THE_FILE = ("quantization", "classes", "metadata")


class Declined(Exception):
    """A runtime would answer this input, but perhaps not as the file's own would."""


class StandIn:
    def __init__(
        self,
        name: str,
        open_own: Callable[[], Backend],
        open_other: Callable[[], Backend],
        known: Description | None,
    ) -> None:
        self._refusal = f"model.yaml: runtime: {name} cannot be honoured."
        self._open_own = open_own
        self._own: Backend | None = None
        """Opened only if an input needs it, since it holds a second copy of the weights."""
        self.own_bytes = 0
        # Paddle must not run twice at once, and keeps its caches for each thread.
        self._own_thread = ThreadPoolExecutor(1)
        self._has_answered = False
        self._fault: str | None = None
        own = known or open_own().describe()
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
            side_by_side=other.side_by_side,
            details=details | {"runtime": other.details["runtime"]},
        )

    def describe(self) -> Description:
        if self._fault and not self._has_answered:
            raise LoadError(f"{self._refusal} It fails where the file's own runtime does not: {self._fault}")
        return self._description

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        """Whatever the other runtime fails on or declines, the file's own answers or refuses."""
        fault = None
        if all(map(_is_ordinary, inputs.values())):
            try:
                outputs = self._other.run(inputs, beside)
            except Declined:
                pass
            except Exception as error:
                fault = str(error)
            else:
                self._has_answered = True
                return outputs
        outputs = self._own_thread.submit(self._run_own, inputs).result()
        self._fault = self._fault or fault
        return outputs

    def _run_own(self, inputs: Tensors) -> Outputs:
        if self._own is None:
            before = own_bytes()
            self._own = self._open_own()
            self.own_bytes = max(own_bytes() - before, 0)
        return self._own.run(inputs)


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
