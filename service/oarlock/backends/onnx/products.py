"""An ONNX graph, split after the matrix products that read its wide inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from oarlock.backends.onnx.graph import Constant, OnnxFile, Operator
from oarlock.backends.onnx.rewriting import Feed, identity, rewritten, with_coefficients
from oarlock.backends.products import Product
from oarlock.spec.description import InputSpec
from oarlock.spec.tensors import Array

_FLOAT_TYPES = (1, 11)
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_MOST_CLASSES = 4096  # A classifier is left with a square matrix of this side.


class _OtherUse(Exception):
    """The graph needs the input dense."""


@dataclass(slots=True)
class _Cut:
    products: list[Product] = field(default_factory=list)
    nodes: dict[Operator, bytes | None] = field(default_factory=dict)
    """What takes each operator's place, if anything."""


def split_graph(
    file: OnnxFile, folder: Path, wide: Sequence[InputSpec], optional: set[str]
) -> tuple[list[Product], bytes] | None:
    """The products, and the model that takes them. A request may replace the `optional` initializers."""
    splitter, whole, feeds = _Splitter(file, folder, optional), _Cut(), []
    for spec in wide:
        assert spec.shape is not None
        try:
            splitter.follow(spec, spec.name, None, cut := _Cut())
        except _OtherUse:
            continue
        whole.products += cut.products
        whole.nodes |= cut.nodes
        feeds += [Feed(each.result, each.weights.dtype.name, each.weights.shape[1]) for each in cut.products]
    if not whole.products:
        return None
    return whole.products, rewritten(file, whole.nodes, {each.input for each in whole.products}, feeds)


class _Splitter:
    def __init__(self, file: OnnxFile, folder: Path, optional: set[str]) -> None:
        graph, self._folder = file.graph, folder
        self._constants = {each.name: each for each in graph.initializers() if each.name not in optional}
        self._producers = {name: op for op in graph.operators for name in op.outputs}
        self._outputs = {name for name, _ in graph.outputs}
        self._readers: dict[str, list[Operator]] = defaultdict(list)
        for op in graph.operators:
            for name in op.reads():
                self._readers[name].append(op)

    def follow(self, spec: InputSpec, value: str, scale: Array | None, cut: _Cut) -> None:
        """`value` is the input with each column multiplied by `scale`."""
        if value in self._outputs:
            raise _OtherUse
        for op in self._readers[value]:
            if op.domain not in _DOMAINS or op.inputs[:1] != (value,):
                raise _OtherUse
            cut.nodes[op] = None
            if op.kind == "Identity" or (op.kind == "Cast" and op.get("to") in _FLOAT_TYPES):
                self.follow(spec, op.outputs[0], scale, cut)
            elif op.kind == "Scaler" and not op.floats("offset").any():
                self.follow(spec, op.outputs[0], op.floats("scale") * (1 if scale is None else scale), cut)
            else:
                product, cut.nodes[op] = self._product(spec, op)
                if scale is not None:
                    product = replace(product, weights=product.weights * scale[:, None])
                cut.products.append(product)

    def _product(self, spec: InputSpec, op: Operator) -> tuple[Product, bytes]:
        assert spec.shape is not None
        result, columns, bias = f"{op.outputs[0]}/sparse product", spec.shape[1], None
        if op.kind == "MatMul":
            weights = self._constant(op.inputs[1])
        elif op.kind == "Gemm" and not op.get("transA"):
            weights = self._constant(op.inputs[1]) * op.get("alpha", 1)
            weights = weights.T if op.get("transB") else weights
            bias = next(self._biases(op), None)
        elif op.kind in ("LinearClassifier", "LinearRegressor"):
            weights = op.floats("coefficients")
            if not weights.size or weights.size % columns:
                raise _OtherUse
            weights = weights.reshape(-1, columns).T
        else:
            raise _OtherUse
        if weights.ndim != 2 or len(weights) != columns:
            raise _OtherUse
        if op.kind == "LinearRegressor" and op.get("post_transform", "NONE") == "NONE":
            bias = op.floats("intercepts") if "intercepts" in op.attributes else None
        elif op.kind.startswith("Linear"):
            if weights.shape[1] > _MOST_CLASSES:
                raise _OtherUse
            # The op stays, for its intercepts, its transform and its labels, and passes the scores through.
            node = with_coefficients(op, result, np.eye(weights.shape[1], dtype=np.float32))
            return Product(spec.name, result, weights, takes_infinity=False), node
        return Product(spec.name, result, weights, bias), identity(result, op.outputs[0])

    def _biases(self, gemm: Operator) -> Iterator[Array]:
        for name in filter(None, gemm.inputs[2:]):
            yield self._constant(name) * gemm.get("beta", 1)

    def _constant(self, name: str) -> Array:
        op = self._producers.get(name)
        if op and op.kind in ("Identity", "Transpose"):
            array = self._constant(op.inputs[0])
            return array.transpose(op.get("perm")) if op.kind == "Transpose" else array
        stored = op.get("value") if op and op.kind == "Constant" else self._constants.get(name)
        found = stored.floats(self._folder) if isinstance(stored, Constant) else None
        if found is None:
            raise _OtherUse
        return found
