"""The graph guard and the trial at load. A final ArgMax hides a dependence from the trial."""

import numpy as np
import onnx
import pytest

from oarlock.checks.independence import disagreement
from oarlock.spec.merging import merge, split
from support import onnx_models
from support.checked import checked, loaded

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64[1] far = {-99999999}, int64 first = {0}, int64 four = {4}, int64 once = {1}, bool yes = {1},
    float half = {0.5}, float[4, 4] w = {1, 2, 3, 4, 4, 1, 2, 3, 3, 4, 1, 2, 2, 3, 4, 1},
    int64[2] pairs = {-1, 2}, int64[2] rows = {-1, 4}, int64[2] across = {4, -1},
    int64[3] cube = {0, 2, 2}>"""


def hidden(folder, body, inputs="float[N, 4] x"):
    """`body` makes `h`, of shape [N, 4]."""
    ending = "y = ArgMax<axis = 1, keepdims = 0>(h)"
    onnx_models.save(folder, f"g ({inputs}) => (int64[N] y) {CONSTANTS} {{ {body} {ending} }}")
    return folder


CENTRE = "m = ReduceMean<axes = [0]>(x) t = Sub(x, m)"
MIXING = {
    "ReduceMean": f"{CENTRE} h = Identity(t)",
    "ReduceMax": "m = ReduceMax(x) h = Div(x, m)",
    "ReduceL2": "t = Transpose(x) m = ReduceL2<axes = [1], keepdims = 0>(t) h = Div(x, m)",
    "ReduceMin": "p = Reshape(x, pairs) m = ReduceMin<axes = [0]>(p) d = Sub(p, m) h = Reshape(d, rows)",
    "DynamicQuantizeLinear": "q, s, z = DynamicQuantizeLinear(x) h = DequantizeLinear(q, s, z)",
    "Softmax": "h = Softmax<axis = 0>(x)",
    "CumSum": "h = CumSum(x, first)",
    "TopK": "n = Shape<end = 1>(x) h, i = TopK<axis = 0>(x, n)",
    "LayerNormalization": "s = Shape(x) k = Expand(half, s) h = LayerNormalization<axis = 0>(x, k)",
    "MeanVarianceNormalization": "h = MeanVarianceNormalization<axes = [0]>(x)",
    "MatMul": "t = Transpose(x) g = MatMul(x, t) h = MatMul(g, x)",
    "Gemm": "g = Gemm<transA = 1>(x, x) h = MatMul(x, g)",
    "Einsum": 'h = Einsum<equation = "ij,kj->ij">(x, x)',
    "Slice": "h = Slice(x, last, far, zero, last)",
    "Gather": "r = Gather(x, first) h = Add(x, r)",
    "GatherElements": "i = Cast<to = 7>(x) h = GatherElements(x, i)",
    "Reshape": "t = Reshape(x, across) h = Transpose(t)",
    "Div": "n = Shape<end = 1>(x) k = Cast<to = 1>(n) d = Div(x, k) h = Add(d, half)",
    "AveragePool": "t = Transpose(x) u = Unsqueeze(t, zero) "
    " p = AveragePool<kernel_shape = [3], pads = [1, 1]>(u) s = Squeeze(p, zero) h = Transpose(s)",
    "ReduceMean in a branch": f"""n = Size(x) on = Less(four, n) h = If<
        then_branch = a () => (float[N, 4] t) {{ {CENTRE} }},
        else_branch = b () => (float[N, 4] u) {{ u = Identity(x) }}>(on)""",
    "ReduceMax from a loop's second turn": """s = Shape(x) start = Expand(half, s) h = Loop<
        body = b (int64 i, bool on, float[N, 4] a) => (bool still, float[N, 4] c) {
            still = Identity(on) m = ReduceMax(a) c = Add(x, m) }>(four, yes, start)""",
    "Scan": """start = Gather(w, first) total, h = Scan<num_scan_inputs = 1,
        body = b (float[4] sum, float[4] row) => (float[4] next, float[4] out) {
            next = Add(sum, row) out = Identity(next) }>(start, x)""",
}
APART = {
    "a layer": "m = MatMul(x, w) s = Softmax(m) h = Sub(x, s)",
    "there and back": "t = Transpose(x) s = Softmax<axis = 0>(t) h = Transpose(s)",
    "rows folded in": "p = Reshape(x, pairs) s = Softmax(p) h = Reshape(s, rows)",
    "attention": "c = Reshape(x, cube) t = Transpose<perm = [0, 2, 1]>(c) a = MatMul(c, t) h = Flatten(a)",
    "a statistic of the weights": "m = ReduceMax(w) h = Div(x, m)",
    "a statistic that nothing reads": "m = ReduceMax(x) h = Neg(x)",
    "own columns": "v, i = TopK(x, one) p = GatherElements<axis = 1>(x, i) d = Sub(p, x) h = Abs(d)",
    "each row in a scan": """h = Scan<num_scan_inputs = 1,
        body = b (float[4] row) => (float[4] out) { m = ReduceMax(row) out = Sub(row, m) }>(x)""",
}


@pytest.mark.parametrize("name", MIXING)
def test_an_op_that_works_across_the_batch_is_named(tmp_path, name):
    report = checked(hidden(tmp_path, MIXING[name]))
    assert not report.batching.batches
    assert f"Each request runs alone. {name.split()[0]} " in report.description.notes[-1]


@pytest.mark.parametrize("name", APART)
def test_ops_that_keep_rows_apart_batch(tmp_path, name):
    report = checked(hidden(tmp_path, APART[name]))
    assert (report.batching.batches, report.description.notes) == (True, ()), report.batching.reason


def test_indices_from_the_data_into_a_flattened_batch(tmp_path):
    body = """flat = Reshape(x, last) n = Size(x) starts = Range(first, n, four) places = Add(starts, column)
        p = Gather(flat, places) u = Unsqueeze(p, one) h = Mul(x, u)"""
    report = checked(hidden(tmp_path, body, "float[N, 4] x, int64[N] column"))
    assert "Gather reaches into the flattened batch" in report.description.notes[0]


def test_a_function_is_entered_with_its_callers_attributes(tmp_path):
    for axis, batches in ((0, False), (1, True)):
        text = f"""<ir_version: 8, opset_import: ["": 17, "own": 1]>
            g (float[N, 4] x) => (float[N, 4] y) {{ y = own.Soft<along = {axis}>(x) }}
            <domain: "own", opset_import: ["": 17]>
            Soft <along> (a) => (b) {{ b = Softmax<axis: int = @along>(a) }}"""
        onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
        assert (checked(tmp_path).description.graph.mixes_rows is None) == batches


def test_the_trial_takes_ids_from_the_whole_table(tmp_path):
    """Det hides the rows from the graph guard, and only the table's last entry is an outlier."""
    table = ", ".join(["1, 2"] * 50 + ["3, 1"] * 49 + ["900, 5"])
    onnx_models.save(
        tmp_path,
        f"""g (int64[N] ids) => (float[N, 2] y) <float[100, 2] table = {{{table}}}, float top = {{100}},
            int64[2] more = {{2, 3}}> {{
            v = Gather(table, ids) u = Unsqueeze(v, more) d = Det(u) m = ReduceMax<axes = [0]>(d)
            k = Max(m, top) y = Div(v, k) }}""",
    )
    report = checked(tmp_path)
    assert report.description.graph.mixes_rows is None
    assert "Output 'y' depends on a request's batch mates" in report.batching.reason


@pytest.mark.parametrize(
    ("output", "ending", "batches"),
    [
        ("int64[N]", "y = ArgMax<axis = 1, keepdims = 0>(h)", False),
        ("float[N]", "a = ArgMax<axis = 1, keepdims = 0>(h) y = Cast<to = 1>(a)", False),
        ("float[N, 4]", "y = Softmax(h)", True),
    ],
)
def test_only_labels_behind_an_unknown_op_do_not_batch(tmp_path, output, ending, batches):
    body = "c = Reshape(x, cube) d = Det(c) u = Unsqueeze(d, one) h = Add(x, u)"
    onnx_models.save(tmp_path, f"g (float[N, 4] x) => ({output} y) {CONSTANTS} {{ {body} {ending} }}")
    verdict = checked(tmp_path).batching
    assert verdict.batches == batches and "Det" in verdict.reason


@pytest.mark.parametrize("rows", ["N", "1"])
def test_random_outputs_get_a_note(tmp_path, rows):
    report = checked(hidden(tmp_path, "r = RandomUniformLike(x) h = Add(x, r)", f"float[{rows}, 4] x"))
    assert not report.batching.batches
    assert report.description.notes == (
        "RandomUniformLike draws random numbers: the model's outputs are random.",
    )


def test_a_network_with_four_dynamic_dimensions_is_warmed_up_and_batched(tmp_path):
    weights = ", ".join(map(str, range(10)))
    graph = f"""g (float[N, C, H, W] x) => (float[N, 2, 1, 1] y) <float[2, 5, 1, 1] w = {{{weights}}}> {{
        c = Conv(x, w) y = GlobalAveragePool(c) }}"""
    report = checked(onnx_models.save(tmp_path, graph).parent)
    assert (report.warmed_up, report.batching.batches) == (True, True)


def test_a_list_of_boxes_is_divided_by_its_counts(tmp_path):
    model, report = loaded(onnx_models.detector(tmp_path).parent)
    assert report.batching.batches, report.batching.reason
    scores = [[[0.9, 0.1, 0.8]], [[0, 0, 0]], [[0.7, 0.6, 0.9], [0, 0.6, 0]]]
    requests = [{"x": np.float32(each)[..., None] * np.ones(6, np.float32)} for each in scores]
    shares = split(model.run(merge(requests)), report.description.outputs, [1, 1, 2])
    assert [share["counts"].tolist() for share in shares] == [[2], [0], [3, 1]]
    for share, request in zip(shares, requests, strict=True):
        np.testing.assert_array_equal(share["boxes"], model.run(request)["boxes"], strict=True)


DETECTORS = {
    "suppression": """corners = Slice(x, zero, four, two) all = Slice(x, four, six, two)
        scores = Transpose<perm = [0, 2, 1]>(all) kept = NonMaxSuppression(corners, scores, six, half, half)
        places = Gather<axis = 1>(kept, ends) boxes = GatherND(x, places)
        owners = Gather<axis = 1>(kept, zero) s = Shape(x) n = Gather(s, first) rows = Range(first, n, step)
        own = Equal(owners, rows) ones = Cast<to = 6>(own) counts = ReduceSum<keepdims = 0>(ones, zero)""",
    "a mask on the flattened list": """scores = Gather<axis = 2>(x, first) keep = Greater(scores, half)
        flat = Reshape(x, listed) marks = Reshape(keep, last) boxes = Compress<axis = 0>(flat, marks)
        ones = Cast<to = 6>(keep) counts = ReduceSum<keepdims = 0>(ones, one)""",
    "every box": """boxes = Reshape(x, listed) n = Shape<end = 1>(x)
        counts = ConstantOfShape<value = int32[1] {3}>(n)""",
}


@pytest.mark.parametrize("name", DETECTORS)
def test_other_ways_to_list_boxes_batch_too(tmp_path, name):
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4},
        int64[1] six = {6}, int64[1] last = {-1}, int64[2] ends = {0, 2}, int64[2] listed = {-1, 6},
        int64 first = {0}, int64 step = {1}, float half = {0.5}>"""
    head = "g (float[N, 3, 6] x) => (float[M, 6] boxes, int32[N] counts)"
    report = checked(onnx_models.save(tmp_path, f"{head} {constants} {{ {DETECTORS[name]} }}").parent)
    assert report.batching.batches, report.batching.reason
    assert report.description.outputs[0].split == "counted"


def test_rounding_is_no_disagreement_and_neither_is_the_tie_that_it_breaks():
    def answer(first, second, label):
        return {"scores": np.float32([[first, second]]), "label": np.array([label])}

    assert disagreement(answer(0.5, 0.500001, 1), answer(0.500001, 0.5, 0), "fp32") is None
    assert "'label'" in disagreement(answer(0.1, 0.9, 1), answer(0.1, 0.9, 0), "fp32")
    assert "'scores'" in disagreement(answer(0.4, 0.6, 1), answer(0.6, 0.4, 0), "fp32")
    assert "'scores'" in disagreement(answer(0.4, 0.6, 1), answer(np.nan, 0.6, 1), "fp32")
    assert disagreement(answer(0.4, 0.6, 1), answer(0.401, 0.6, 1), "fp16") is None


TOKENS = """g (int64[N, L] ids, int64[N, L] mask) => (float[N, 2] y, float[N, L, 2] v)
    <float[4, 2] table = {1, 2, 3, 1, 0, 5, 2, 2}, int64[1] one = {1}, int64[1] two = {2}, int64 last = {-1},
     float tiny = {0.01}> {
    v = Gather(table, ids) f = Cast<to = 1>(mask) m = Unsqueeze(f, two) kept = Mul(v, m) %s }"""


@pytest.mark.parametrize(
    ("pooling", "objection"),
    [
        ("y = ReduceSum<keepdims = 0>(kept, one)", None),
        (
            "y = ReduceSum<keepdims = 0>(v, one)",
            "ReduceSum takes a statistic over the tokens without the mask",
        ),
        ("y = Gather<axis = 1>(v, last)", "Gather picks by position from the tokens"),
        ("y = ReduceMean<axes = [1], keepdims = 0>(kept)", "Output 'y' depends"),
    ],
)
def test_padding_is_used_only_where_it_changes_nothing(tmp_path, pooling, objection):
    report = checked(onnx_models.save(tmp_path, TOKENS % pooling).parent)
    assert report.batching.batches
    if objection:
        assert report.description.padding is None
        assert objection in report.description.notes[0]
    else:
        assert report.description.padding.outputs == {"v": (1,)}
        assert checked(tmp_path, batching={"pad": False}).description.padding is None
