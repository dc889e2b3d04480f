"""An S3 server on loopback that can be switched off."""

import contextlib
import logging
import os
import threading

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server

BUCKET = "soak"


class Store(contextlib.AbstractContextManager):
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.is_down, self._moto = False, create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        # With these, neither this process nor the server looks for credentials anywhere else.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{self._server.server_port}",
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="testing",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            NO_PROXY="127.0.0.1",
            no_proxy="127.0.0.1",
        )
        self._client = boto3.Session().client("s3")
        self._client.create_bucket(Bucket=BUCKET)

    def _answer(self, environ, start_response):
        if self.is_down:
            start_response("503 Service Unavailable", [])
            return [b""]
        return self._moto(environ, start_response)

    def put(self, key, body):
        self._client.put_object(Bucket=BUCKET, Key=key, Body=body)

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
