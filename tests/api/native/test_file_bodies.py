""".npy, .npz and multipart bodies, and file replies, through a real server."""

import io
import pickle
import zipfile

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.server import arrays

NPY, NPZ, FORM = "application/x-npy", "application/x-npz", "multipart/form-data; boundary=b"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
MIXED = {"a": X, "b": X.astype(np.int64), "version": np.array(["one", "twö"])}


def written(save, *values, **named):
    file = io.BytesIO()
    save(file, *values, **named)
    return file.getvalue()


def npy(array):
    return written(np.save, array)


def npz(**members):
    return written(np.savez, **members)


def header(descr="<f4", shape=(2, 3)):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, fields)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return file.getvalue()


def form(*parts):
    head = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    return b"".join(head % (name.encode(), data) for name, data in parts) + b"--b--\r\n"


def send(server, query, body, label=NPY, **headers):
    headers = {"content-type": label, **headers} if label else headers
    return server.http.post(f"/predict?model={query}", content=body, headers=headers)


def loaded(reply):
    assert reply.status_code == 200, reply.text
    return dict(np.load(io.BytesIO(reply.content)))


def assert_refused(reply, words, status=400):
    assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text


DTYPES = {"matrix": ["f2", "f4", "i2", "u1"], "longs": ["i8", "u4", "i1"], "flags": ["?"]}


@settings(max_examples=80)
@given(st.data())
def test_any_array_comes_back_as_it_went(server, data):
    model = data.draw(st.sampled_from(list(DTYPES)))
    dtype = data.draw(st.sampled_from("<>")) + data.draw(st.sampled_from(DTYPES[model]))
    array = data.draw(hnp.arrays(dtype, hnp.array_shapes(min_dims=2, max_dims=2, min_side=0)))
    array = np.asarray(array, order=data.draw(st.sampled_from("CF")))
    bodies = [(written(np.lib.format.write_array, array, (major, 0)), NPY) for major in (1, 2, 3)]
    bodies += [(npz(x=array), NPZ), (written(np.savez_compressed, array), NPZ)]
    bodies += [(form(("x", npy(array))), FORM), (form(("file", npz(any=array))), FORM)]
    reply = send(server, model, *data.draw(st.sampled_from(bodies)), accept=NPZ)
    np.testing.assert_array_equal(loaded(reply)["y"], array)


@pytest.mark.parametrize("dtype", ["<U9", ">U9", "S16"])
def test_strings(server, dtype):
    words = np.array([["", "a\0b", "naïve"], ["日本", "😀", " x "]])
    array = np.asfortranarray((np.strings.encode(words) if dtype == "S16" else words).astype(dtype))
    assert arrays(send(server, "words", npy(array)))["y"].tolist() == words.tolist()
    assert loaded(send(server, "words", npy(array), accept=NPZ))["y"].tolist() == words.tolist()


def test_scalars_fortran_cubes_and_large_arrays(server):
    assert loaded(send(server, "scalar", npy(np.float32(2.5)), accept=NPZ))["y"].tolist() == 2.5
    cube = np.asfortranarray(np.arange(24.0).reshape(2, 3, 4))
    np.testing.assert_array_equal(arrays(send(server, "cube", npy(cube)))["y"], cube)
    large = np.random.default_rng(0).random((1000, 1100), np.float32)
    for body, label in ((npy(large), NPY), (npz(x=large), NPZ), (form(("x", npy(large))), FORM)):
        np.testing.assert_array_equal(loaded(send(server, "matrix", body, label, accept=NPZ))["y"], large)


def test_several_inputs_and_the_envelope_in_the_query(server):
    reply = send(
        server, "mixed&version=1&outputs=e,c&id=a+b&output_format=coo&timeout_ms=9e4", npz(**MIXED), NPZ
    )
    answer = reply.json()
    assert (answer["id"], list(answer["outputs"])) == ("a b", ["e", "c"])
    assert answer["outputs"]["c"]["values"] == [1, 2, 3, 4, 5]
    assert list(arrays(send(server, "mixed&outputs=d&outputs=c", npz(**MIXED), NPZ))) == ["d", "c"]
    assert arrays(send(server, "matrix&input=x", npz(other=X), NPZ))["y"].tolist() == X.tolist()


def test_the_query_also_serves_json(server):
    assert "b64" in send(server, "matrix&output_format=b64&outputs=y", b'{"input": [[1]]}', None).text
    assert_refused(
        send(server, "matrix&id=1", b'{"input": [[1]], "id": 2}', None), "`id` is '1' in the query"
    )
    assert_refused(send(server, "matrix&input=x", b'{"input": [[1]]}', None), "`input` in the query")


def test_a_form_mixes_files_json_and_fields(server):
    files = {"a": written(scipy.sparse.save_npz, scipy.sparse.csr_array(X)), "version": npy(MIXED["version"])}
    fields = {"model": "mixed", "b": "[[1, 2, 3], [4, 5, 6]]", "outputs": "c,d", "id": ""}
    outputs = arrays(server.http.post("/predict", data=fields, files=files))
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "c": X.tolist(),
        "d": (X + 1).tolist(),
    }
    with_preamble = b"ignored\r\n" + form(("x", npy(X))) + b"ignored"
    assert arrays(send(server, "matrix", with_preamble, FORM))["y"].tolist() == X.tolist()


def test_odd_names_survive_and_headers_carry_the_envelope(server, odd_names):
    reply = send(server, "odd&id=%0D%0A%C3%A9", npz(**{odd_names[0]: X}), NPZ, accept=NPZ)
    assert list(loaded(reply)) == [odd_names[1]]
    told = [reply.headers[f"x-oarlock-{key}"] for key in ("model", "model-version", "id")]
    assert told == ["odd", "7", "%0D%0A%C3%A9"]


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", "application/json"),
        ("text/html,image/apng,*/*;q=0.8", "application/json"),
        (f"application/json, {NPZ}", "application/json"),
        (f"{NPZ};q=0", "application/json"),
        (f"application/json;q=0.5, {NPZ}", NPZ),
        (f"*/*, {NPY.upper()}", NPY),
    ],
)
def test_accept(server, accept, expected):
    reply = send(server, "matrix", npy(X), accept=accept)
    assert (reply.status_code, reply.headers["content-type"]) == (200, expected)


def test_replies_that_cannot_be_given(server):
    assert_refused(send(server, "matrix", npy(X), accept="image/jpeg"), "only as image/png")
    assert_refused(send(server, "matrix", npy(X), accept="image/png"), "cannot be read as an image")
    assert_refused(send(server, "matrix&output_format=coo", npy(X), accept=NPZ), "`output_format`")
    assert_refused(send(server, "mixed", npz(**MIXED), NPZ, accept=NPY), "with `outputs`")
    assert_refused(send(server, "words", b'{"input": [["a\\u0000"]]}', None, accept=NPZ), "ends in NUL")
    padded = b'{"input": [["%b"%b]]}' % (b"a" * 20_000, b',""' * 1000)
    assert_refused(send(server, "words", padded, None, accept=NPZ), "--max-pending-mb", 413)


REFUSED = [
    ("matrix", npy(X), None, "Content-Type: application/x-npy"),
    ("matrix", npz(x=X), "application/json", "Content-Type: application/x-npz"),
    ("matrix", form(("x", npy(X))), NPY, "looks like multipart"),
    ("matrix", b'{"input": [[1]]}', NPZ, "looks like JSON"),
    ("matrix", b"", NPY, "is empty"),
    ("matrix", pickle.dumps(X), NPY, "pickle"),
    ("rgb", b"\x89PNG\x1aIHDR", "image/png", "--data-binary"),
    ("matrix", npy(X)[:-1], NPY, "23 bytes"),
    ("matrix", npy(X) + b"\0", NPY, "25 bytes"),
    ("matrix", npy(X)[:40], NPY, "cut short"),
    ("matrix", b"\x93NUMPY\x09\x00" + npy(X)[8:], NPY, "version"),
    ("matrix", header(shape=(10**12, 10**12)), NPY, "0 bytes"),
    ("matrix", header(shape=(-2, -3)) + bytes(24), NPY, "from 0 up"),
    ("matrix", header(shape=(1,) * 40) + bytes(4), NPY, "at most 32"),
    ("matrix", npy(X.astype(complex)), NPY, "c16"),
    ("matrix", npy(np.zeros((1, 1), "M8[s]")), NPY, "M8"),
    ("matrix", npy(np.zeros((1, 1), [("a", "f4")])), NPY, "a record"),
    ("matrix", npy(np.array([["a"]])), NPY, "expected float32"),
    ("matrix", npy(np.array([[1e39]])), NPY, "does not fit float32"),
    ("longs", npy(X / 2), NPY, "not a whole number"),
    ("words", header("<U1", (1, 1)) + b"\xff\xff\xff\xff", NPY, "not valid Unicode"),
    ("words", npy(np.array([["\ud800"]])), NPY, "not valid Unicode"),
    ("words", npy(np.array([[b"\xff"]])), NPY, "not UTF-8"),
    ("words", header("<U99999999999", (0, 1)), NPY, "damaged"),
    ("matrix", npz(x=X)[:-30], NPZ, "cut short"),
    ("matrix", npz(x=X).replace(X.tobytes(), (-X).tobytes()), NPZ, "damaged"),
    ("matrix", npz(), NPZ, "'x' is missing"),
    ("matrix", npz(x=X, z=X), NPZ, "no input 'z'"),
    ("matrix", zipped([("x.npy", npy(X)), ("x", npy(X))]), NPZ, "twice"),
    ("matrix", zipped([("x.npy", npy(X))], zipfile.ZIP_BZIP2), NPZ, "other than deflate"),
    ("matrix", zipped([("notes.txt", b"hello")]), NPZ, "'notes.txt': it is not a .npy file"),
    ("matrix", zipped([(str(at), b"") for at in range(6000)]), NPZ, "too many arrays"),
    ("matrix&input=x", npz(a=X, b=X), NPZ, "one array or one sparse matrix"),
    ("matrix&input=z", npy(X), NPY, "no input 'z'"),
    ("mixed", npy(X), NPY, "a part for each"),
    ("matrix&timeout_ms=soon", npy(X), NPY, "timeout_ms"),
    ("matrix&timeout_ms=nan", npy(X), NPY, "timeout_ms"),
    ("matrix&output_format=csv", npy(X), NPY, "output_format"),
    ("matrix&output=y", npy(X), NPY, "did you mean 'outputs'"),
    ("matrix&model=cube", npy(X), NPY, "`model` twice"),
    ("matrix", form(("x", npy(X))), "multipart/form-data", "no boundary"),
    ("matrix", form(("x", npy(X))), "multipart/form-data; boundary=other", "boundary"),
    ("matrix", form(("x", npy(X)))[:-9], FORM, "cut short"),
    ("matrix", form(("z", npy(X))), FORM, "no input 'z'"),
    ("matrix", form(("", npy(X))), FORM, "no name"),
    ("matrix", form(("x", npy(X)), ("file", npy(X))), FORM, "2 files"),
    ("matrix", form(("x", b"x.npy")), FORM, "of no known type"),
    ("matrix", form(("x", b"[[1, 2")), FORM, "valid JSON"),
    ("matrix", form(("x", b"null")), FORM, "of no known type"),
    ("matrix", form(("x", npy(X)), ("model", b"cube")), FORM, "`model` is 'matrix' in the query"),
    ("matrix", form(*[("x", b"1")] * 1025), FORM, "1024 parts"),
]


@pytest.mark.parametrize(("query", "body", "label", "words"), REFUSED, ids=[case[3] for case in REFUSED])
def test_refusals_name_the_cause(server, query, body, label, words):
    assert_refused(send(server, query, body, label), words)


def test_nothing_is_unpickled(server, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    array = np.array([[Touch()]], object)
    for body in (npy(array), npz(x=array), npz(format="csr", shape=array)):
        assert_refused(send(server, "words", body), "pickled objects")
    assert not (tmp_path / "touched").exists()
    np.load(io.BytesIO(npy(array)), allow_pickle=True)
    assert (tmp_path / "touched").exists()


def test_limits_apply_to_the_expanded_size(server):
    half = np.zeros((1500, 1000), np.int64)
    cases = [
        ("matrix", written(np.savez_compressed, x=np.zeros((3000, 2000), np.float32))),
        ("mixed", written(np.savez_compressed, a=half, b=half, version=["a"])),
        ("matrix", npy(np.zeros((3000, 2000), np.uint8))),
        ("matrix", header(shape=(0, 10**25))),
        ("words", header("<U0", (10**6, 10**6))),
        ("words", npy(np.zeros((1000, 1000), "S1"))),
        ("matrix", written(scipy.sparse.save_npz, scipy.sparse.coo_array((10**5, 10**5)))),
    ]
    for model, body in cases:
        assert_refused(send(server, model, body), "--max-tensor-mb", 413)


INTACT = [
    (npy(X), NPY),
    (npz(x=X), NPZ),
    (written(np.savez_compressed, x=X), NPZ),
    (form(("x", npy(X))), FORM),
]


@settings(max_examples=400)
@given(st.sampled_from(INTACT), st.data())
def test_a_damaged_body_is_never_a_fault_of_the_server(server, intact, data):
    body, label = bytearray(intact[0]), intact[1]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(body) - 1))
        body[at : at + data.draw(st.sampled_from([1, 1, 0, 5]))] = data.draw(
            st.binary(min_size=1, max_size=1)
        )
    reply = send(server, "matrix", bytes(body), label, accept=NPZ)
    assert reply.status_code in (200, 400, 413), reply.text
    if reply.status_code == 200 and label == NPZ:
        np.testing.assert_array_equal(loaded(reply)["y"], X)


def test_openapi_describes_files(server):
    operation = server.http.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert {NPY, NPZ, "image/webp", "multipart/form-data"} < operation["requestBody"]["content"].keys()
    assert {"application/json", NPZ, "image/png"} < operation["responses"]["200"]["content"].keys()
    assert {"input", "outputs", "timeout_ms"} < {parameter["name"] for parameter in operation["parameters"]}
