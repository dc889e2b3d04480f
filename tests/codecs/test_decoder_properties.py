"""A correct tensor or a refusal, and never another exception."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from oarlock.codecs.json_reader import JsonRules, read_json
from oarlock.codecs.json_tensors import read_tensor, write_tensor
from oarlock.codecs.json_writer import json_pieces, write_json
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.description import InputSpec, SparseSource
from oarlock.spec.limits import Limit
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Coo

NUMERIC = [name for name in DTYPES if name != "string"]
SPARSE = InputSpec(
    "x", "float32", (-1, 3, 2), sparse=SparseSource("i", "int32", False, dims=2, max_samples=4)
)
PADDINGS = (0, 5000)

leaves = st.one_of(
    st.integers(-1, 3),
    st.integers(-(2**65), 2**65),
    st.floats(),
    st.sampled_from([None, True, "NaN", "1", "[", "", "AAAAAA==", "float16", "int8", "string", {}]),
)
lists = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3), max_leaves=12)
small_lists = st.recursive(st.integers(0, 3), lambda inner: st.lists(inner, max_size=3), max_leaves=12)
keys = st.sampled_from(["data", "b64", "dtype", "shape", "indices", "points", "values"])
tensors = lists | small_lists | st.dictionaries(keys, lists | small_lists, max_size=3)
tensors |= st.fixed_dictionaries(
    {"indices": small_lists, "values": lists, "shape": st.lists(leaves, max_size=3)}
)


def decode(text, spec, padding=0):
    node = read_json(b'{"input": %b%b}' % (text, b" " * padding), JsonRules())["input"]
    given = {"x": read_tensor(node, DTYPES[spec.dtype])}
    tensor = Signature([spec], []).bind(given, Limit(1 << 20, "--flag"))["x"]
    return tensor.to_dense() if isinstance(tensor, Coo) else tensor


def outcome(text, spec, padding):
    try:
        array = decode(text, spec, padding)
    except (InvalidInput, TooLarge):
        return "refused"
    return array.dtype, array.shape, repr(array.tolist())


@settings(max_examples=1000)
@given(tensors, st.sampled_from([SPARSE, *(InputSpec("x", dtype, None) for dtype in DTYPES)]))
def test_both_parsers_agree_on_any_tensor(tensor, spec):
    text = json.dumps(tensor).encode()
    assert outcome(text, spec, PADDINGS[0]) == outcome(text, spec, PADDINGS[1])


@settings(max_examples=500)
@given(small_lists, st.sampled_from(PADDINGS))
@example([[1], [2, 3, 4], [5, 6]], PADDINGS[1])
@example([[1, 2], [3], [4, 5, 6]], PADDINGS[1])
@example([[1, 2], [[3, 4], []]], PADDINGS[1])
def test_a_list_is_taken_exactly_when_it_is_even(nested, padding):
    text, spec = json.dumps(nested).encode(), InputSpec("x", "int64", None)
    try:
        np.array(nested)
    except ValueError:
        with pytest.raises(InvalidInput, match="ragged"):
            decode(text, spec, padding)
    else:
        assert decode(text, spec, padding).tolist() == nested


@given(st.binary(max_size=40) | st.text('{}[]",:01e.-Naiput\\ ', max_size=40).map(str.encode))
def test_any_bytes_are_a_tensor_or_a_refusal(text):
    spec = InputSpec("x", "float32", None)
    assert outcome(text, spec, PADDINGS[0]) == outcome(text, spec, PADDINGS[1])


shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)


@settings(max_examples=400)
@given(hnp.arrays(st.sampled_from(NUMERIC), shapes), st.sampled_from(["dense", "b64", "coo"]))
@example(np.array([7.0385307e-26], np.float32), "dense")
@example(np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, -1), "dense")
@example(np.arange(80_000, dtype=np.float32).reshape(2, -1).T, "dense")
def test_what_is_written_reads_back_the_same(array, form):
    document = write_tensor(array, form)
    text = write_json(document)
    assert text == b"".join(json_pieces(document))
    json.loads(text, parse_constant=pytest.fail)
    for padding in PADDINGS:
        np.testing.assert_array_equal(
            decode(text, InputSpec("x", array.dtype.name, None), padding), array, strict=True
        )


@given(st.data(), st.sampled_from([SPARSE, InputSpec("x", "float32", None)]), st.integers(1, 3))
def test_coo_in_any_order_equals_a_scatter_add(data, spec, dims):
    shape = (4, 3, 2)
    points = data.draw(st.lists(st.tuples(*(st.integers(0, size - 1) for size in shape[:dims])), max_size=12))
    values = data.draw(hnp.arrays(np.int8, (len(points), *shape[dims:]))).astype(np.float32)
    expected = np.zeros(shape, np.float32)
    for point, value in zip(points, values, strict=True):
        expected[point] += value
    text = json.dumps({"points": points, "values": values.tolist(), "shape": shape}).encode()
    assert decode(text, spec).tolist() == expected.tolist()


def test_dense_data_for_a_sparse_input_is_limited_at_the_size_of_its_indices():
    source = SparseSource("i", "int64", False, dims=3, max_samples=1)
    signature = Signature([InputSpec("x", "float32", (-1, 300, 300), sparse=source)], [])
    limit = Limit(1 << 20, "--flag")
    assert signature.bind({"x": np.eye(300, dtype=np.float32)[None]}, limit)["x"].nnz == 300
    with pytest.raises(TooLarge, match="its indices"):
        signature.bind({"x": np.ones((1, 300, 300), np.float32)}, limit)


def test_a_grid_past_int64_is_still_sorted_and_merged():
    side = 1 << 40
    source = SparseSource("i", "int64", False, dims=3, max_samples=1)
    signature = Signature([InputSpec("x", "float32", (-1, side, side), sparse=source)], [])
    given = Coo(np.array([[0, 0, 0], [side - 1, 1, side - 1], [5, side - 1, 5]]), np.array([1.0, 2, 3]))
    bound = signature.bind({"x": given}, Limit(1 << 20, "--flag"))["x"]
    assert (bound.indices.T.tolist(), bound.values.tolist()) == ([[0, 1, side - 1], [0, side - 1, 5]], [2, 4])
