"""The matrix products that read a Paddle program's wide inputs."""

from oarlock.backends.paddle.graph import Op
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.products import NeedsDense, Product
from oarlock.spec.tensors import Array

_PRODUCTS = ("matmul", "mul", "fc", "linear", "linear_v2")
_FLOATS = ("float32", "float64")


def find_products(model: PaddleModel, name: str) -> list[Product]:
    """None at all, if the program has any other use for the input."""
    try:
        return _follow(model, name, model.graph.inputs[name])
    except NeedsDense:
        return []


def _follow(model: PaddleModel, name: str, value: str) -> list[Product]:
    graph, products = model.graph, []
    if value in graph.outputs.values():
        raise NeedsDense
    for op in graph.consumers[value]:
        if op.inputs[0] != value or not op.outputs or graph.values[op.outputs[0]].dtype not in _FLOATS:
            raise NeedsDense
        keeps_shape = graph.shape(op.outputs[0]) == graph.shape(value)
        if op.kind in ("assign", "cast", "flatten") and keeps_shape:
            products += _follow(model, name, op.outputs[0])
        elif op.kind in _PRODUCTS:
            products.append(_product(model, name, op))
        else:
            raise NeedsDense
    return products


def _product(model: PaddleModel, name: str, op: Op) -> Product:
    graph, attrs = model.graph, {key.lower(): value for key, value in op.attrs.items()}
    # A legacy `fc` lists its operands by name, with the bias first.
    given = (*op.slots["W"], *op.slots.get("Bias", ())) if "W" in op.slots else op.inputs[1:]
    weights, *bias = (_parameter(model, value) for value in given if graph.values[value].dtype != "none")
    if attrs.get("transpose_y") or attrs.get("trans_y") or attrs.get("transpose_weight"):
        weights = weights.T
    activation = attrs.get("activation_type") or None
    if attrs.get("transpose_x") or activation not in (None, "relu"):
        raise NeedsDense
    if weights.ndim != 2 or len(weights) != graph.shape(op.inputs[0])[1]:
        raise NeedsDense
    weights *= attrs.get("alpha", 1)
    return Product(name, op.outputs[0], weights, bias[0] if bias else None, relu=bool(activation))


def _parameter(model: PaddleModel, value: str) -> Array:
    name = next((name for name, each in model.graph.parameters.items() if each == value), None)
    if name is None or model.graph.values[value].dtype not in _FLOATS:
        raise NeedsDense
    return model.weights.read(name)
