import shutil
import ssl
import subprocess

import grpc
import pytest

from api.v2.rig import ADMIN_KEY, API_KEY, Rpc, held_model
from support import onnx_models
from support.programs import require
from support.server import MODELS, Server

_ELEMENTS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float double string"


def _every_type(folder):
    """It returns each of its inputs, of which it has one for each datatype."""
    elements = _ELEMENTS.split()
    inputs, outputs = (", ".join(f"{e}[N, M] {side}_{e}" for e in elements) for side in ("in", "out"))
    body = " ".join(f"out_{e} = Identity(in_{e})" for e in elements)
    onnx_models.save(folder, f"every ({inputs}) => ({outputs}) {{ {body} }}")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """It has an admin key and no API key."""
    models = tmp_path_factory.mktemp("protocol")
    onnx_models.scale(models / "scale" / "1", 2)
    onnx_models.scale(models / "scale" / "2", 3)
    (models / "scale" / "model.yaml").write_text("versions: all")
    _every_type(models / "every")
    onnx_models.identity(models / "echo")
    onnx_models.identity(models / "text", "string", "N")
    onnx_models.lookup(models / "lookup")
    onnx_models.spin(models / "spin")
    (models / "spin" / "model.yaml").write_text("batching: {enabled: false}")
    held_model(models / "held", 60_000)
    shutil.copytree(MODELS / "sparse-conv", models / "sparse-conv")
    (models / "chain").mkdir()
    (models / "chain" / "pipeline.yaml").write_text("steps: [{model: scale}, {model: scale}]")
    (models / "broken").mkdir()
    (models / "broken" / "model.yaml").write_text("no_such_key: 1")
    flags = ["--grpc-port", 0, "--ready", "any", "--poll-seconds", 0]
    with Server(models, *flags, env={"OARLOCK_ADMIN_KEY": ADMIN_KEY}) as running:
        yield running


@pytest.fixture(scope="session")
def rpc(server):
    with Rpc(server) as client:
        yield client


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    cert, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -subj /CN=test"
    command = [require("openssl"), *options.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


@pytest.fixture(scope="session")
def guarded(tmp_path_factory, certificate):
    """Both keys, TLS and tight limits."""
    models = tmp_path_factory.mktemp("guarded")
    onnx_models.identity(models / "echo")
    cert, key = certificate
    flags = ["--grpc-port", 0, "--tls-cert", cert, "--tls-key", key, "--access-log", "--metrics-port", 0]
    flags += ["--max-body-mb", 1, "--max-tensor-mb", 2, "--stall-timeout-seconds", 1]
    keys = {"OARLOCK_API_KEY": API_KEY, "OARLOCK_ADMIN_KEY": ADMIN_KEY}
    with Server(
        models, *flags, env=keys, http={"verify": ssl.create_default_context(cafile=cert)}
    ) as running:
        yield running


@pytest.fixture(scope="session")
def guarded_rpc(guarded, certificate):
    with Rpc(guarded, grpc.ssl_channel_credentials(certificate[0].read_bytes())) as client:
        yield client
