"""Probes and metrics."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from oarlock.api.http.errors import documented
from oarlock.api.http.gateway import Gateway
from oarlock.api.http.routes import grant_of
from oarlock.errors import Unavailable
from oarlock.serving.grants import Grant
from oarlock.serving.prometheus import Snapshot


class Health(BaseModel):
    status: str


async def metrics_response(gateway: Gateway, grant: Grant) -> Response:
    file = gateway.keys.file
    snapshot = Snapshot(gateway.core, grant, keys_are_ok=file.problem is None if file else None)
    text = await asyncio.to_thread(snapshot.text)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")


def router(gateway: Gateway) -> APIRouter:
    routes = APIRouter(tags=["Health"])

    @routes.get("/healthz", summary="200 while the process answers")
    async def health() -> Health:
        return Health(status="ok")

    @routes.get(
        "/readyz", summary="200 while the server should get traffic", responses=documented("unavailable")
    )
    async def readiness() -> Health:
        if reason := gateway.core.readiness.why_not():
            raise Unavailable(reason)
        return Health(status="ready")

    @routes.get(
        "/metrics",
        summary="Prometheus metrics, of the models that the key may use",
        response_class=PlainTextResponse,
        responses=documented("unauthorized"),
    )
    async def metrics(request: Request) -> Response:
        return await metrics_response(gateway, grant_of(request))

    return routes
