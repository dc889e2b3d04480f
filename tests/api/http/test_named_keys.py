"""--keys-file."""

import pytest

from api.v2.rig import Rpc, fields_for, tensor
from oarlock.api.http.keys_file import KeysFile
from oarlock.errors import RateLimited, SetupError
from oarlock.serving.grants import Bucket
from support.onnx_models import scale
from support.rig import ROW, error_of
from support.server import Server, wait_for

KEYS = """
search: {key: s3cret-search, models: [ranker]}
shop: {key: s3cret-shop, models: [chain]}
trial: {key: s3cret-trial, requests_per_second: 0.01}
"""


def bearer(name):
    return {"authorization": f"Bearer s3cret-{name}"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    (path := tmp_path_factory.mktemp("keys") / "keys.yaml").write_text(KEYS)
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory, keys):
    folder = tmp_path_factory.mktemp("models")
    scale(folder / "ranker")
    scale(folder / "rankest")
    (folder / "chain").mkdir()
    (folder / "chain/pipeline.yaml").write_text("steps: [{model: rankest}]")
    with Server(folder, "--keys-file", keys, "--grpc-port", 0, "--access-log") as running:
        yield running
        assert "s3cret" not in running.log + running.http.get("/metrics").text


def predict(server, name, model):
    return server.http.post("/predict", json={"model": model, "input": ROW}, headers=bearer(name))


def test_a_key_sees_only_its_models(server):
    assert error_of(predict(server, "nobody", "ranker")) == (401, "unauthorized")
    assert predict(server, "search", "ranker").status_code == 200
    headers = bearer("search")
    listings = [server.http.get(path, headers=headers) for path in ("/models", "/v2/models/stats")]
    listings.append(server.http.post("/v2/repository/index", headers=headers))
    assert all("ranker" in each.text and "rankest" not in each.text for each in listings)
    refusals = [
        predict(server, "search", "rankest"),
        server.http.post("/v2/models/rankest/infer", json={"inputs": [tensor()]}, headers=headers),
        *(
            server.http.get(path, headers=headers)
            for path in ("/models/rankest/example", "/v2/models/rankest")
        ),
    ]
    assert [error_of(each) for each in refusals] == [(404, "not_found")] * 4
    assert "rankest" not in predict(server, "search", "rankest2").json()["error"].replace("rankest2", "")
    assert "chain" not in predict(server, "search", None).json()["error"]
    with Rpc(server) as rpc:
        assert [model.name for model in rpc.call("RepositoryIndex", {}, headers).models] == ["ranker"]
        rpc.assert_refused("NOT_FOUND", "no model", "ModelInfer", fields_for("rankest"), headers)
    wait_for(lambda: "key_name=search" in server.log)


def test_a_pipeline_is_granted_as_a_whole(server):
    assert [predict(server, "shop", model).status_code for model in ("chain", "rankest")] == [200, 404]


def test_a_key_past_its_rate_is_told_when_to_come_back(server):
    assert predict(server, "trial", "ranker").status_code == 200
    refusal = predict(server, "trial", "ranker")
    assert error_of(refusal) == (429, "rate_limited") and 1 < int(refusal.headers["retry-after"]) <= 100
    with Rpc(server) as rpc:
        metadata = bearer("trial")
        rpc.assert_refused("RESOURCE_EXHAUSTED", "rate", "ModelInfer", fields_for("ranker"), metadata)
    assert predict(server, "search", "ranker").status_code == 200


def test_a_rate_allows_a_seconds_burst_and_then_its_pace():
    bucket, passed = Bucket(10, _at=0), 0
    for step in range(301):
        try:
            bucket.take(step / 100)
            passed += 1
        except RateLimited:
            pass
    assert passed == 40


def test_the_file_is_read_again_and_a_broken_one_changes_nothing(server, keys):
    keys.write_text(KEYS + "late: {key: s3cret-late}")
    wait_for(lambda: predict(server, "late", "ranker").status_code == 200)
    for complaints, spoil in enumerate([lambda: keys.write_text(""), keys.unlink], 1):
        spoil()
        wait_for(
            lambda n=complaints: predict(server, "late", "ranker") and server.log.count("stay in force") >= n
        )
        assert [predict(server, name, "ranker").status_code for name in ("late", "nobody")] == [200, 401]
    keys.write_text(KEYS)
    wait_for(lambda: predict(server, "late", "ranker").status_code == 401)


@pytest.mark.parametrize(
    "text",
    [
        "a: s3cret",
        "a: {key:s3cret}",
        "a: {key: *s3cret}",
        "s3cret",
        "a: {key: s3cret, models: }",
        "a: {key: s3cret, requests_per_second: 0}",
        "a: {key: s3cret}\nb: {key: s3cret}",
    ],
)
def test_a_broken_file_stops_the_start_and_is_not_quoted(tmp_path, text):
    (tmp_path / "keys.yaml").write_text(text)
    with pytest.raises(SetupError, match="--keys-file") as refusal:
        KeysFile(tmp_path / "keys.yaml")
    assert "s3cret" not in str(refusal.value)
