"""Probes and metrics."""

from collections.abc import Iterator
from itertools import groupby

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from oarlock.api.http.errors import documented
from oarlock.errors import Unavailable
from oarlock.serving.core import Core
from oarlock.serving.metrics import Gauges
from oarlock.serving.registry.manager import Registry

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class Health(BaseModel):
    status: str


def router(core: Core) -> APIRouter:
    routes = APIRouter(tags=["Health"])

    @routes.get("/healthz", summary="200 while the process answers")
    async def health() -> Health:
        return Health(status="ok")

    @routes.get(
        "/readyz", summary="200 while the server should get traffic", responses=documented("unavailable")
    )
    async def readiness() -> Health:
        if reason := core.readiness.why_not():
            raise Unavailable(reason)
        return Health(status="ready")

    @routes.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        text = core.metrics.render(_gauges(core.registry), core.engine.budget.used)
        return Response(text, media_type=_PROMETHEUS_TEXT)

    return routes


def _gauges(registry: Registry) -> Iterator[Gauges]:
    """A version has two entries while it is replaced in place, and must have one series."""
    for (name, version), group in groupby(registry.entries(), lambda entry: (entry.name, entry.version)):
        entries = list(group)
        statuses = [entry.status() for entry in entries]
        yield Gauges(
            name,
            version,
            ready=any(entry.state == "ready" for entry in entries),
            queue_depth=sum(status.queue_depth for status in statuses),
            worker_memory_bytes=sum(
                worker.resident_bytes for status in statuses for worker in status.workers
            ),
        )
