"""--keys-file."""

import errno

import pytest

from api.v2.rig import Rpc, fields_for, tensor
from oarlock.api.http import keys_file
from oarlock.api.http.keys_file import KeysFile
from oarlock.errors import RateLimited, SetupError
from oarlock.serving.grants import TokenBucket
from support.onnx_models import scale
from support.rig import ROW, error_of
from support.server import Server, wait_for

KEYS = """
search: {key: s3cret-search, models: [ranker]}
shop: {key: s3cret-shop, models: [chain]}
trial: {key: s3cret-trial, requests_per_second: 0.01}
spent: {key: s3cret-spent, requests_per_second: 0.0001}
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
    with Server(
        folder, "--keys-file", keys, "--grpc-port", 0, "--metrics-port", 0, "--access-log"
    ) as running:
        yield running
        assert "s3cret" not in running.log + running.metrics_text()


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
    assert predict(server, "search", None).json()["model"] == "ranker"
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
    assert (
        server.metric("oarlock_key_requests_total", model="ranker", key_name="trial", outcome="rate_limited")
        == 2
    )
    assert predict(server, "search", "ranker").status_code == 200


def test_a_rate_allows_a_seconds_burst_and_then_its_pace():
    bucket, passed = TokenBucket(10), 0
    for step in range(301):
        try:
            bucket.take(step / 100)
            passed += 1
        except RateLimited:
            pass
    assert passed == 40


def test_metrics_follow_the_keys_and_their_own_port_needs_none(server):
    assert error_of(server.http.get("/metrics")) == (401, "unauthorized")
    assert (
        predict(server, "shop", "chain").status_code == predict(server, "search", "ranker").status_code == 200
    )
    own = server.http.get("/metrics", headers=bearer("search")).text
    assert 'model="ranker"' in own and 'key_name="search"' in own
    assert not any(word in own for word in ("rankest", "chain", "shop"))
    address = f"http://127.0.0.1:{server.metrics_port}"
    assert 'model="chain"' in server.http.get(f"{address}/metrics").text
    assert [server.http.get(address + path).status_code for path in ("/", "/models", "/healthz")] == [404] * 3
    assert server.http.get(f"{address}/metrics", headers={"host": "other.example"}).status_code == 403


BIG = [[0, 0, 0]] * 20_000


@pytest.mark.parametrize(
    ("key", "path", "request_", "outcome"),
    [
        ("search", "/v2/models/ranker/versions/9/infer", {"json": {}}, "not_found"),
        ("search", "/predict?model=ranker&verison=2", {"json": {"input": ROW}}, "invalid_input"),
        ("search", "/predict", {"json": {"input": BIG, "model": "ranker", "outpts": BIG}}, "invalid_input"),
        ("search", "/predict", {"content": '{"input": [1], "model": "ranker", "id": [}'}, "invalid_input"),
        ("search", "/classify?model=ranker", {"headers": {"accept": "image/gif"}}, "invalid_input"),
        ("spent", "/predict", {"json": {"input": BIG, "model": "ranker"}}, "rate_limited"),
        ("spent", "/predict", {"data": {"model": "ranker"}, "files": {"x": b"[[1, 2, 3]]"}}, "rate_limited"),
        ("spent", "/predict?model=ranker", {}, "rate_limited"),
        ("spent", "/v1/embeddings", {"json": {"model": "ranker", "input": "a"}}, "rate_limited"),
        ("spent", "/v2/models/ranker/infer", {}, "rate_limited"),
        ("spent", "/paddlex/ranker/ocr", {}, "rate_limited"),
    ],
)
def test_a_failure_counts_under_its_model_and_its_key(server, key, path, request_, outcome):
    def counts():
        labels = {"model": "ranker", "outcome": outcome}
        by_key = server.metric("oarlock_key_requests_total", key_name=key, **labels)
        return server.metric("oarlock_requests_total", **labels), by_key

    predict(server, "spent", "ranker")
    before = counts()
    server.http.post(path, **request_ | {"headers": bearer(key) | request_.get("headers", {})})
    assert counts() == (before[0] + 1, before[1] + 1)


def test_the_server_follows_the_file(server, keys):
    keys.write_text(KEYS + "late: {key: s3cret-late, requests_per_second: 1}")
    assert (
        wait_for(lambda: (status := predict(server, "late", "ranker").status_code) != 401 and status) == 200
    )
    keys.write_text(KEYS + "typo: {kye: other}")
    wait_for(lambda: server.metric("oarlock_keys_file_ok") == 0)
    assert [predict(server, name, "ranker").status_code for name in ("late", "search")] == [401, 200]
    keys.write_text(KEYS)
    wait_for(lambda: server.metric("oarlock_keys_file_ok") == 1)


class Stepped:
    """A keys file that is read once for each second of a made-up clock."""

    def __init__(self, folder, text):
        self.path, self._now = folder / "keys.yaml", 0
        self.path.write_text(text)
        self.file = KeysFile(self.path)

    def after(self, seconds, text=None):
        """Each name in force, with its models."""
        if text is not None:
            self.path.write_text(text)
        for _ in range(seconds):
            self._now += 1
            self.file.look(self._now)
        return {grant.name: grant.models and sorted(grant.models) for grant in self.file.grants.values()}


TWO = "a: {key: one, models: [m]}\nb: {key: two}\n"


@pytest.mark.parametrize(
    ("text", "left", "is_broken"),
    [
        ("", {}, False),
        ("# a: {key: one}", {}, False),
        ("a: {key: one, model: [m]}", {"a": ["m"]}, True),
        ("a: {key: one, models: [m, n]\n# b: {key: two}", {"a": ["m"]}, True),
        ("a: {key: one-new, models: [m]}\nb: {key: 'two'", {"b": None}, True),
        ("a: {key: one}\nc: {key: three}\nd: 4", {"a": ["m"]}, True),
        ("a: {key: one}\nc: {key: !!timestamp x}", {"a": ["m"]}, True),
    ],
)
def test_a_key_whose_text_is_gone_stops_and_a_broken_file_widens_nothing(tmp_path, text, left, is_broken):
    keys = Stepped(tmp_path, TWO)
    assert keys.after(1, text) == {"a": ["m"], "b": None}
    assert keys.after(1) == left == keys.after(100)
    assert bool(keys.file.problem) == is_broken


def test_a_file_that_cannot_be_read_lets_nobody_in_unless_the_fault_may_pass(tmp_path, monkeypatch):
    def out_of_descriptors(path):
        raise OSError(errno.EMFILE, "Too many open files")

    keys = Stepped(tmp_path, TWO)
    with monkeypatch.context() as patch:
        patch.setattr(keys_file, "read_capped", out_of_descriptors)
        assert len(keys.after(3)) == 2 and "Too many" in keys.file.problem
    keys.path.unlink()
    assert keys.after(2) == {} and "No such file" in keys.file.problem


def test_a_key_that_is_rotated_slowly_gets_no_more_models(tmp_path):
    keys = Stepped(tmp_path, "web:\n  key: old\n  models: [m]\n")
    for text in ("", "web:\n  key: n", "web:\n  key: new\n", "other:\n  key: o"):
        assert keys.after(30, text) == {}


def test_a_file_that_is_written_slowly_grants_no_more_at_any_moment(tmp_path):
    whole = "old:\n  key: one\n  models: [m]\nnew:\n  key: two\n  models: [n]\n"
    for cut in range(len(whole)):
        keys = Stepped(tmp_path, whole[: whole.index("new")])
        keys.path.write_text(whole[:cut])
        assert all(None not in keys.after(1).values() for _ in range(5)), whole[:cut]
        assert keys.after(2, whole) == {"old": ["m"], "new": ["n"]}


def test_a_last_key_without_models_gets_them_all_once_the_file_has_rested(tmp_path):
    keys = Stepped(tmp_path, "a:\n  key: one\n  models: [007]\n")
    assert keys.after(59, "a:\n  key: one\n") == {"a": ["007"]}
    assert keys.after(2) == {"a": None}
    assert keys.after(6, "b:\n  key: two\n") == {"b": None}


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
