"""An ONNX graph, split after the matrix products that read its wide inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from oarlock.backends.onnx.graph import FLOAT_TYPES, Constant, OnnxFile, Operator
from oarlock.backends.products import NeedsDense, Product
from oarlock.spec.description import InputSpec
from oarlock.spec.tensors import Array

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_MOST_CLASSES = 4096  # A classifier is left with a square matrix of this side.


@dataclass(slots=True)
class _Cut:
    products: list[Product] = field(default_factory=list)
    nodes: dict[Operator, NodeProto | None] = field(default_factory=dict)
    """What takes each operator's place, if anything."""


def split_graph(
    file: OnnxFile, folder: Path, wide: Sequence[InputSpec], optional: set[str]
) -> tuple[list[Product], bytes] | None:
    """The products, and the model that takes them. A request may replace the `optional` initializers."""
    splitter, whole = _Splitter(file, folder, optional), _Cut()
    for spec in wide:
        assert spec.shape is not None
        try:
            splitter.follow(spec, spec.name, None, cut := _Cut())
        except NeedsDense:
            continue
        whole.products += cut.products
        whole.nodes |= cut.nodes
    if not whole.products:
        return None
    return whole.products, _rest(file, whole)


def _rest(file: OnnxFile, cut: _Cut) -> bytes:
    """The products are inputs in place of the wide ones, and the weights that only they read are gone."""
    graph, nodes = file.graph.proto, []
    read = {name for name, _ in file.graph.outputs}
    for op in reversed(file.graph.operators):
        if op in cut.nodes:
            nodes.append(cut.nodes[op])
        elif not read.isdisjoint(op.outputs):
            nodes.append(op.proto)
            read |= op.reads()
    gone = ({each.name for each in graph.initializer} - read) | {each.input for each in cut.products}
    feeds = [
        helper.make_tensor_value_info(
            each.result, helper.np_dtype_to_tensor_dtype(each.weights.dtype), [None, each.weights.shape[1]]
        )
        for each in cut.products
    ]
    rest = helper.make_graph(
        [node for node in reversed(nodes) if node is not None],
        graph.name,
        [*(each for each in graph.input if each.name not in gone), *feeds],
        graph.output,
        [each for each in graph.initializer if each.name not in gone],
        sparse_initializer=graph.sparse_initializer,
    )
    file.proto.graph.CopyFrom(rest)
    return bytes(file.proto.SerializeToString())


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
            raise NeedsDense
        for op in self._readers[value]:
            if op.domain not in _DOMAINS or op.inputs[:1] != (value,):
                raise NeedsDense
            cut.nodes[op] = None
            if op.kind == "Identity" or (op.kind == "Cast" and op.get("to") in FLOAT_TYPES):
                self.follow(spec, op.outputs[0], scale, cut)
            elif op.kind == "Scaler" and not op.floats("offset").any():
                self.follow(spec, op.outputs[0], op.floats("scale") * (1 if scale is None else scale), cut)
            else:
                product, cut.nodes[op] = self._product(spec, op)
                if scale is not None:
                    product = replace(product, weights=product.weights * scale[:, None])
                cut.products.append(product)

    def _product(self, spec: InputSpec, op: Operator) -> tuple[Product, NodeProto]:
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
                raise NeedsDense
            weights = weights.reshape(-1, columns).T
        else:
            raise NeedsDense
        if weights.ndim != 2 or len(weights) != columns:
            raise NeedsDense
        if op.kind == "LinearRegressor" and op.get("post_transform", "NONE") == "NONE":
            bias = op.floats("intercepts") if "intercepts" in op.attributes else None
        elif op.kind.startswith("Linear"):
            if weights.shape[1] > _MOST_CLASSES:
                raise NeedsDense
            # The op stays, for its intercepts, its transform and its labels, and passes the scores through.
            node = helper.make_node(op.kind, [result], op.outputs, op.name, domain=op.domain)
            unit = node.attribute.add(name="coefficients", type=AttributeProto.FLOATS)
            for row in np.eye(weights.shape[1], dtype=np.float32):  # As one list, it would be large.
                unit.floats.extend(row.tolist())
            node.attribute.extend(each for name, each in op.attributes.items() if name != "coefficients")
            return Product(spec.name, result, weights, takes_infinity=False), node
        return Product(spec.name, result, weights, bias), helper.make_node(
            "Identity", [result], op.outputs[:1]
        )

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
            raise NeedsDense
        return found
