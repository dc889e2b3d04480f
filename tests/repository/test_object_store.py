"""s3:// against moto's S3 server on loopback."""

import itertools
import sys
import threading
from datetime import timedelta

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server

from oarlock.errors import SetupError
from oarlock.repository import bucket
from oarlock.repository.locations import scanner_for
from oarlock.settings import Settings
from repository.stores import check_late_files, contents, use_store
from support import onnx_models
from support.server import Server, wait_for

BUCKETS = (f"bucket-{number}" for number in itertools.count())


class Store:
    """moto behind a switch. Its pages hold three keys, and it notes each download."""

    def __init__(self):
        self.is_down, self.downloads, self.before_download = False, [], lambda key: None
        self._moto = create_backend_app("s3")
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)

    def _answer(self, environ, start_response):
        if self.is_down:
            start_response("501 Not Implemented", [])  # Unlike 503, the client does not pause and retry.
            return [b""]
        key = environ["PATH_INFO"].partition("/models/")[2]
        if environ["REQUEST_METHOD"] == "GET" and key:
            self.downloads.append(key)
            self.before_download(key)
        return self._moto(environ, start_response)

    def put(self, key, body=b"x"):
        self.client.put_object(Bucket=self.bucket, Key=f"models/{key}", Body=body)

    def delete(self, key):
        self.client.delete_object(Bucket=self.bucket, Key=f"models/{key}")


@pytest.fixture
def store(monkeypatch):
    store = Store()
    use_store(monkeypatch, f"http://127.0.0.1:{store.server.server_port}")
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    threading.Thread(target=store.server.serve_forever, args=[0.01], daemon=True).start()
    store.client, store.bucket = boto3.Session().client("s3"), next(BUCKETS)
    store.client.create_bucket(Bucket=store.bucket)
    store.path = f"s3://{store.bucket}/models"
    yield store
    store.server.shutdown()
    store.server.server_close()


def scanner_of(store, tmp_path, suffix=""):
    return scanner_for(Settings(path=store.path + suffix, cache_dir=tmp_path / "cache"))


def test_it_reads_every_page_and_fetches_only_what_changed(store, tmp_path):
    keys = [f"m{number}/1/a.onnx" for number in range(8)]
    for key in keys:
        store.put(key)
    assert store.client.list_objects_v2(Bucket=store.bucket)["IsTruncated"]
    scanner = scanner_of(store, tmp_path)
    assert contents(scanner) == dict.fromkeys(keys, b"x")

    store.downloads.clear()
    store.put(keys[0], b"y")
    store.delete(keys[1])
    assert contents(scanner) == dict.fromkeys(keys, b"x")
    expected = dict.fromkeys(keys[2:], b"x") | {keys[0]: b"y"}
    assert contents(scanner) == expected == contents(scanner_of(store, tmp_path))
    assert store.downloads == [keys[0]] and "m1" not in scanner.scan()
    assert list(scanner_of(store, tmp_path, "/m0/").scan()) == ["m0"]


def test_no_key_leads_out_of_the_cache_or_hides_the_others(store, tmp_path):
    odd = [
        "../../../../../out.onnx",
        "/out.onnx",
        "m//b.onnx",
        "m/./b.onnx",
        "m",
        "n/",
        "x" * 300 + "/a.onnx",
    ]
    for key in (*odd, "m/.2/a.onnx", "m/1/a b+é%.onnx"):
        store.put(key)
    store.client.put_object(Bucket=store.bucket, Key="models-old/o/a.onnx", Body=b"x")
    assert contents(scanner_of(store, tmp_path)) == {"m/1/a b+é%.onnx": b"x"}
    assert len(store.downloads) == 1 and [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_a_version_changes_whole_or_not_at_all(store, tmp_path, monkeypatch):
    graph, weights = "m/1/a.pdmodel", "m/1/a.pdiparams"
    old = {graph: b"x", weights: b"x"}
    for key in old:
        store.put(key)
    scanner = scanner_of(store, tmp_path)
    assert contents(scanner) == old

    # The small file has arrived, and the large one is on its way. moto dates every upload to 2010.
    monkeypatch.setattr(bucket, "_ABANDONED_AFTER", timedelta(days=36500))
    store.put(graph, b"y")
    upload = {"Bucket": store.bucket, "Key": f"models/{weights}"}
    upload["UploadId"] = store.client.create_multipart_upload(**upload)["UploadId"]
    part = {"PartNumber": 1, "ETag": store.client.upload_part(**upload, PartNumber=1, Body=b"y")["ETag"]}
    assert [contents(scanner) for _ in range(3)] == [old] * 3

    # It is replaced once more while it is being fetched.
    store.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})
    store.before_download = lambda key: key == graph and store.put(graph, b"z")
    assert [contents(scanner) for _ in range(3)] == [old] * 3
    assert contents(scanner) == {graph: b"z", weights: b"y"}


def test_late_files(store, tmp_path):
    check_late_files(store.put, store.path, tmp_path)


def test_a_first_start_says_why_it_has_nothing(store, tmp_path, monkeypatch):
    with pytest.raises(SetupError, match=r"cache has no copy.*NoSuchBucket"):
        scanner_for(Settings(path="s3://absent/x", cache_dir=tmp_path))
    with pytest.raises(SetupError, match="Invalid bucket name"):
        scanner_for(Settings(path="s3://", cache_dir=tmp_path))
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[s3\]'"):
        scanner_of(store, tmp_path)


def test_a_server_follows_the_store_and_starts_from_its_cache_in_an_outage(store, tmp_path):
    def publish(version):
        store.put(
            f"m/{version}/model.onnx", onnx_models.scale(tmp_path / "export", factor=version).read_bytes()
        )

    def factor(server):
        return server.predict("m", {"x": [[1, 1, 1]]})["y"][0, 0]

    publish(1)
    scanner = scanner_of(store, tmp_path)
    scanner.scan()
    assert scanner.store_is_up
    store.is_down = True
    assert list(scanner.scan()) == ["m"] and scanner.store_is_up is False

    with Server(store.path, "--poll-seconds", 0.05, "--cache-dir", tmp_path / "cache") as server:
        assert factor(server) == 1 and "the cached copy is served" in server.log
        store.is_down = False
        publish(2)
        wait_for(lambda: factor(server) == 2)
