"""A model's signature, and a whole request checked against it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, TooLarge, quote, suggest
from oarlock.spec.dense_inputs import bind_dense
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.limits import Limit
from oarlock.spec.sparse_inputs import bind_sparse, from_raw_pair, raw_pair
from oarlock.spec.tensors import DTYPES, Coo, Tensor, Tensors, dense_bytes, stored_bytes


def about_input(name: str, error: InvalidInput | TooLarge) -> InvalidInput | TooLarge:
    return type(error)(f"Input {quote(name)}: {error}")


class Signature:
    def __init__(
        self, inputs: Sequence[InputSpec], outputs: Sequence[OutputSpec], optional: Sequence[InputSpec] = ()
    ) -> None:
        self.inputs = {spec.name: spec for spec in inputs}
        self.optional = {spec.name: spec for spec in optional}
        """The inputs that a request may leave out. They are in neither `inputs` nor `raw_inputs`."""
        self.outputs = {spec.name: spec for spec in outputs}
        self.raw_inputs = {
            raw.name: raw
            for spec in inputs
            for raw in (raw_pair(spec, spec.sparse) if spec.sparse else [spec])
        }
        """The inputs for a protocol with no sparse type: each sparse one is its two raw tensors."""

    def input(self, name: str) -> InputSpec:
        spec = self.inputs.get(name) or self.raw_inputs.get(name) or self.optional.get(name)
        if spec is None:
            raise InvalidInput(
                f"The model has no input {quote(name)}; {suggest(name, self.inputs | self.optional)}"
            )
        return spec

    def dtype_of(self, name: str) -> np.dtype[Any]:
        return DTYPES[self.input(name).dtype]

    def only_input(self) -> str:
        if len(self.inputs) != 1:
            raise InvalidInput(f"The model has the inputs {list(self.inputs)}, so each must be sent by name.")
        return next(iter(self.inputs))

    def check_outputs(self, wanted: Sequence[str]) -> None:
        for name in wanted:
            if name not in self.outputs:
                raise InvalidInput(f"The model has no output {quote(name)}; {suggest(name, self.outputs)}")

    def bind(self, given: Tensors, limit: Limit) -> dict[str, Tensor]:
        """The checked tensors, in the model's order. COO stays sparse, also for a dense input."""
        if given.keys() != self.inputs.keys():
            self._check_names(given)
        size = 0
        for name, tensor in given.items():
            size += self._expanded_bytes(name, tensor)
        limit.check(size, "The request's tensors")

        bound: dict[str, Tensor] = {}
        chosen = {name: spec for name, spec in self.optional.items() if name in given}
        for name, spec in (self.inputs | chosen).items():
            tensor, source = given[name], spec.sparse
            try:
                if source is None:
                    bound[name] = bind_dense(tensor, spec)
                    continue
                if source.indices in given:
                    tensor = from_raw_pair(given[source.indices], tensor, spec, source)
                bound[name] = bind_sparse(tensor, spec, source, limit)
            except (InvalidInput, TooLarge) as error:
                raise about_input(name, error) from None
        return bound

    def _check_names(self, given: Tensors) -> None:
        for name in given:
            self.input(name)
        for name in self.inputs:
            if name not in given:
                raise InvalidInput(f"Input {name!r} is missing; the model takes {list(self.inputs)}.")

    def _expanded_bytes(self, name: str, tensor: Tensor) -> int:
        spec = self.input(name)
        dtype = DTYPES[spec.dtype]
        if spec.sparse and isinstance(tensor, Coo):
            return tensor.indices.size * 8 + tensor.values.size * dtype.itemsize
        size = dense_bytes(tensor.shape, dtype)
        return max(size, stored_bytes(tensor)) if dtype.hasobject else size
