"""What a web page, or a reader of the log, can learn from a server with default settings."""

import pytest

from support import onnx_models
from support.rig import ROW
from support.server import Server, wait_for

HOOKS = """
def prepare(item):
    raise (ValueError if item.startswith("refuse") else KeyError)(item)

def finish(outputs, context):
    pass
"""


def status(server, **headers):
    replies = [
        server.http.get("/models", headers=headers),
        server.http.post("/predict", json={"input": ROW}, headers=headers),
    ]
    [code] = {reply.status_code for reply in replies}
    return code, replies[0].json().get("error", "")


def test_a_local_server_with_no_key_answers_no_other_sites_page(tmp_path):
    onnx_models.scale(tmp_path / "only")
    with Server(tmp_path) as server:
        for own in ("localhost", "localhost:8000", "[::1]:80", "127.0.0.1", "app.localhost"):
            assert status(server, host=own, origin=f"http://{own}") == (200, "")
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "[", "a@b"):
            code, error = status(server, host=host)
            assert code == 403 and "--allowed-hosts" in error
        for origin in ("https://other.example", "null", "http://localhost:1"):
            code, error = status(server, origin=origin)
            assert code == 403 and "--cors-origins" in error


@pytest.mark.parametrize(
    ("flags", "allowed"),
    [
        (
            ["--allowed-hosts", "a.example,B.example:80"],
            [{"host": "b.example"}, {"origin": "https://a.example"}],
        ),
        (["--allowed-hosts", "*"], [{"host": "b.example"}]),
        (["--cors-origins", "https://a.example"], [{"origin": "https://a.example"}]),
    ],
)
def test_the_flags_let_in_what_they_name(tmp_path, flags, allowed):
    onnx_models.scale(tmp_path / "only")
    with Server(tmp_path, *flags) as server:
        assert [status(server, **headers)[0] for headers in allowed] == [200] * len(allowed)
        assert status(server, origin="https://other.example")[0] == 403


def test_a_server_with_a_key_takes_any_host(tmp_path):
    onnx_models.scale(tmp_path / "only")
    with Server(tmp_path, "--api-key", "k") as server:
        assert (
            status(server, host="a.example", origin="https://b.example", authorization="Bearer k")[0] == 200
        )


def test_the_reply_quotes_a_bad_value_and_the_log_does_not(tmp_path):
    onnx_models.scale(tmp_path / "rows")
    onnx_models.lookup(tmp_path / "ids")
    onnx_models.scale(tmp_path / "hooked")
    (tmp_path / "hooked/hooks.py").write_text(HOOKS)
    (tmp_path / "hooked/model.yaml").write_text("hooks: hooks.py")
    requests = [
        ("/predict", {"model": "rows", "input": {"rows": [[1, "pin 73519846", 3]]}}),
        ("/predict", {"model": "ids", "input": [73519846]}),
        ("/invoke", {"model": "hooked", "input": "refuse 73519846"}),
        ("/invoke", {"model": "hooked", "input": "fail 73519846"}),
    ]
    tracing = {"OTEL_TRACES_EXPORTER": "console", "OTEL_BSP_SCHEDULE_DELAY": "10"}
    with Server(tmp_path, "--allow-code", "--log-level", "debug", env=tracing) as server:
        assert all("73519846" in server.http.post(path, json=body).text for path, body in requests)
        wait_for(lambda: server.log.count("only the reply says") == 2 * len(requests))
        assert "73519846" not in server.log
