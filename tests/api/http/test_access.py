"""Keys, TLS, CORS and request ids, on one server that has them all."""

import json
import re
import ssl
import subprocess

import httpx
import psutil
import pytest

from support.onnx_models import scale
from support.programs import require
from support.rig import ROW, error_of, worker_pid, y_of
from support.server import Server

KEYS = {"OARLOCK_API_KEY": "user-secret\n", "OARLOCK_ADMIN_KEY": "admin-secret"}
ORIGIN = "https://app.example"
BODY = {"model": "m", "input": ROW}
OPEN = re.compile(r"/|/docs|/healthz|/readyz|/v2/health/\w+")


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    scale(folder / "models/m")
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require("openssl"), *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    flags = [
        "--tls-cert",
        cert,
        "--tls-key",
        key,
        "--cors-origins",
        ORIGIN,
        "--log-format=json",
        "--access-log",
    ]
    options = {"verify": ssl.create_default_context(cafile=cert), "headers": bearer("user-secret")}
    with Server(folder / "models", *flags, env=KEYS, http=options) as server:
        with httpx.Client(base_url=server.url, verify=options["verify"], trust_env=False) as server.keyless:
            yield server
        assert "-secret" not in server.log


def test_tls_is_all_that_the_port_speaks(server):
    assert server.url.startswith("https://") and y_of(server.post("m", {"x": ROW})) == [[2, 4, 6]]
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{server.port}/healthz", trust_env=False)


def test_every_route_needs_the_key_but_the_open_ones(server):
    paths = server.keyless.get("/openapi.json").json()["paths"]
    assert {"/predict", "/models", "/healthz"} <= paths.keys()
    for path, methods in paths.items():
        for method in methods:
            response = server.keyless.request(method, re.sub(r"\{.*?\}", "m", path))
            assert response.status_code == (200 if OPEN.fullmatch(path) else 401), (method, path)
    assert server.keyless.get("/static/%2e%2e/models").status_code in (401, 404)


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (b"Bearer user-secret", 200),
        (b"bearer  user-secret", 200),
        (b"Bearer admin-secret", 200),
        (b"Bearer user-secre", 401),
        (b"Bearer user-secret2", 401),
        (b"Bearer", 401),
        (b"Basic user-secret", 401),
        (b"user-secret", 401),
        (b"Bearer \xff\xfe", 401),
    ],
)
def test_only_the_whole_key_reaches_the_model(server, header, status):
    runs = server.metric("oarlock_batch_size_count")
    response = server.keyless.post("/predict", json=BODY, headers={b"authorization": header})
    assert response.status_code == status
    assert server.metric("oarlock_batch_size_count") == runs + (status == 200)
    if status == 401:
        assert (response.json()["code"], response.headers["www-authenticate"]) == ("unauthorized", "Bearer")


def test_workers_are_not_given_the_keys(server):
    assert not KEYS.keys() & psutil.Process(worker_pid(server, "m")).environ().keys()


def test_only_the_listed_origins_may_call_from_a_browser(server):
    asks = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    for origin, allowed in [(ORIGIN, ORIGIN), ("https://other.example", None)]:
        preflight = server.keyless.options("/predict", headers={"origin": origin, **asks})
        answer = server.http.post("/predict", json=BODY, headers={"origin": origin})
        refusal = server.keyless.post("/predict", json=BODY, headers={"origin": origin})
        for response in (preflight, answer, refusal):
            assert response.headers.get("access-control-allow-origin") == allowed
    assert "X-Request-Id" in answer.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    ("offered", "is_kept"), [(b'a"b\\%s', True), (b"a b", False), (b"\xff", False), (b"a" * 129, False)]
)
def test_a_request_id_is_accepted_or_made_then_returned_and_logged(server, offered, is_kept):
    response = server.http.post("/predict", json=BODY, headers={b"x-request-id": offered})
    request_id = response.headers["x-request-id"]
    assert (request_id.encode() == offered) == is_kept and response.json()["id"] == request_id
    line = json.loads(server.wait_for_log(f".*{re.escape(json.dumps(request_id))}.*\n")[0])
    assert (line["request_id"], line["model"], line["outcome"]) == (request_id, "m", "ok")


def test_every_reply_has_an_id_of_its_own(server):
    replies = [server.http.get("/healthz"), server.http.get("/nowhere"), server.keyless.get("/models")]
    replies.append(server.post("m", {"x": [1]}))
    assert error_of(replies[-1]) == (400, "invalid_input")
    assert len({reply.headers["x-request-id"] for reply in replies}) == 4
    server.wait_for_log(f'"{replies[-1].headers["x-request-id"]}", "outcome": "invalid_input"')


@pytest.mark.parametrize(("env", "is_warned"), [({}, True), (KEYS, False)])
def test_listening_beyond_loopback_without_a_key_is_warned_of(tmp_path, env, is_warned):
    # The missing PATH ends the server after the warning, and before it listens.
    with pytest.raises(AssertionError, match="does not exist") as ended:
        Server(tmp_path / "missing", "--host", "0.0.0.0", env=env).__enter__()
    assert ("with no key" in str(ended.value)) == is_warned
