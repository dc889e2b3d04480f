"""A finished call as OpenTelemetry spans. It needs the `otel` extra.

The spans are made afterwards from the call's timings, so nothing below the protocols knows of tracing.
"""

import sys
from collections.abc import Iterator, Sequence
from time import monotonic, time_ns

from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from oarlock.errors import OarlockError, for_the_log
from oarlock.serving.call import Call
from oarlock.version import VERSION


class Tracer:
    """Its provider is its own, so that an app that embeds Oarlock keeps the global one."""

    def __init__(self, exporters: Sequence[str], protocol: str) -> None:
        """Raises `ValueError` for an exporter or a protocol that it does not have."""
        chosen = [_exporter(name, protocol) for name in exporters]
        defaults = Resource.create({"service.name": "oarlock", "service.version": VERSION})
        self._provider = TracerProvider(resource=defaults.merge(OTELResourceDetector().detect()))
        for exporter in chosen:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("oarlock", VERSION)

    def record(
        self,
        route: str,
        headers: dict[bytes, bytes],
        request_id: bytes,
        call: Call,
        error: BaseException | None,
    ) -> None:
        now, now_ns = monotonic(), time_ns()

        def in_ns(moment: float) -> int:
            return now_ns - round(max(now - moment, 0) * 1e9)

        attributes = {"oarlock.route": route, "oarlock.request_id": request_id.decode()}
        attributes["oarlock.outcome"] = call.outcome
        if call.entry is not None:
            attributes |= {"oarlock.model": call.entry.name, "oarlock.model_version": call.entry.version}
        caller = extract({key.decode("latin-1"): value.decode("latin-1") for key, value in headers.items()})
        # A span's name is a label in most tools, so it holds nothing that a caller made up.
        name = f"infer {call.entry.name}" if call.entry else "infer"
        span = self._tracer.start_span(
            name, caller, SpanKind.SERVER, attributes, start_time=in_ns(call.started)
        )
        if not span.is_recording():
            return
        if error is not None:
            span.set_attribute("error.type", call.outcome)
            span.set_status(
                StatusCode.ERROR, for_the_log(error) if isinstance(error, OarlockError) else call.outcome
            )
        parent = set_span_in_context(span, caller)
        for stage, start, end in _stages(call):
            self._tracer.start_span(stage, parent, start_time=in_ns(start)).end(in_ns(end))
        span.end(now_ns)

    def close(self) -> None:
        """Blocks while it sends the spans that are left."""
        self._provider.shutdown()


def _stages(call: Call) -> Iterator[tuple[str, float, float]]:
    """The stages that the call finished. How a failed stage's time divides is not known."""
    if call.submitted > call.started:
        yield "decode", call.started, call.submitted
    if call.run_seconds:
        taken = call.submitted + call.queue_seconds
        yield "queue", call.submitted, taken
        yield "run", taken, taken + call.run_seconds


def _exporter(name: str, protocol: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter(out=sys.stdout)
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}.")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}.")
