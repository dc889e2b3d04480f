"""s3:// against MinIO on loopback, which differs from moto and from Amazon's S3."""

import os

import boto3
import pytest

from deploy.running import serving, unused_port
from oarlock.repository.locations import scanner_for
from oarlock.settings import Settings
from repository.stores import check_late_files, contents, use_store
from support.programs import require

pytestmark = pytest.mark.system


@pytest.fixture
def client(tmp_path, monkeypatch):
    address = f"127.0.0.1:{unused_port()}"
    variables = use_store(monkeypatch, f"http://{address}")
    variables = {
        "MINIO_ROOT_USER": variables["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": variables["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # Or it asks its makers for a newer release.
        "HOME": str(tmp_path),
    }
    command = [require("minio"), "server", "--quiet", "--address", address, tmp_path / "data"]
    with serving(command, f"http://{address}/minio/health/cluster", env=os.environ | variables):
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="store")
        yield client


def put(client, key, body):
    client.put_object(Bucket="store", Key=f"models/{key}", Body=body)


def test_a_version_waits_for_its_multipart_upload(client, tmp_path):
    old = {"m/1/a.pdmodel": b"x", "m/1/a.pdiparams": b"x"}
    for key, body in old.items():
        put(client, key, body)
    client.create_multipart_upload(Bucket="store", Key="m/1/outside the prefix")
    scanner = scanner_for(Settings(path="s3://store/models", cache_dir=tmp_path / "cache"))
    assert contents(scanner) == old

    put(client, "m/1/a.pdmodel", b"y")
    upload = {"Bucket": "store", "Key": "models/m/1/a.pdiparams"}
    upload["UploadId"] = client.create_multipart_upload(**upload)["UploadId"]
    part = {"PartNumber": 1, "ETag": client.upload_part(**upload, PartNumber=1, Body=b"y")["ETag"]}
    assert [contents(scanner) for _ in range(3)] == [old] * 3
    client.complete_multipart_upload(**upload, MultipartUpload={"Parts": [part]})
    assert [contents(scanner) for _ in range(2)][-1] == dict.fromkeys(old, b"y")


def test_late_files(client, tmp_path):
    check_late_files(lambda key, body: put(client, key, body), "s3://store/models", tmp_path)
