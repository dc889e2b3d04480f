"""Wide and ragged features against a real server."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import oarlock
from support.checked import checked
from support.server import Server, arrays, wait_for
from support.wide_models import bags, csr_form, random, rows, save

WIDE, NARROWER = 2_000_000, 100_000
WEIGHTS, TABLE = random(WIDE, 2), random(50, 4)
BATCHING = "batching: {max_wait_ms: 100}\n"
IDS, SHARES = [[4, 9], [], [7], [1, 1, 49]], [[0.5, 2], [], [1], [1, 2, 3]]


def sums(ids, shares):
    return np.array([np.array(s, np.float32) @ TABLE[i] for i, s in zip(ids, shares, strict=True)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("features")
    models = root / "models"
    linear = f"g (float[N, {WIDE}] x) => (float[N, 2] y) {{ y = MatMul(x, w) }}"
    save(models / "wide", linear, BATCHING, w=WEIGHTS)
    head = f"g (float[N, {NARROWER}] x) => (float[N] y)"
    save(models / "largest", head + "{ y = ReduceMax<axes = [1], keepdims = 0>(x) }")
    mixing = head + "{ top = ReduceMax<axes = [1], keepdims = 0>(x) y = Softmax<axis = 0>(top) }"
    save(models / "mixing", mixing)
    save(models / "forced", mixing, "batching: {enabled: true}")
    bags(models / "bags", TABLE, manifest=BATCHING)
    bags(models / "closed", TABLE, has_end=True, manifest=BATCHING)
    bags(models / "centred", TABLE, then="mean = ReduceMean<axes = [0]>(sums) y = Sub(sums, mean)")
    return root


@pytest.fixture(scope="module")
def server(root):
    flags = ["--max-tensor-mb", 32, "--record-dir", root / "recorded", "--record-share", 1]
    with Server(root / "models", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with oarlock.Client(server.url) as client:
        yield client


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def post_npz(server, model, **members):
    np.savez(file := io.BytesIO(), **members)
    return server.http.post(
        f"/predict?model={model}", content=file.getvalue(), headers={"content-type": "application/x-npz"}
    )


def in_shared_runs(server, model, requests):
    runs = server.metric("oarlock_batch_size_count", model=model)
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda inputs: server.predict(model, inputs)["y"], requests))
    assert server.metric("oarlock_batch_size_count", model=model) - runs < len(requests)
    wait_for(lambda: server.metric("oarlock_batch_audits_total", model=model, result="same"))
    assert server.model(model)["batching"]["enabled"]
    return answers


def test_2000_rows_of_2_million_columns_are_one_request(server, client):
    matrix = rows(2000, WIDE)
    expected, coo = matrix @ WEIGHTS, matrix.tocoo()
    as_coo = {"indices": np.array(coo.coords).tolist(), "values": coo.data.tolist(), "shape": coo.shape}
    for form in (csr_form(matrix), as_coo):
        np.testing.assert_allclose(server.predict("wide", {"x": form})["y"], expected, atol=1e-4)
    for value in (matrix, matrix.tocsc(), coo, csr_form(matrix)):
        np.testing.assert_allclose(client.predict("wide", x=value)["y"], expected, atol=1e-4)
    np.testing.assert_allclose(client.predict("wide", matrix[:2].toarray())["y"], expected[:2], atol=1e-4)
    assert any("stay sparse" in note for note in server.model("wide")["notes"])


def test_sparse_rows_share_runs(server):
    matrices = [rows(1 + seed % 3, WIDE, seed) for seed in range(8)]
    answers = in_shared_runs(server, "wide", [{"x": csr_form(matrix)} for matrix in matrices])
    for matrix, answer in zip(matrices, answers, strict=True):
        np.testing.assert_allclose(answer, matrix @ WEIGHTS, atol=1e-4)


@pytest.mark.parametrize("model", ["wide", "bags"])
def test_the_example_and_a_recorded_case_are_small_and_run(server, root, model):
    example = server.http.get(f"/models/{model}/example")
    assert len(example.content) < 2000
    arrays(server.http.post("/predict", content=example.content))
    case = wait_for(lambda: sorted((root / "recorded" / model).glob("[!.]*.npz")))[-1]
    folder = shutil.copytree(root / "models" / model, root / model)
    (folder / "golden").mkdir()
    shutil.copy(case, folder / "golden")
    assert case.stat().st_size < 1 << 20
    manifest = {"inputs": {key: {"offsets": "offsets"} for key in ("ids", "weights") if model == "bags"}}
    assert [match.output for match in checked(folder, **manifest).golden] == ["y"]


def test_other_models_get_their_rows_in_slices(server):
    matrix = rows(150, NARROWER)  # 57 MiB when dense
    answer = server.predict("largest", {"x": csr_form(matrix)})["y"]
    np.testing.assert_array_equal(answer, matrix.toarray().max(axis=1))
    for model in ("mixing", "forced"):
        assert "--max-tensor-mb" in refusal(server.post(model, {"x": csr_form(matrix)}), 413)


@pytest.mark.parametrize(
    ("model", "shape", "cause"),
    [
        ("wide", [10**10, WIDE], "--max-tensor-mb"),
        ("largest", [10**10, NARROWER], "--max-pending-mb"),
        ("largest", [5_000_000, NARROWER], "timeout_ms"),
    ],
)
def test_endless_empty_rows_are_refused(server, model, shape, cause):
    rows = {"x": {"indices": [], "values": [], "shape": shape}}
    reply = server.http.post("/predict", json={"model": model, "inputs": rows, "timeout_ms": 5000})
    assert cause in refusal(reply, 413)


@pytest.mark.parametrize(
    "indptr", [[0, 3], [1, 2, 3], [0, 4, 3], [0, -1, 3], [0, 1, 2], [0, 1.5, 3], [[0, 1, 3]]]
)
def test_a_bad_indptr_is_refused_by_name(server, indptr):
    parts = {"indptr": indptr, "indices": [5, 6, 7], "shape": [2, WIDE]}
    assert "`indptr`" in refusal(server.post("wide", {"x": parts | {"values": [1, 2, 3]}}))
    assert "`indptr`" in refusal(post_npz(server, "wide", **parts, values=[1, 2, 3]))
    assert "`indptr`" in refusal(post_npz(server, "wide", **parts, data=[1, 2, 3], format=b"csr"))


def test_the_client_does_not_hide_a_bad_indptr(client):
    matrix = sparse.csr_array(([1.0, 2, 3], [5, 6, 7], [0, 1, 2, 3]), (3, WIDE))
    matrix.indptr[1:3] = 2, 1
    with pytest.raises(oarlock.errors.InvalidInput, match="`indptr`"):
        client.predict("wide", matrix)


@pytest.mark.parametrize(("model", "offsets"), [("bags", [0, 2, 2, 3]), ("closed", [0, 2, 2, 3, 6])])
def test_ragged_rows_in_every_form(server, client, model, offsets):
    plain = {"ids": np.concatenate(IDS).astype(int), "weights": np.concatenate(SHARES), "offsets": offsets}
    inputs = [
        {"name": name, "datatype": kind, "shape": [len(array)], "data": np.array(array).tolist()}
        for (name, array), kind in zip(plain.items(), ("INT64", "FP32", "INT64"), strict=True)
    ]
    answers = [
        server.predict(model, {"ids": {"ragged": IDS}, "weights": {"ragged": SHARES}})["y"],
        server.predict(model, plain)["y"],
        arrays(post_npz(server, model, **plain))["y"],
        client.predict(model, ids=IDS, weights=[np.array(row) for row in SHARES])["y"],
        server.http.post(f"/v2/models/{model}/infer", json={"inputs": inputs}).json()["outputs"][0]["data"],
    ]
    for answer in answers:
        np.testing.assert_allclose(np.reshape(answer, (4, 4)), sums(IDS, SHARES), atol=1e-5)
    for ids in ([[1, 2], [3, 4]], [[], []]):
        np.testing.assert_allclose(
            client.predict(model, ids=ids, weights=ids)["y"], sums(ids, ids), atol=1e-5
        )
    assert {each["name"] for each in server.http.get(f"/v2/models/{model}").json()["inputs"]} == plain.keys()


@pytest.mark.parametrize("model", ["bags", "closed"])
def test_ragged_rows_share_runs(server, model):
    requests = [[[seed] * (seed % 3), *IDS[: seed % 4]] for seed in range(8)]
    forms = [{"ids": {"ragged": ids}, "weights": {"ragged": ids}} for ids in requests]
    for ids, answer in zip(requests, in_shared_runs(server, model, forms), strict=True):
        np.testing.assert_allclose(answer, sums(ids, ids), atol=1e-4)


def test_ragged_rows_that_see_each_other_run_alone(server):
    assert "batch mates" in server.model("centred")["batching"]["reason"]


def test_a_long_ragged_list(server):
    ids = [[row % 50] * (row % 4) for row in range(21_000)]
    answer = server.predict("closed", {"ids": {"ragged": ids}, "weights": {"ragged": ids}})["y"]
    np.testing.assert_allclose(answer[-50:], sums(ids[-50:], ids[-50:]), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "offsets"),
    [
        *(("bags", bad) for bad in ([1, 2], [0, 2, 1], [0, 4], [0, -1], [], [0, 0.5], [[0]])),
        ("closed", [0, 2]),
    ],
)
def test_bad_offsets_are_refused_by_name(server, model, offsets):
    plain = {"ids": [1, 2, 3], "weights": [1, 1, 1], "offsets": offsets}
    assert "'offsets'" in refusal(server.post(model, plain))
    assert "'offsets'" in refusal(post_npz(server, model, **plain))


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        ({"ragged": [[1], [2, 3]]}, "same lengths"),
        ({"ragged": [1, 2]}, "a list for each row"),
        ({"ragged": {"values": [1], "lengths": [9]}}, "a list for each row"),
        ({"ragged": None}, "a list for each row"),
        ({"ragged": []}, "at least one row"),
        ({"ragged": [[1, 2.5], [3]]}, "2.5"),
        ({"ragged": [[[1], [2]], [[3]]]}, "each value"),
        ([1, 2, 3], "this input is ragged"),
    ],
)
def test_bad_ragged_rows(server, ids, cause):
    assert cause in refusal(server.post("bags", {"ids": ids, "weights": {"ragged": [[1, 2], [3]]}}))


def test_ragged_rows_need_offsets_in_model_yaml(server):
    assert "`offsets:`" in refusal(server.post("wide", {"x": {"ragged": [[1], []]}}))


@pytest.mark.parametrize(("offsets", "cause"), [("ofsets", "no other input"), ("weights", "must be int32")])
def test_a_wrong_offsets_key_fails_the_load(root, offsets, cause):
    with pytest.raises(oarlock.errors.LoadError, match=cause):
        checked(root / "models" / "bags", inputs={"ids": {"offsets": offsets}})
