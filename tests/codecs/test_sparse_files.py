"""SciPy's files, with SciPy as the judge."""

import io

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from oarlock.codecs.input_files import open_files, unpack
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.description import InputSpec
from oarlock.spec.limits import Limit
from oarlock.spec.signature import Signature
from support.server import arrays

FORMATS = ["csr", "csc", "coo", "bsr", "dia"]
DENSE = np.array([[1, 0, 0, 2], [0, 0, 3, 0], [0, 0, 0, 0], [4, 5, 0, 6]], np.float32)
LIMIT = Limit.of_mib(1, "--max-tensor-mb")
SIGNATURE = Signature([InputSpec("x", "float32", None)], [])


def saved(matrix):
    file = io.BytesIO()
    scipy.sparse.save_npz(file, matrix)
    return file.getvalue()


def members(kind):
    matrix = (
        scipy.sparse.bsr_array(DENSE, blocksize=(2, 2)) if kind == "bsr" else scipy.sparse.coo_array(DENSE)
    )
    return dict(np.load(io.BytesIO(saved(matrix.asformat(kind)))))


def zipped(named):
    file = io.BytesIO()
    np.savez(file, **{name: array for name, array in named.items() if array is not None})
    return file.getvalue()


def read(data):
    packed = open_files({None: [data]}, SIGNATURE)
    LIMIT.check(packed["x"].size, "It")
    return SIGNATURE.bind(unpack(packed), LIMIT)["x"].to_dense()


def post(server, model, data):
    return server.http.post(
        f"/predict?model={model}", content=data, headers={"content-type": "application/x-npz"}
    )


@settings(max_examples=150)
@given(
    hnp.arrays(np.float32, st.tuples(*[st.sampled_from([0, 1, 2, 4, 6])] * 2), elements=st.integers(-1, 2)),
    st.sampled_from(FORMATS),
    st.sampled_from([scipy.sparse.coo_array, scipy.sparse.coo_matrix]),
)
def test_every_format(dense, kind, family):
    matrix = family(dense).asformat(kind)
    if kind == "bsr" and dense.size and dense.shape[0] % 2 == 0:
        matrix = family(dense).tobsr((2, dense.shape[1] // 2 or 1))
    np.testing.assert_array_equal(read(saved(matrix)), dense, strict=True)


def test_other_ranks_duplicates_and_padded_diagonals():
    cube = DENSE.reshape(2, 2, 4)
    np.testing.assert_array_equal(read(saved(scipy.sparse.coo_array(cube))), cube)
    np.testing.assert_array_equal(read(saved(scipy.sparse.csr_array(DENSE[0]))), DENSE[0])
    for matrix in (
        scipy.sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3, 3]), (2, 3)),
        scipy.sparse.dia_array((np.arange(18.0).reshape(3, 6), [0, -2, 9]), (3, 4)),
    ):
        np.testing.assert_array_equal(read(saved(matrix)), matrix.toarray())


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("csr", {"indptr": [0, 5, 3, 3, 6]}, "never fall"),
        ("csr", {"indptr": [1, 2, 3, 3, 6]}, "from 0 to 6"),
        ("csr", {"indptr": [0, 2, 3, 3, 2**40]}, "from 0 to 6"),
        ("csr", {"indptr": [0, 6]}, "`indptr` of 5"),
        ("csr", {"indptr": [0.0, 2, 3, 3, 6]}, "integers"),
        ("csr", {"indptr": None}, "no `indptr`"),
        ("csr", {"indices": [0, 4, 2, 0, 1, 3]}, "out of range"),
        ("csc", {"indices": [0, -1, 3, 1, 0, 3]}, "negative"),
        ("csc", {"data": [1.0]}, "6 `indices` for 1"),
        ("csc", {"shape": [4, 4, 4]}, "cannot have shape"),
        ("csc", {"shape": [4, -4]}, "`shape`"),
        ("coo", {"format": "lil"}, "format is 'lil'"),
        ("coo", {"row": [0], "col": [0, 1], "coords": None}, "1 of `row`"),
        ("coo", {"data": [1.0]}, "coordinates of shape"),
        ("bsr", {"shape": [5, 4]}, "do not tile"),
        ("bsr", {"indices": [0, 2**60, 0, 1]}, "from 0 to 1"),
        ("dia", {"offsets": [0, 0, 1, 2, 3]}, "different `offsets`"),
        ("dia", {"offsets": [-(2**63), 0, 1, 2, 3]}, "too large"),
    ],
)
def test_a_broken_matrix_is_a_400(server, kind, changes, words):
    reply = post(server, "matrix", zipped(members(kind) | changes))
    assert (reply.status_code, words in reply.json()["error"]) == (400, True), reply.text


NUMBERS = st.integers(-2, 7) | st.sampled_from([2**31, 2**61, 2**63 - 1, -(2**63)])
STRANGERS = hnp.arrays(
    st.sampled_from(["i8", "u8", "i1", "f8", "?", "U2"]), hnp.array_shapes(min_dims=0, min_side=0, max_side=4)
)


@settings(max_examples=600)
@given(st.sampled_from(FORMATS), st.data())
def test_a_changed_matrix_is_refused_or_read_as_scipy_reads_it(kind, data):
    named = members(kind)
    key = data.draw(st.sampled_from(sorted(named.keys() - {"_is_array"})))
    if key == "format" or data.draw(st.booleans()):
        named[key] = data.draw(STRANGERS)
    else:
        named[key] = named[key].astype(np.int64)
        named[key].flat[data.draw(st.integers(0, named[key].size - 1))] = data.draw(NUMBERS)
    try:
        dense = read(zipped(named))
    except (InvalidInput, TooLarge):
        return
    if kind == "dia":  # SciPy would wrap an offset round to 32 bits.
        named["offsets"] = named["offsets"].astype(float).clip(-99, 99).astype(int)
    np.testing.assert_allclose(dense, scipy.sparse.load_npz(io.BytesIO(zipped(named))).toarray(), rtol=1e-6)


def test_files_for_a_sparse_input(examples):
    points, values = np.array([[0, 20, 9], [0, 4, 6]]), np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    expected = examples.predict(
        "sparse-conv", {"values": {"points": points.tolist(), "values": values.tolist()}}
    )
    dense = np.zeros((1, 32, 32, 3), np.float32)
    dense[tuple(points.T)] = values
    for data in (
        zipped({"points": points, "values": values}),
        zipped({"indices": points.T, "values": values}),
        zipped({"indices": points.T, "values": values, "shape": dense.shape}),
        saved(scipy.sparse.coo_array(dense)),
    ):
        np.testing.assert_array_equal(
            arrays(post(examples, "sparse-conv", data))["output"], expected["output"]
        )
