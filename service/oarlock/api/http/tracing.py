"""Where a request's time went: as a `Server-Timing` header, and as OpenTelemetry spans."""

import logging
import os
from typing import TYPE_CHECKING

from oarlock.serving.call import Call

if TYPE_CHECKING:
    from oarlock.api.http.spans import Tracer

log = logging.getLogger(__name__)


def server_timing(headers: dict[bytes, bytes], call: Call) -> bytes | None:
    """The header's value, if the request asked for it."""
    if b"server-timing" not in headers and b"x-server-timing" not in headers:
        return None
    seconds = (call.submitted - call.started, call.queue_seconds, call.run_seconds)
    return b"decode;dur=%.3f, queue;dur=%.3f, run;dur=%.3f" % tuple(part * 1000 for part in seconds)


def tracer_from_environment() -> "Tracer | None":
    """None unless OpenTelemetry's variables ask for traces. Only then is its SDK imported."""
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    exporters = _variable("TRACES_EXPORTER") or ("otlp" if has_endpoint else "none")
    if exporters == "none" or _variable("SDK_DISABLED") == "true":
        return None
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL")
    try:
        from oarlock.api.http.spans import Tracer

        tracer = Tracer(exporters.replace(",", " ").split(), protocol or "http/protobuf")
    except ImportError as error:
        log.warning(
            "OpenTelemetry's variables ask for traces, but tracing is off: install Oarlock with its "
            "`otel` extra (%s is missing).",
            error.name,
        )
        return None
    except (OSError, ValueError) as error:
        log.warning("OpenTelemetry's variables ask for traces, but tracing is off: %s", error)
        return None
    log.info("Sending traces to the exporter %s.", exporters)
    return tracer


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
