"""Spans, as an OTLP receiver on loopback gets them, and the Server-Timing header."""

import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from api.v2.rig import Rpc, fields_for, infer, tensor
from oarlock.api.http.tracing import tracer_from_environment
from support import onnx_models
from support.server import Server

CALLERS_SPAN = "00f067aa0ba902b7"
SLOW = [[1, 50_000]]


@contextmanager
def http_receiver(bodies):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02]).start()
        try:
            yield receiver.server_port
        finally:
            receiver.shutdown()


@contextmanager
def grpc_receiver(bodies):
    export = grpc.unary_unary_rpc_method_handler(lambda body, _: bodies.append(body) or b"")
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    receiver = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, {"Export": export})]
    )
    port = receiver.add_insecure_port("127.0.0.1:0")
    receiver.start()
    try:
        yield port
    finally:
        receiver.stop(None)


def joining(number, sampled=True):
    return {"traceparent": f"00-{number:032x}-{CALLERS_SPAN}-0{sampled:d}", "x-request-id": f"id-{number}"}


def by_key(attributes):
    return {attribute.key: attribute.value.string_value for attribute in attributes}


@pytest.fixture(scope="module", params=["http/protobuf", "grpc"])
def traces(request, tmp_path_factory):
    """The spans of each trace by name, all sent at shutdown; and the time that the requests lie within."""
    bodies = []
    with (grpc_receiver if request.param == "grpc" else http_receiver)(bodies) as port:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": request.param,
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "OTEL_SERVICE_NAME": "models" if request.param == "grpc" else "",
            "no_proxy": "127.0.0.1",
        }
        model = onnx_models.spin(tmp_path_factory.mktemp("traced") / "spin.onnx")
        with Server(model, "--grpc-port", 0, env=variables) as server, Rpc(server) as rpc:
            began = time.time_ns()
            server.http.post("/predict", json={"input": SLOW}, headers=joining(1))
            infer(server, "spin", tensor(SLOW), headers=joining(2))
            rpc.call("ModelInfer", fields_for("spin", SLOW), joining(3))
            infer(server, "made-up", tensor(), headers=joining(4))
            infer(server, "spin", tensor(SLOW), headers=joining(5, sampled=False))
            infer(server, "spin", tensor(SLOW), headers={"traceparent": "nonsense"})
            server.http.get("/healthz", headers=joining(6))
            ended = time.time_ns()
    found = {}
    for body in bodies:
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            assert by_key(batch.resource.attributes)["service.name"] == (
                variables["OTEL_SERVICE_NAME"] or "oarlock"
            )
            for span in batch.scope_spans[0].spans:
                found.setdefault(int.from_bytes(span.trace_id), {})[span.name] = span
    return found, began, ended


@pytest.mark.parametrize(("number", "route"), [(1, "/predict"), (2, "/spin/infer"), (3, "/ModelInfer")])
def test_a_request_joins_the_callers_trace(traces, number, route):
    found, began, ended = traces
    whole, *stages = (found[number][name] for name in ("infer spin", "decode", "queue", "run"))
    assert (whole.parent_span_id.hex(), whole.kind) == (CALLERS_SPAN, Span.SPAN_KIND_SERVER)
    assert {stage.parent_span_id for stage in stages} == {whole.span_id}
    attributes = by_key(whole.attributes)
    assert attributes["oarlock.route"].endswith(route)
    assert (attributes["oarlock.request_id"], attributes["oarlock.outcome"]) == (f"id-{number}", "ok")

    moments = [
        moment for stage in stages for moment in (stage.start_time_unix_nano, stage.end_time_unix_nano)
    ]
    moments = [began, whole.start_time_unix_nano, *moments, whole.end_time_unix_nano, ended]
    assert moments == sorted(moments)
    assert stages[2].end_time_unix_nano - stages[2].start_time_unix_nano > 2e6, "50,000 turns take longer"


def test_a_refusal_is_an_error_span_whose_name_the_caller_cannot_choose(traces):
    (span,) = traces[0][4].values()
    assert (span.name, span.status.code) == ("infer", Status.STATUS_CODE_ERROR)
    assert by_key(span.attributes)["error.type"] == "not_found"


def test_an_unsampled_trace_and_a_probe_send_nothing_and_a_bad_parent_starts_a_new_trace(traces):
    (new,) = traces[0].keys() - {1, 2, 3, 4}
    assert new > 6 and not traces[0][new]["infer spin"].parent_span_id


@pytest.fixture
def variables(monkeypatch):
    """Sets OTEL_ variables, in an environment that has no others."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    return lambda **values: [monkeypatch.setenv(f"OTEL_{name}", value) for name, value in values.items()]


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "oarlock.api.http.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"SERVICE_NAME": "models"},
        {"TRACES_EXPORTER": "console", "SDK_DISABLED": "TRUE"},
        {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:0", "TRACES_EXPORTER": "none"},
    ],
)
def test_off_it_does_not_reach_for_the_sdk(variables, without_the_extra, caplog, values):
    variables(**values)
    assert tracer_from_environment() is None and not caplog.text


def test_a_missing_extra_is_a_warning(variables, without_the_extra, caplog):
    variables(TRACES_EXPORTER="console")
    assert tracer_from_environment() is None
    assert re.search("WARNING.*`otel` extra", caplog.text)


@pytest.mark.parametrize(
    "values",
    [{"TRACES_EXPORTER": "zipkin"}, {"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/json"}],
)
def test_an_exporter_that_it_lacks_is_a_warning(variables, caplog, values):
    variables(**values)
    assert tracer_from_environment() is None
    assert re.search(f"WARNING.*not '{list(values.values())[-1]}'", caplog.text)


@pytest.mark.parametrize("header", ["server-timing", "x-server-timing"])
def test_server_timing_on_request(server, rpc, header):
    ask = {header: "1"}
    senders = [
        lambda: server.http.post("/predict", json={"model": "spin", "input": SLOW}, headers=ask).headers,
        lambda: infer(server, "spin", tensor(SLOW), headers=ask).headers,
        lambda: infer(server, "spin", tensor(SLOW * 20_000), headers=ask).headers,
        lambda: dict(rpc.start("ModelInfer", fields_for("spin", SLOW), ask).trailing_metadata()),
    ]
    for send in senders:
        began = time.monotonic()
        timing = send()["server-timing"]
        elapsed_ms = (time.monotonic() - began) * 1000
        parts = re.fullmatch(r"decode;dur=([\d.]+), queue;dur=([\d.]+), run;dur=([\d.]+)", timing).groups()
        decode, queue, run = map(float, parts)
        assert decode > 0 and run > 2 and decode + queue + run < elapsed_ms
    assert "server-timing" not in server.post("spin", {"x": [[1, 0]]}).headers
