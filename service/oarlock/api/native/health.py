"""Probes and metrics."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from oarlock.api.http.errors import documented
from oarlock.api.http.gateway import Gateway
from oarlock.api.http.routes import grant_of
from oarlock.api.native.prometheus import metrics_response
from oarlock.errors import Unavailable


class Health(BaseModel):
    status: str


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
