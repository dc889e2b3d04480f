"""An ONNX model's structure, with attributes and constants as plain Python values."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, numpy_helper

from oarlock.errors import LoadError
from oarlock.spec.description import Shape
from oarlock.spec.tensors import Array

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE)
_LABEL_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.STRING)
_SMALL_TYPES = (*FLOAT_TYPES, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
_MOST_ELEMENTS = 64


class Constant:
    def __init__(self, proto: TensorProto) -> None:
        self.proto, self.name, self.shape = proto, proto.name, tuple(proto.dims)

    def elements(self, most: int = _MOST_ELEMENTS) -> tuple[Any, ...] | None:
        """Only of a small tensor, such as a list of axes."""
        if self.proto.data_type not in _SMALL_TYPES or self.proto.external_data or prod(self.shape) > most:
            return None
        try:
            return tuple(numpy_helper.to_array(self.proto).ravel().tolist())
        except ValueError:  # It lacks its data, which ONNX Runtime allows where nothing reads it.
            return None

    def labels(self) -> list[int] | list[str]:
        """Of a tensor of strings or integers, however long."""
        most = prod(self.shape) if self.proto.data_type in _LABEL_TYPES else _MOST_ELEMENTS
        return list(map(_text, self.proto.string_data)) or list(self.elements(most) or ())

    def floats(self, folder: Path) -> Array | None:
        """Of a float32 or float64 tensor, however large. Its external data lies in `folder`."""
        if self.proto.data_type not in FLOAT_TYPES:
            return None
        if not self.proto.external_data:
            return np.asarray(numpy_helper.to_array(self.proto))
        # The onnx package would copy it into the model, and refuses a file behind a link.
        where = onnx.external_data_helper.ExternalDataInfo(self.proto)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.proto.data_type)
        flat = np.fromfile(folder / where.location, dtype, prod(self.shape), offset=where.offset or 0)
        return flat.reshape(self.shape)


class Operator:
    def __init__(self, proto: onnx.NodeProto, caller: "Operator | None") -> None:
        """In a function, an attribute may stand for one of its `caller`."""
        self.proto, self._caller = proto, caller
        self.name, self.kind, self.domain = proto.name, proto.op_type, proto.domain
        self.inputs, self.outputs = tuple(proto.input), tuple(proto.output)
        self.attributes: dict[str, AttributeProto] = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                self.attributes[attribute.name] = attribute
            elif caller and attribute.ref_attr_name in caller.attributes:
                self.attributes[attribute.name] = caller.attributes[attribute.ref_attr_name]

    def get(self, name: str, default: Any = None) -> Any:
        if (attribute := self.attributes.get(name)) is None:
            return default
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return _text(value)
            case AttributeProto.STRINGS:
                return list(map(_text, value))
            case AttributeProto.TENSOR:
                return Constant(value)
            case AttributeProto.GRAPH:
                return OnnxGraph(value, self._caller)
            case AttributeProto.SPARSE_TENSOR:
                return []
        return value

    def floats(self, name: str) -> Array:
        return np.fromiter(self.attributes[name].floats if name in self.attributes else (), np.float32)

    def reads(self) -> set[str]:
        """Its inputs, and every name that its subgraphs use."""
        names = set(self.inputs)
        for graph in self.subgraphs():
            names.update((name for name, _ in graph.outputs), *(inner.reads() for inner in graph.operators))
        return names

    def subgraphs(self) -> list["OnnxGraph"]:
        return [self.get(name) for name, each in self.attributes.items() if each.type == AttributeProto.GRAPH]


class OnnxGraph:
    def __init__(self, proto: onnx.GraphProto, caller: Operator | None = None) -> None:
        self.proto = proto
        self.operators = [Operator(node, caller) for node in proto.node]
        self.inputs = dict(map(_declared, proto.input))
        """None is an unknown rank, which ONNX Runtime shows as a scalar."""
        self.outputs = list(map(_declared, proto.output))

    def initializers(self) -> Iterator[Constant]:
        return map(Constant, self.proto.initializer)


class OnnxFile:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto, self.graph = proto, OnnxGraph(proto.graph)
        self.functions = {(each.domain, each.name): each for each in proto.functions}
        self.metadata = {_text(entry.key): _text(entry.value) for entry in proto.metadata_props}
        self.opset = max((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=0)

    @cached_property
    def operators(self) -> list[Operator]:
        """Those in subgraphs and functions too."""
        found = [*self.graph.operators, *(Operator(n, None) for f in self.proto.functions for n in f.node)]
        for operator in found:  # The loop also reaches what it appends.
            found += [inner for graph in operator.subgraphs() for inner in graph.operators]
        return found


def read_onnx(path: Path) -> OnnxFile:
    """With its weights, but without its external data."""
    try:
        return OnnxFile(onnx.ModelProto.FromString(path.read_bytes()))
    except DecodeError:
        raise LoadError(f"{path.name} is not an ONNX file, or is cut short.") from None


def read_outline(path: Path) -> OnnxFile:
    """Without its weights, so that they are not held twice while a runtime loads them."""
    file = read_onnx(path)
    inline = (op.get("value") for op in file.graph.operators if op.kind == "Constant")
    for weight in (*file.graph.initializers(), *(each for each in inline if isinstance(each, Constant))):
        if weight.proto.data_type not in _LABEL_TYPES and prod(weight.shape) > _MOST_ELEMENTS:
            for name in ("raw_data", "float_data", "double_data", "int32_data"):
                weight.proto.ClearField(name)
    # Protobuf frees a message's memory only as a whole.
    return OnnxFile(onnx.ModelProto.FromString(file.proto.SerializeToString()))


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def _declared(value: onnx.ValueInfoProto) -> tuple[str, Shape | None]:
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    sizes = tuple(
        max(dim.dim_value, -1) if dim.HasField("dim_value") else -1 for dim in kind.tensor_type.shape.dim
    )
    return value.name, sizes if kind.tensor_type.HasField("shape") else None
