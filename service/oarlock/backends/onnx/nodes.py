"""An ONNX graph as the nodes that the graph guard knows."""

from collections.abc import Iterable
from typing import Any

from oarlock.backends.axes.nodes import Body, Net, Node, Ref, constant
from oarlock.backends.onnx.graph import Constant, OnnxFile, OnnxGraph, Operator
from oarlock.spec.description import Encoder, InputSpec

# For each rule, how many of an op's inputs it reads (None is all), and the ops.
_PLAIN: dict[tuple[str, int | None], str] = {
    ("copy", 1): "Cast CastLike Identity Optional OptionalGetElement",
    (
        "pointwise",
        1,
    ): "Abs Acos Acosh Asin Asinh Atan Atanh BiasGelu Binarizer BitwiseNot CategoryMapper Ceil "
    "Celu Cos Cosh DequantizeLinear Elu Erf Exp FastGelu Floor Gelu HardSigmoid HardSwish Imputer IsInf "
    "LabelEncoder LeakyRelu Log Mish MurmurHash3 Neg Not QLinearLeakyRelu QLinearSigmoid QuickGelu "
    "RegexFullMatch Relu RotaryEmbedding Round Scaler Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign "
    "Sqrt StringNormalizer Swish Tan Tanh ThresholdedRelu QLinearAdd QLinearMul IsNaN Reciprocal",
    ("pointwise", None): "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Clip Div Equal Greater "
    "GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu QuantizeLinear StringConcat Sub Sum "
    "Where Xor",
    ("rowwise", None): "AveragePool Conv ConvInteger ConvTranspose DeformConv DepthToSpace FusedConv "
    "GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNorm GroupNormalization "
    "InstanceNormalization LpPool LRN MaxPool QLinearAveragePool QLinearConv QLinearGlobalAveragePool "
    "SpaceToDepth Normalizer ZipMap",
    (
        "attention",
        None,
    ): "Attention EmbedLayerNormalization GroupQueryAttention MultiHeadAttention QAttention",
    ("whole", 1): "DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul Unique",
    ("random", 1): "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    ("resize", 1): "Resize Upsample",
    ("size", 1): "Size",
    ("one_hot", 1): "OneHotEncoder StringSplit Tokenizer",
}
_KINDS = {op: kind for kind, ops in _PLAIN.items() for op in ops.split()}
_ON_SIZES = {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide", "Equal": "equal"}
_ON_SIZES |= {"Where": "where"} | dict.fromkeys(
    ("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), "compare"
)
_WORDS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "pool_strings", "pool_int64s")
_CATEGORIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats", "keys_tensor")

Translation = tuple[str, int | None, dict[str, Any]]


def read_net(file: OnnxFile, inputs: Iterable[InputSpec]) -> Net:
    """`inputs` are those that requests in one batch may give."""
    shapes = {spec.name: spec.shape for spec in inputs}
    nodes = [node for node in _nodes(file.graph, file) if shapes.keys().isdisjoint(node.outputs)]
    return Net(nodes, shapes, _outputs(file.graph))


def _outputs(graph: OnnxGraph) -> list[str]:
    return [name for name, _ in graph.outputs]


def _nodes(graph: OnnxGraph, file: OnnxFile) -> list[Node]:
    weights = [constant(each.name, each.shape, each.elements()) for each in graph.initializers()]
    return weights + [_node(operator, file) for operator in graph.operators]


def _node(op: Operator, file: OnnxFile) -> Node:
    label = f"{op.kind} (node {op.name!r})" if op.name else op.kind
    if function := file.functions.get((op.domain, op.kind)):
        inner = [_node(Operator(node, op), file) for node in function.node]
        body = Body(inner, dict(zip(function.input, op.inputs, strict=False)), list(function.output))
        return Node("call", label, op.inputs, op.outputs, bodies=[body])
    if op.kind == "Constant":
        return _constant(op)
    if op.kind in ("If", "Loop", "Scan"):
        return _control(op, label, file)
    kind, count, args = _translate(op, file.opset)
    if words := next(filter(None, map(op.get, _WORDS)), None):
        args["words"] = words
    args = args | _encoding(op)
    inputs = (op.inputs[0], op.inputs[3]) if op.kind == "QLinearMatMul" else op.inputs[:count]
    return Node(kind, label, [name for name in inputs if name], op.outputs, args)


def _encoding(op: Operator) -> dict[str, Any]:
    """The `encoder` of an op that looks up categories, or the values that an imputer `replaces`."""
    if op.kind == "Imputer":
        return {"replaces": (op.get("replaced_value_float", op.get("replaced_value_int64", 0)),)}
    if op.kind == "Where":
        return {"chooses": True}
    if op.kind not in ("OneHotEncoder", "LabelEncoder", "CategoryMapper"):
        return {}
    listed = next(filter(None, map(op.get, _CATEGORIES)), ())
    categories: tuple[Any, ...] = tuple(listed.labels() if isinstance(listed, Constant) else listed)
    if op.get("values_int64s") == [1]:  # So skl2onnx finds the text that it imputes.
        return {"replaces": categories}
    return {"encoder": Encoder(categories, refuses_others=not op.get("zeros", 1))} if categories else {}


def _constant(op: Operator) -> Node:
    value = op.get(next(iter(op.attributes), ""))
    if isinstance(value, Constant):
        return constant(op.outputs[0], value.shape, value.elements())
    if isinstance(value, list):
        return constant(op.outputs[0], (len(value),), value)
    return constant(op.outputs[0], (), [value])


def _control(op: Operator, label: str, file: OnnxFile) -> Node:
    if op.kind == "If":
        graphs = op.get("then_branch"), op.get("else_branch")
        bodies = [Body(_nodes(graph, file), {}, _outputs(graph)) for graph in graphs]
        return Node("branch", label, (), op.outputs, {"condition": Ref(op.inputs)}, bodies)
    graph = op.get("body")
    parameters, results = list(graph.inputs), _outputs(graph)
    given = dict(zip(parameters, op.inputs, strict=False))
    if op.kind == "Loop":
        carried = dict(zip(parameters[1:], results, strict=False))
        body = Body(_nodes(graph, file), given | {parameters[0]: ""}, results[1:], carried)
        args = {"condition": Ref(op.inputs[:1]), "first_stacked": len(parameters) - 2}
        return Node("loop", label, op.inputs, op.outputs, args, [body])
    states = len(parameters) - op.get("num_scan_inputs")
    axes = op.get("scan_input_axes", [0] * (len(parameters) - states))
    args = {"slices": dict(zip(parameters[states:], axes, strict=False)), "first_stacked": states}
    body = Body(_nodes(graph, file), given, results, dict(zip(parameters[:states], results, strict=False)))
    return Node("scan", label, op.inputs, op.outputs, args, [body])


def _translate(op: Operator, opset: int) -> Translation:
    def given(position: int, name: str = "", default: Any = None) -> Any:
        """An argument that is an input, or was an attribute in earlier opsets."""
        inputs = op.inputs[position : position + 1]
        return Ref(inputs) if any(inputs) else op.get(name, default)

    axis = op.get("axis")
    match op.kind:
        case "Conv" | "ConvInteger" | "FusedConv":
            return "rowwise", 2, {"weights": 1, "groups": op.get("group", 1)}
        case name if name in _KINDS:
            return *_KINDS[name], {"does": _ON_SIZES[name]} if name in _ON_SIZES else {}
        case "OptionalHasElement":
            return "constant", 0, {"shape": ()}  # Requests in one batch give the same inputs.
        case "Shape":
            return "shape", 1, {"start": op.get("start"), "end": op.get("end")}
        case "ConstantOfShape":
            value = op.get("value")
            return "fill", 0, {"shape": given(0), "value": value.elements() if value else 0}
        case "Range":
            return "range", 0, {"start": given(0), "end": given(1), "step": given(2)}
        case "Reshape" | "Expand":
            return op.kind.lower(), 1, {"shape": given(1)}
        case "Squeeze" | "Unsqueeze":
            return op.kind.lower(), 1, {"axes": given(1, "axes")}
        case "Flatten":
            return "matrix", 1, {"axis": op.get("axis", 1)}
        case "Transpose":
            return "transpose", 1, {"order": op.get("perm")}
        case "Tile":
            return "tile", 1, {"repeats": given(1)}
        case "Concat":
            return "concat", None, {"axes": axis}
        case "FeatureVectorizer":
            return "concat", None, {"axes": 1}
        case "Split":
            return "split", 1, {"axes": axis or 0, "sizes": given(1, "split")}
        case "Pad":
            return "pad", 1, {"pads": given(1, "pads"), "axes": given(3)}
        case "OneHot":
            return "one_hot", 1, {"axis": op.get("axis", -1)}
        case "NonZero" | "NonMaxSuppression":
            return "listing", 1, {"axis": int(op.kind == "NonZero")}
        case "Slice":
            names = enumerate(("starts", "ends", "axes", "steps"), 1)
            return "slice", 1, {name: given(position, name) for position, name in names}
        case "Gather" | "GatherElements":
            return "gather" if op.kind == "Gather" else "gather_elements", 2, {"axes": axis or 0}
        case "ArrayFeatureExtractor":
            return "gather", 2, {"axes": -1, "as_matrix": True}
        case "GatherND":
            return "gather_nd", 2, {"batch_dims": op.get("batch_dims", 0)}
        case "Scatter" | "ScatterElements" | "ScatterND":
            return "scatter", 3, {"axes": None if op.kind == "ScatterND" else axis or 0}
        case "Compress":
            return "compress", 2, {"axes": axis}
        case "Dropout":
            return "random", 1, {"when": given(2, default=0)}
        case "ArgMax" | "ArgMin":
            return "reduce", 1, {"axes": axis or 0, "keep": op.get("keepdims", 1)}
        case name if name.startswith("Reduce"):
            args = {"axes": given(1, "axes"), "keep": op.get("keepdims", 1), "multiplies": "Prod" in name}
            return "reduce", 1, args | {"idle_without_axes": op.get("noop_with_empty_axes")}
        case "Softmax" | "LogSoftmax" | "Hardmax":
            return "along", 1, {"axes": op.get("axis", 1 if opset < 13 else -1), "onward": opset < 13}
        case "BatchNormalization":
            return ("along", 1, {"axes": 0}) if op.get("training_mode") else ("pointwise", 1, {})
        case "MeanVarianceNormalization":
            return "along", 1, {"axes": op.get("axes", 0)}
        case name if name.endswith(("LayerNormalization", "RMSNormalization", "LpNormalization")):
            return "along", 1, {"axes": op.get("axis", -1), "onward": name != "LpNormalization"}
        case "TopK":
            return "along", 1, {"axes": op.get("axis", -1), "does": "sorts", "shortens": True}
        case "CumSum":
            return "along", 1, {"axes": given(1), "causal": not op.get("reverse")}
        case "Trilu":
            return "along", 1, {"axes": [-2, -1], "does": "goes by position in", "causal": True}
        case "ReverseSequence":
            return "along", 1, {"axes": op.get("time_axis", 0), "does": "reverses"}
        case "MatMul" | "MatMulInteger" | "MatMulIntegerToFloat" | "QLinearMatMul" | "Gemm" | "FusedMatMul":
            return "matmul", 2, {"turn_left": op.get("transA"), "turn_right": op.get("transB")}
        case "MatMulNBits":
            return "along", 1, {"axes": -1, "shortens": True}
        case "Einsum":
            return "einsum", None, {"equation": op.get("equation")}
        case "LSTM" | "GRU" | "RNN" if op.get("layout"):
            return "recurrent", 1, {"axes": (1, 0), "shapes": ("RT??", "R??", "R??")}
        case "LSTM" | "GRU" | "RNN":
            return "recurrent", 1, {"axes": (0, 1), "shapes": ("T?R?", "?R?", "?R?")}
        case name if name.endswith("Classifier"):
            return "classifier", 1, {"rank": 2}
        case name if name.endswith(("Regressor", "TreeEnsemble", "TfIdfVectorizer")):
            return "rowwise", 1, {"rank": 2}
    return "unknown", None, {}
