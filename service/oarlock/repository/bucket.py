"""The objects under one prefix of an S3 bucket, through boto3 and its usual settings.

obstore would be lighter, but one key with `//` or `..` in it makes its whole listing fail.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

# Short, since a server that is stopping waits for its scan. The next scan tries again.
_CLIENT = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard", "total_max_attempts": 2})
_ABANDONED_AFTER = timedelta(hours=1)


class StoreError(Exception):
    """The message says why, with no full stop."""


class Changed(Exception):
    """The object is no longer the one that was listed."""


class Bucket:
    def __init__(self, name: str, prefix: str) -> None:
        self._name, self._prefix = name, f"{prefix}/" if prefix else ""
        with _as_store_error():
            self._client = boto3.Session().client("s3", config=_CLIENT)
        self.address = f"{self._client.meta.endpoint_url}/{name}/{prefix}"

    def etags(self) -> dict[str, str]:
        """By key, without the prefix."""
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=self._prefix)
        with _as_store_error():
            objects = (entry for page in pages for entry in page.get("Contents", ()))
            return {entry["Key"].removeprefix(self._prefix): entry["ETag"] for entry in objects}

    def uploading(self) -> list[str]:
        """The keys of multipart uploads that are under way, where the credentials may list them."""
        paginator = self._client.get_paginator("list_multipart_uploads")
        oldest = datetime.now(UTC) - _ABANDONED_AFTER
        # MinIO lists nothing for a prefix that is not a whole key, but a policy may allow only a prefix.
        for narrowed in ({}, {"Prefix": self._prefix}):
            with _as_store_error(), suppress(ClientError):
                pages = paginator.paginate(Bucket=self._name, **narrowed)
                uploads = (upload for page in pages for upload in page.get("Uploads", ()))
                keys = (upload["Key"] for upload in uploads if upload["Initiated"] > oldest)
                return [key.removeprefix(self._prefix) for key in keys if key.startswith(self._prefix)]
        return []

    def download(self, key: str, etag: str, target: Path) -> None:
        with _as_store_error():
            try:
                body = self._client.get_object(Bucket=self._name, Key=self._prefix + key, IfMatch=etag)[
                    "Body"
                ]
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (404, 412):
                    raise Changed from None
                raise
            with body, target.open("wb") as file:
                # `body.read` checks the length and checksum, which the stream that `with` gives would not.
                shutil.copyfileobj(body, file, 1 << 20)


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError, HTTPError, ValueError) as error:
        raise StoreError(" ".join(str(error).split())[:300].rstrip(".")) from None
