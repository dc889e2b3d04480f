"""A simplified graph answers as the file's own does, and is used only where it has."""

import shutil
from base64 import b64encode

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from oarlock.backends.onnx.simplifier_child import rewrite
from support import ocr_models
from support.server import Server, arrays

X = np.random.default_rng(0).normal(0, 3, (2, 4, 6, 6)).astype(np.float32)
TERM_SHAPES = [(), (1,), (4, 1, 1), (1, 4, 1, 1), (6,), (1, 1, 1, 1)]
LAYERS = st.one_of(
    st.tuples(st.just("Conv"), st.sampled_from([1, 3]), st.sampled_from([1, 4]), st.booleans()),
    st.tuples(st.sampled_from(["Add", "Sub", "Mul", "Div"]), st.sampled_from(TERM_SHAPES), st.booleans()),
    st.tuples(st.just("HardSwish"), st.sampled_from([3, 2]), st.booleans()),
    st.tuples(st.sampled_from(["Relu", "output"])),
)


def network(layers, replaceable=False):
    """With `replaceable`, every constant is also an input."""
    rng, nodes, constants, outputs, value = np.random.default_rng(1), [], [], [], "x"

    def constant(array):
        constants.append(numpy_helper.from_array(np.asarray(array, np.float32), f"c{len(constants)}"))
        return constants[-1].name

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    for kind, *how in layers:
        if kind == "Conv":
            side, groups, has_bias = how
            weights = [rng.normal(0, 0.3, (4, 4 // groups, side, side)), *[rng.normal(size=4)] * has_bias]
            value = op(kind, value, *map(constant, weights), group=groups, pads=[side // 2] * 4)
        elif kind == "HardSwish":
            gate = op("Clip", op("Add", value, constant(how[0])), constant(0), constant(6))
            if how[1]:
                value = op("Div", op("Mul", value, gate), constant(6))
            else:
                value = op("Mul", value, op("Mul", gate, constant(1 / 6)))
        elif kind in ("Relu", "output"):
            outputs += [value] * (kind == "output" and value != "x")
            value = op("Relu", value)
        else:
            operands = [value, constant(rng.uniform(0.5, 2, how[0]))]
            value = op(kind, *(operands[::-1] if how[1] and kind != "Div" else operands))
    inputs = {"x": ["N", 4, 6, 6], **{each.name: each.dims for each in constants if replaceable}}
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info(name, 1, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, 1, ["N", 4, 6, 6]) for name in [*outputs, value]],
        constants,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=8)


def answers(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, {"x": X}), strict=True))


@settings(max_examples=300)
@given(st.lists(LAYERS, min_size=2, max_size=9))
def test_a_rewritten_graph_has_the_same_outputs_under_the_same_names(layers):
    expected, actual = answers(network(layers)), answers(rewrite(network(layers))[0])
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-4, atol=1e-5 * np.abs(array).max())


AFFINE = [("Mul", (1,), True), ("Add", (1,), False)]
BLOCK = [("Conv", 1, 1, True), *AFFINE, ("HardSwish", 3, True), *AFFINE, ("Conv", 3, 4, False)]


def test_a_block_of_pp_ocr_is_left_with_convolutions_and_its_activation():
    kinds = [node.op_type for node in rewrite(network(BLOCK))[0].graph.node if node.op_type != "Constant"]
    assert kinds == ["Conv", "HardSigmoid", "Mul", "Conv", "Conv"]


@pytest.mark.parametrize("opset", [12, 13, 18])
def test_a_softmax_over_channels_is_spelled_out_where_it_means_that(opset):
    model = network([("Mul", (), False), ("Relu",), ("Conv", 1, 1, True)])
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(50), "c0"))  # Exp would overflow.
    model.graph.node[1].CopyFrom(helper.make_node("Softmax", ["v0"], ["v1"], axis=1))
    model.opset_import[0].version = opset
    expected, (rewritten, _) = answers(model)["v2"], rewrite(model)
    assert any(node.op_type == "Softmax" for node in rewritten.graph.node) == (opset == 12)
    np.testing.assert_allclose(answers(rewritten)["v2"], expected, atol=1e-5)


def in_parts(widths, groups=1, exposed=()):
    """As in YOLO's blocks: a convolution and its SiLU, split into `widths`."""
    rng, channels = np.random.default_rng(2), sum(widths)
    shapes = {"w": (channels, 4 // groups, 3, 3), "b": channels}
    constants = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    parts = [f"part{at}" for at in range(len(widths))]
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["conv"], pads=[1] * 4, strides=[2, 1], group=groups),
        helper.make_node("Sigmoid", ["conv"], ["gate"]),
        helper.make_node("Mul", ["conv", "gate"], ["silu"]),
        helper.make_node("Split", ["silu"], parts, axis=1, split=widths),
        helper.make_node("Concat", parts[::-1], ["y"], axis=1),
    ]
    graph = helper.make_graph(
        nodes,
        "block",
        [helper.make_tensor_value_info("x", 1, ["N", 4, "H", "W"])],
        [helper.make_tensor_value_info(name, 1, [None] * 4) for name in ("y", *exposed)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=8)


@pytest.mark.parametrize(
    ("options", "is_moved"),
    [
        ({"widths": [16, 16]}, True),
        ({"widths": [16, 48, 32], "exposed": ["part1"]}, True),
        ({"widths": [8, 24]}, False),
        ({"widths": [16, 16], "groups": 2}, False),
        *(({"widths": [16, 16], "exposed": [name]}, False) for name in ("conv", "gate", "silu")),
    ],
)
def test_a_split_into_whole_blocks_of_channels_moves_into_the_convolution(options, is_moved):
    rewritten, _ = rewrite(in_parts(**options))
    assert any(node.op_type == "Split" for node in rewritten.graph.node) != is_moved
    expected, actual = answers(in_parts(**options)), answers(rewritten)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, atol=1e-5)


def test_a_constant_that_a_request_may_replace_is_not_folded():
    assert not rewrite(network(BLOCK, replaceable=True))[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    ocr_models.lay_out(folder, "onnx", ["cls"])
    for name, manifest in {"native": "runtime: native", "exact": "golden: {atol: 0}"}.items():
        shutil.copytree(folder / "cls", folder / name)
        (folder / name / "model.yaml").write_text(manifest)
    # Folded, the scale and its inverse cancel. In the file's own graph the first one overflows.
    overflowing = network([("Conv", 1, 1, True), ("Mul", (1,), False), ("Div", (1,), False), *BLOCK])
    for constant in overflowing.graph.initializer[2:4]:
        constant.CopyFrom(numpy_helper.from_array(np.float32([3e38]), constant.name))
    (folder / "overflowing").mkdir()
    onnx.save(overflowing, folder / "overflowing/model.onnx")
    with Server(folder) as running:
        yield running


def test_only_a_graph_that_agrees_and_may_be_changed_is_simplified(server):
    notes = {each["name"]: " ".join(each["notes"]) for each in server.models() if each["state"] == "ready"}
    assert "simplified (HardSwish activations joined: 18), and agreed" in notes.pop("cls")
    assert {name: "simplified" in text for name, text in notes.items()} == dict.fromkeys(
        ["native", "exact", "overflowing"], False
    )


@pytest.mark.parametrize(
    ("shape", "value", "status"),
    [
        ((2, 3, 48, 192), 0.5, 200),
        ((1, 3, 48, 192), np.nan, 200),
        ((1, 3, 1, 1), 0, 200),
        ((1, 3, 0, 8), 0, 422),
    ],
)
def test_its_answers_and_errors_are_those_of_the_file(server, shape, value, status):
    x = {
        "dtype": "float32",
        "shape": shape,
        "b64": b64encode(np.full(shape, value, np.float32).tobytes()).decode(),
    }
    ours, theirs = (server.post(name, {"x": x}, output_format="dense") for name in ("cls", "native"))
    assert (ours.status_code, ours.json().get("error")) == (status, theirs.json().get("error"))
    assert theirs.status_code == status
    for name, array in arrays(theirs).items() if theirs.is_success else ():
        np.testing.assert_allclose(arrays(ours)[name], array, atol=1e-5)


def test_an_offset_is_taken_off_the_input_before_its_convolution():
    model = network([("Sub", (), False), ("Div", (), False), ("Conv", 1, 1, True)])
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(101325), "c0"))
    assert [node.op_type for node in rewrite(model)[0].graph.node if node.op_type != "Constant"] == [
        "Sub",
        "Conv",
    ]


def test_a_graph_that_the_rewriter_cannot_read_is_served_as_it_is(oarlock, tmp_path):
    model = network([("Add", (1,), False), *BLOCK])
    values, places = numpy_helper.from_array(np.float32([2])), numpy_helper.from_array(np.int64([0]))
    sparse = helper.make_node(
        "Constant", [], ["c0"], sparse_value=helper.make_sparse_tensor(values, places, [1])
    )
    del model.graph.initializer[0]
    model.graph.node.insert(0, sparse)
    onnx.save(model, tmp_path / "m.onnx")
    assert oarlock("verify", tmp_path / "m.onnx").status == 0
