"""A program's sparse ops as calls of Oarlock's kernels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends import sparse
from oarlock.backends.paddle.builders import shows_given_order
from oarlock.backends.paddle.engine import CannotRun
from oarlock.backends.paddle.graph import SPARSE_CONV, SPARSE_POOL, SPARSE_TENSOR, TO_DENSE, Op
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.sparse import SparseTensor
from oarlock.spec.tensors import Array

SAMPLES = "samples"
"""Stands among the values for the run's number of samples, which is None to keep the export's."""


@dataclass(frozen=True, slots=True)
class SparseStep:
    inputs: tuple[str, ...]
    output: str
    call: Callable[..., Any]

    def run(self, values: dict[str, Any]) -> dict[str, Any]:
        return {self.output: self.call(*(values[value] for value in self.inputs))}


def compile_steps(model: PaddleModel, ops: Sequence[Op]) -> list[SparseStep]:
    """Raises `CannotRun`, naming the op, unless all of them can be run."""
    return list(_Compiler(model).steps(ops))


class _Compiler:
    def __init__(self, model: PaddleModel) -> None:
        self._graph, self._weights = model.graph, model.weights
        self._parameters = {value: name for name, value in model.graph.parameters.items()}
        self._built = {source.tensor for source in model.sparse_inputs}
        self._threads = model.options.threads
        self._folded: set[Op] = set()

    def steps(self, ops: Sequence[Op]) -> Iterator[SparseStep]:
        for op in ops:
            if op not in self._folded:
                yield self._step(op)

    def _step(self, op: Op) -> SparseStep:
        graph, attrs, x, out = self._graph, op.attrs, op.inputs[:1], op.outputs[0]
        if op.kind not in _KINDS:
            raise CannotRun(f"it does not have the op {op.kind}")
        if any(graph.is_read(value) for value in op.outputs[1:]):
            raise CannotRun(f"the program reads a by-product of {op.kind}")
        if op.kind == SPARSE_TENSOR:
            return self._builder(op)
        if op.kind == SPARSE_CONV:
            return self._conv(op)
        if op.kind == SPARSE_POOL:
            pool = partial(sparse.max_pool, kernel=attrs["kernel_sizes"], threads=self._threads)
            return SparseStep(x, out, partial(pool, **_geometry(op)))
        if op.uses_batch_statistics:
            scale, shift = (self._parameter(op, position) for position in (3, 4))
            return SparseStep(
                x, out, partial(sparse.batch_norm, scale=scale, shift=shift, epsilon=attrs["epsilon"])
            )
        if affine := self._affine(op):
            return SparseStep(x, out, partial(sparse.scale_shift, scale=affine[0], shift=affine[1]))
        if op.kind == "leaky_relu_coo_sp":
            return SparseStep(x, out, partial(sparse.leaky_relu, slope=attrs["alpha"]))
        if op.kind == "indices_sp":
            return SparseStep(x, out, partial(SparseTensor.indices, dtype=graph.values[out].dtype))
        return SparseStep(op.inputs, out, _PLAIN[op.kind])

    def _builder(self, op: Op) -> SparseStep:
        shape, dtype = op.attrs["shape"], self._graph.values[op.outputs[0]].dtype
        if dtype not in ("float32", "float64"):
            raise CannotRun(f"it does not have {op.kind} for {dtype}")
        if op.outputs[0] not in self._built and shows_given_order(self._graph, op):
            raise CannotRun(f"the program reads the entries of {op.kind} in the order that it made them")

        def build(values: Array, indices: Array, samples: int | None) -> SparseTensor:
            return SparseTensor.from_indices(
                indices, values, shape if samples is None else (samples, *shape[1:])
            )

        return SparseStep((*op.inputs, SAMPLES), op.outputs[0], build)

    def _conv(self, op: Op) -> SparseStep:
        """With the biases, frozen BatchNorms and ReLU that follow it folded in."""
        if op.attrs["groups"] != 1:
            raise CannotRun(f"it does not have {op.kind} with groups")
        stored, out = self._parameter(op, 1), op.outputs[0]
        weight, bias = stored.astype(np.float64), None
        while (follower := self._graph.sole_reader(out)) and (affine := self._affine(follower)):
            if any(map(self._graph.is_read, follower.outputs[1:])):
                break
            scale, shift = affine
            weight, bias = weight * scale, shift if bias is None else bias * scale + shift
            self._folded.add(follower)
            out = follower.outputs[0]
        options = {"subm": op.attrs["subm"], "threads": self._threads, **_geometry(op)}
        if follower and follower.kind == "relu_coo_sp":
            self._folded.add(follower)
            out, options["relu"] = follower.outputs[0], True
        try:
            conv = sparse.Conv(weight.astype(stored.dtype), bias, **options)
        except ValueError:
            raise CannotRun(f"it does not have {op.kind} with {_geometry(op)}") from None
        return SparseStep(op.inputs[:1], out, conv)

    def _affine(self, op: Op) -> tuple[Array, Array] | None:
        """The scale and shift per channel that a bias or a frozen BatchNorm comes to."""
        if op.kind == "add_coo_dense_sp":
            bias = self._parameter(op, 1).astype(np.float64)
            if bias.shape != self._graph.shape(op.inputs[0])[-1:]:
                raise CannotRun(f"it has {op.kind} only for a bias per channel")
            return np.ones_like(bias), bias
        if op.kind == "batch_norm_sp" and not op.uses_batch_statistics:
            mean, variance, scale, shift = (self._parameter(op, at).astype(np.float64) for at in range(1, 5))
            scale = scale / np.sqrt(variance + op.attrs["epsilon"])
            return scale, shift - mean * scale
        return None

    def _parameter(self, op: Op, position: int) -> Array:
        if not (name := self._parameters.get(op.inputs[position])):
            raise CannotRun(f"it has {op.kind} only with stored weights, and these are computed")
        return self._weights.read(name)


def _geometry(op: Op) -> dict[str, Any]:
    return {name: op.attrs[name] for name in ("strides", "paddings", "dilations")}


_PLAIN: dict[str, Callable[..., Any]] = {
    "add_coo_coo_sp": sparse.add,
    TO_DENSE: SparseTensor.to_dense,
    "relu6_coo_sp": sparse.relu6,
    "relu_coo_sp": sparse.relu,
    "values_coo_sp": lambda x: x.values,
}
_KINDS = {
    *_PLAIN,
    *(SPARSE_CONV, SPARSE_POOL, SPARSE_TENSOR),
    *("add_coo_dense_sp", "batch_norm_sp", "indices_sp", "leaky_relu_coo_sp"),
}
