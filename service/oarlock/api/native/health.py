"""Probes and metrics."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from oarlock.api.http.errors import documented
from oarlock.api.native.prometheus import Snapshot
from oarlock.errors import Unavailable
from oarlock.serving.core import Core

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
        text = await asyncio.to_thread(Snapshot(core).text)
        return Response(text, media_type=_PROMETHEUS_TEXT)

    return routes
