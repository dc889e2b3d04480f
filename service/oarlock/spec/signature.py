"""A model's signature, and a whole request checked against it."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, TooLarge, about_input, quote, suggest
from oarlock.spec.coo import with_sparse_dims
from oarlock.spec.dense_inputs import bind_dense
from oarlock.spec.description import InputSpec, OutputSpec
from oarlock.spec.limits import Limit
from oarlock.spec.merging import merge_key
from oarlock.spec.ragged_inputs import bind_ragged, check_shared_offsets, from_offsets
from oarlock.spec.sparse_inputs import bind_sparse, from_raw_pair, raw_pair
from oarlock.spec.tensors import DTYPES, Coo, Ragged, Tensor, Tensors, dense_bytes, stored_bytes

_LEAST_SLICED_COLUMNS = 256  # With fewer, a request that is too long made dense has a reply that is too.


def _raw_tensors(spec: InputSpec) -> Sequence[InputSpec]:
    if spec.ragged:
        return replace(spec, ragged=None), InputSpec(spec.ragged.offsets, spec.ragged.dtype, (-1,))
    return raw_pair(spec, spec.sparse) if spec.sparse else [spec]


class Signature:
    def __init__(
        self, inputs: Sequence[InputSpec], outputs: Sequence[OutputSpec], optional: Sequence[InputSpec] = ()
    ) -> None:
        self.inputs = {spec.name: spec for spec in inputs}
        self.optional = {spec.name: spec for spec in optional}
        """The inputs that a request may leave out. They are in neither `inputs` nor `raw_inputs`."""
        self._every_input = self.inputs | self.optional
        self.outputs = {spec.name: spec for spec in outputs}
        self.raw_inputs = {raw.name: raw for spec in inputs for raw in _raw_tensors(spec)}
        """The inputs for a protocol with no sparse type: each sparse or ragged one is its two raw tensors."""
        self.rows_are_independent = False
        """Set once the checks at load have shown it. A long request of sparse rows can then run in slices."""
        self._has_ragged = any(spec.ragged for spec in inputs)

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
        size, sliced = 0, self.sliced(given)
        for name, tensor in given.items():
            size += self._expanded_bytes(name, tensor, name in sliced)
        limit.check(size, "The request's tensors")

        bound: dict[str, Tensor] = {}
        for name, spec in self._every_input.items():
            if name not in given:  # It is optional.
                continue
            tensor, source = given[name], spec.sparse
            try:
                if spec.ragged:
                    if spec.ragged.offsets in given:
                        tensor = from_offsets(tensor, given[spec.ragged.offsets], spec.ragged)
                    bound[name] = bind_ragged(tensor, spec, spec.ragged)
                    continue
                if isinstance(tensor, Ragged):
                    raise InvalidInput("the list is ragged, which needs `offsets:` for it in model.yaml.")
                if source is None:
                    bound[name] = tensor = bind_dense(tensor, spec)
                    if spec.product_width and isinstance(tensor, Coo):
                        bound[name] = with_sparse_dims(tensor, 2, limit)
                    continue
                if source.indices in given:
                    tensor = from_raw_pair(given[source.indices], tensor, spec, source)
                bound[name] = bind_sparse(tensor, spec, source, limit)
            except (InvalidInput, TooLarge) as error:
                raise about_input(name, error) from None
        if self._has_ragged:
            check_shared_offsets(bound, self.inputs)
        return bound

    def sliced(self, tensors: Tensors) -> list[str]:
        """The inputs whose sparse rows are made dense a few at a time."""
        if Coo not in map(type, tensors.values()) or not self.rows_are_independent:
            return []
        names = [
            name
            for name, tensor in tensors.items()
            if type(tensor) is Coo and prod(tensor.shape[1:]) >= _LEAST_SLICED_COLUMNS
            if not self.input(name).stays_sparse
        ]
        return names if self.optional.keys().isdisjoint(tensors) and merge_key(tensors)[1] is not None else []

    def _check_names(self, given: Tensors) -> None:
        for name in given:
            self.input(name)
        for name in self.inputs:
            if name not in given:
                raise InvalidInput(f"Input {name!r} is missing; the model takes {list(self.inputs)}.")

    def _expanded_bytes(self, name: str, tensor: Tensor, is_sliced: bool) -> int:
        spec = self.input(name)
        dtype = DTYPES[spec.dtype]
        if isinstance(tensor, Coo) and (spec.stays_sparse or is_sliced):
            size = tensor.indices.size * 8 + tensor.values.size * dtype.itemsize
            size = max(size, stored_bytes(tensor)) if dtype.hasobject else size
            if is_sliced:
                return size + dense_bytes(tensor.shape[1:], dtype)
            # Even an empty row has its place in the products, and an offset.
            return size + (prod(tensor.shape[:1]) * (spec.product_width * 4 + 8) if spec.product_width else 0)
        size = dense_bytes(tensor.shape, dtype)
        return max(size, stored_bytes(tensor)) if dtype.hasobject else size
