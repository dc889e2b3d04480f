"""What the real clients leave untried over gRPC: typed contents, bad messages, guards and a call's end."""

import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest

from api.v2.rig import ADMIN_KEY, API_KEY, Rpc, bearer, fields_for, floats, grpc_address, held_model
from oarlock.api.v2.grpc_messages import HEALTH, INFERENCE, messages_of
from support.server import ROOT, Server, wait_for

INFER_PATH = f"/{INFERENCE}/ModelInfer"


def typed(model, datatype, shape, **contents):
    inputs = [{"name": "x", "datatype": datatype, "shape": shape, "contents": contents}]
    return {"model_name": model, "inputs": inputs}


@pytest.mark.parametrize(
    ("datatype", "field", "values"),
    [
        ("BOOL", "bool_contents", [True, False]),
        ("INT8", "int_contents", [-128, 127]),
        ("UINT16", "uint_contents", [0, 65535]),
        ("INT64", "int64_contents", [-(2**40), 1]),
        ("UINT64", "uint64_contents", [2**63, 1]),
        ("FP64", "fp64_contents", [0.5, float("inf")]),
        ("FP32", "fp32_contents", []),
        ("FP32", "fp32_contents", range(100_000)),
        ("FP64", "fp64_contents", range(20_001)),
        ("INT32", "int_contents", range(-30_000, 30_000)),
        ("INT64", "int64_contents", range(0, 1 << 24, 97)),
    ],
)
def test_typed_contents(rpc, datatype, field, values):
    reply = rpc.call("ModelInfer", typed("echo", datatype, [1, len(values)], **{field: values}))
    assert (floats(reply), reply.outputs[0].shape) == (list(values), [1, len(values)])


def test_typed_strings(rpc):
    reply = rpc.call("ModelInfer", typed("text", "BYTES", [2], bytes_contents=[b"ab", b""]))
    assert reply.raw_output_contents == [b"\2\0\0\0ab\0\0\0\0"]


def test_typed_strings_in_a_large_message(rpc):
    words = [b"%d" % number for number in range(20_000)] + [b"long" * 20_000]
    reply = rpc.call("ModelInfer", typed("text", "BYTES", [len(words)], bytes_contents=words) | {"id": "abc"})
    assert reply.id == "abc"
    assert reply.raw_output_contents == [b"".join(len(w).to_bytes(4, "little") + w for w in words)]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (fields_for("echo", outputs=[{}] * 50_000), "too many fields"),
        (fields_for("echo", inputs=[{"shape": [1] * 300_000}]), "beside its tensors"),
        (typed("echo", "FP32", [1, 1 << 60], fp32_contents=[1]), "--max-tensor-mb"),
    ],
    ids=["fields", "envelope", "shape"],
)
def test_a_message_that_would_swell_is_refused_before_it_does(rpc, message, words):
    rpc.assert_refused("RESOURCE_EXHAUSTED", words, "ModelInfer", message)


def test_a_message_past_grpcs_default_limit_comes_back_whole(server, rpc):
    array = np.random.default_rng(0).random((2, 700_000), np.float32)
    assert rpc.call("ModelInfer", fields_for("echo", array)).raw_output_contents == [array.tobytes()]
    wait_for(lambda: server.metric("oarlock_pending_bytes") == 0)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"\xff\xff", "not a valid inference.ModelInferRequest"),
        (typed("echo", "INT8", [1, 1], int_contents=[200]), "200 does not fit int8"),
        (typed("echo", "FP32", [1, 1], fp64_contents=[1]), "belong in `fp32_contents`"),
        (typed("echo", "FP32", [1, 1], fp32_contents=[1], int_contents=[1]), "belong in `fp32_contents`"),
        (typed("echo", "FP16", [1, 1], fp32_contents=[1]), "belong in `raw_input_contents`"),
        (typed("echo", "FP32", [1, 2], fp32_contents=[1]), "values, not 1"),
        (typed("echo", "FP32", [1, 1], fp32_contents=[1] * 50_000), "it has more"),
        (b"\x3a\xff\xff\x7f" + bytes(50_000), "not a valid"),
        (b"\xff" * 50_000, "not a valid"),
        (
            typed("echo", "FP32", [1, 1], fp32_contents=[1] * 50_000) | {"raw_input_contents": [bytes(4)]},
            "both",
        ),
        (typed("echo", "FP32", [-1, 1], fp32_contents=[1]), "`shape` must be"),
        (typed("text", "BYTES", [1], bytes_contents=[b"\xff"]), "not UTF-8"),
        (typed("echo", "FP32", [1, 1], fp32_contents=[1]) | {"raw_input_contents": [bytes(4)]}, "both"),
        (fields_for("echo", raw_input_contents=[bytes(12)] * 2), "1 inputs and 2 `raw_input_contents`"),
        (fields_for("echo", raw_input_contents=[bytes(8)]), "needs 12 bytes, not 8"),
        (
            {key: value if key == "model_name" else value * 2 for key, value in fields_for("echo").items()},
            "twice",
        ),
        (fields_for("echo", parameters={"timeout": {"double_param": 0.5}}), "`timeout`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "message",
)
def test_bad_messages_are_refused(rpc, message, words):
    error = rpc.assert_refused("INVALID_ARGUMENT", words, "ModelInfer", message)
    assert dict(error.trailing_metadata())["oarlock-code"] == "invalid_input"


def test_a_named_repository_is_refused(rpc):
    rpc.assert_refused("UNIMPLEMENTED", "one repository", "RepositoryIndex", {"repository_name": "other"})


def test_a_deadline_and_a_cancellation_each_leave_the_queue(server, rpc):
    def counts():
        outcomes = ("ok", "timeout", "abandoned")
        return np.array([server.metric("oarlock_requests_total", model="held", outcome=o) for o in outcomes])

    before, message = counts(), fields_for("held")
    rpc.assert_refused("DEADLINE_EXCEEDED", "", "ModelInfer", message, timeout=0.5)
    wait_for(lambda: server.metric("oarlock_queue_depth", model="held") == 0)
    waiting = rpc.start("ModelInfer", message)
    wait_for(lambda: server.metric("oarlock_queue_depth", model="held") == 1)
    waiting.cancel()
    wait_for(lambda: server.metric("oarlock_queue_depth", model="held") == 0)
    assert floats(rpc.call("ModelInfer", fields_for("held", np.ones((2, 3))))) == [2] * 6
    assert (counts() - before).tolist() == [1, 1, 1]
    assert server.metric("oarlock_pending_bytes") == 0
    assert "Traceback" not in server.log


def test_a_higher_priority_overtakes(rpc):
    # A deadline ends the wait and not the run, so the worker is busy while the others arrive.
    rpc.assert_refused("DEADLINE_EXCEEDED", "", "ModelInfer", fields_for("spin", [[1, 1e6]]), timeout=0.25)
    order, calls = [], []
    for priority in (0, 2, 1):
        parameters = {"priority": {"uint64_param": priority}}
        calls.append(rpc.start("ModelInfer", fields_for("spin", [[1, 50_000]], parameters=parameters)))
        calls[-1].add_done_callback(lambda _, priority=priority: order.append(priority))
    wait_for(lambda: len(order) == 3)
    assert order == [1, 2, 0]


def test_keys_over_tls(guarded_rpc):
    assert guarded_rpc.call("ServerLive").live and guarded_rpc.call("ServerReady").ready
    assert guarded_rpc.call("Check", service=HEALTH).status == 1
    for method in ("ServerMetadata", "ModelReady", "ModelConfig", "RepositoryIndex", "ModelInfer"):
        guarded_rpc.assert_refused("UNAUTHENTICATED", "key is missing", method)
    guarded_rpc.assert_refused("UNAUTHENTICATED", "key is wrong", "ModelInfer", metadata=bearer("wrong"))
    for method in ("RepositoryModelLoad", "RepositoryModelUnload"):
        guarded_rpc.assert_refused("PERMISSION_DENIED", "admin key", method, metadata=bearer(API_KEY))
    assert floats(guarded_rpc.call("ModelInfer", fields_for("echo"), bearer(API_KEY))) == [1, 2, 3]


def test_there_is_no_plain_text_beside_tls(guarded):
    with Rpc(guarded) as plain:
        plain.assert_refused("UNAVAILABLE", "", "ServerLive")


def test_the_request_id_is_returned_and_logged(guarded, guarded_rpc):
    call = guarded_rpc.start("ModelInfer", fields_for("echo"), bearer(API_KEY) | {"x-request-id": "mine-1"})
    assert dict(call.trailing_metadata())["x-request-id"] == "mine-1"
    guarded.wait_for_log("ModelInfer request_id=mine-1 outcome=ok model=echo")


def test_size_limits(guarded_rpc):
    key = bearer(ADMIN_KEY)
    for count, words in [(300_000, "--max-body-mb"), (5_000_000, "larger than max")]:
        message = fields_for("echo", np.zeros((1, count)))
        guarded_rpc.assert_refused("RESOURCE_EXHAUSTED", words, "ModelInfer", message, key)
    strings = typed("echo", "BYTES", [1, 100_000], bytes_contents=[b""] * 100_000)
    guarded_rpc.assert_refused("RESOURCE_EXHAUSTED", "--max-tensor-mb", "ModelInfer", strings, key)
    guarded_rpc.assert_refused("RESOURCE_EXHAUSTED", "64 KiB", "ModelMetadata", {"name": "m" * 70_000}, key)


def test_a_message_that_never_comes(guarded_rpc):
    done = threading.Event()

    def silence():
        done.wait(60)
        yield from ()

    send = guarded_rpc.channel.stream_unary(INFER_PATH)
    calls = [send.future(silence(), 60, list(key.items())) for key in ({}, bearer(API_KEY))]
    try:
        assert calls[0].code() == grpc.StatusCode.UNAUTHENTICATED
        assert "--stall-timeout-seconds" in calls[1].details()
    finally:
        done.set()


def test_an_unread_reply_counts_against_the_budget_until_it_is_read(guarded, certificate):
    credentials = grpc.ssl_channel_credentials(certificate[0].read_bytes())
    message = messages_of(INFERENCE, "ModelInfer")[0](**fields_for("echo", np.zeros((1, 250_000))))
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with Rpc(guarded, credentials, small_window) as client:
        # A stream's messages are read only on demand.
        unread = client.channel.unary_stream(INFER_PATH)
        before = guarded.metric("oarlock_requests_total", outcome="ok")
        call = unread(message.SerializeToString(), 60, list(bearer(API_KEY).items()))
        wait_for(lambda: guarded.metric("oarlock_requests_total", outcome="ok") > before)
        assert guarded.metric("oarlock_pending_bytes") >= 1_000_000
        assert len(next(call)) > 1_000_000
        wait_for(lambda: guarded.metric("oarlock_pending_bytes") == 0)


def test_shutdown_finishes_the_calls_in_hand(tmp_path):
    # The call outlasts the delay and the stall timeout together.
    flags = ["--grpc-port", 0, "--shutdown-delay-seconds", 1, "--stall-timeout-seconds", 0.5]
    with Server(held_model(tmp_path / "held", 2500), *flags) as server, Rpc(server) as rpc:
        call = rpc.start("ModelInfer", fields_for("held"))
        wait_for(lambda: server.metric("oarlock_queue_depth"))
        server.process.send_signal(signal.SIGTERM)
        wait_for(lambda: not rpc.call("ServerReady").ready)
        assert rpc.call("Check", service=HEALTH).status == 2
        assert rpc.call("Check", {"service": "liveness"}, service=HEALTH).status == 1
        wait_for(lambda: rpc.start("ServerLive").exception(), "new calls to be refused")
        assert not call.done()
        assert floats(call.result()) == [2, 4, 6]
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log


def test_a_port_that_another_server_holds_is_an_error(server, tmp_path):
    port = grpc_address(server).rpartition(":")[2]
    command = [sys.executable, "-m", "oarlock", "serve", tmp_path, "--port", "0", "--grpc-port", port]
    variables = os.environ | {
        "PYTHONPATH": str(ROOT / "service"),
        "OARLOCK_CACHE_DIR": str(tmp_path / ".cache"),
    }
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode and "Traceback" not in done.stderr
    assert f"port {port}" in done.stderr and "--grpc-port" in done.stderr


def test_no_other_process_can_share_the_port(server):
    port = int(grpc_address(server).rpartition(":")[2])
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port), reuse_port=True).close()


def test_grpc_is_not_loaded_without_its_port(server, examples):
    loaded = ["cygrpc" in Path(f"/proc/{each.process.pid}/maps").read_text() for each in (server, examples)]
    assert loaded == [True, False]


def test_calls_that_end_just_as_they_are_refused_leave_no_traceback(server, rpc):
    """The server's deadline and the client's are the same moment, so either may end the call first."""
    calls = [
        rpc.start("ModelInfer", fields_for("held", np.ones((1, 3 + at % 2))), timeout=0.05 + at / 5000)
        for at in range(400)
    ]
    for call in calls[::3]:
        call.cancel()
    wait_for(lambda: all(call.done() for call in calls) and server.metric("oarlock_pending_bytes") == 0)
    assert "Traceback" not in server.log
