"""The REST routes under /v2, but for infer."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from starlette.requests import ClientDisconnect

from oarlock.api.http.envelopes import Envelope, read_envelope
from oarlock.api.http.errors import StalledUpload, documented
from oarlock.api.http.keys import Keys
from oarlock.api.http.routes import grant_of
from oarlock.api.v2.checks import Unsupported, check_control_size
from oarlock.api.v2.documents import SERVER_METADATA, Document, Documents
from oarlock.api.v2.rest_schema import TAG
from oarlock.codecs.json_reader import JsonRules, read_json
from oarlock.errors import InvalidInput, Unavailable
from oarlock.serving.core import Core

DocumentsFor = Callable[[Request], Documents]

_MODEL = "/models/{name}"
_VERSION = "/models/{name}/versions/{version}"
_UNSUPPORTED_ROUTES = {
    "shared memory": ["/systemsharedmemory/{rest:path}", "/cudasharedmemory/{rest:path}"],
    "trace settings": ["/trace/setting", f"{_MODEL}/trace/setting"],
    "log settings": ["/logging"],
    "text generation": [f"{to}/generate{form}" for to in (_MODEL, _VERSION) for form in ("", "_stream")],
}


class IndexRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    ready: bool = Field(False, description="List only the versions that are ready.")


class ControlRequest(BaseModel):
    parameters: dict[str, Any] | None = None


_CONTROL_REQUEST, _INDEX_REQUEST = TypeAdapter(ControlRequest), TypeAdapter(IndexRequest)


def router(core: Core, keys: Keys) -> APIRouter:
    routes = APIRouter(prefix="/v2", tags=[TAG])

    def documents(request: Request) -> Documents:
        return Documents(core.engine, grant_of(request))

    @routes.get("/", include_in_schema=False)
    @routes.get("", summary="The server's name, version and extensions", responses=documented("unauthorized"))
    async def server_metadata() -> Document:
        return SERVER_METADATA

    @routes.get("/health/live", summary="200 while the process answers")
    async def server_live() -> Document:
        return {"live": True}

    @routes.get("/health/ready", summary="200 while /readyz is", responses=documented("unavailable"))
    async def server_ready() -> Document:
        if reason := core.readiness.why_not():
            raise Unavailable(reason)
        return {"ready": True}

    # Before the routes of one model, so that it wins over a model named "stats".
    @routes.get("/models/stats", summary="Statistics of every model", responses=documented("unauthorized"))
    async def all_statistics(request: Request) -> Document:
        return await documents(request).statistics(None, None)

    async def ready(own: Documents, name: str, version: str | None) -> Document:
        own.listing.find_ready(name, version)
        return {"name": name, "ready": True}

    _add_model_routes(routes, documents, "", "Inputs and outputs", Documents.metadata)
    _add_model_routes(routes, documents, "/ready", "200 while it can answer", ready)
    _add_model_routes(routes, documents, "/config", "Configuration, in Triton's form", Documents.config)
    _add_model_routes(routes, documents, "/stats", "Statistics, in Triton's form", Documents.statistics)
    _add_repository_routes(routes, core, keys, documents)
    for feature, paths in _UNSUPPORTED_ROUTES.items():
        for path in paths:
            routes.add_route(f"/v2{path}", _refusal(feature), ["GET", "POST"], include_in_schema=False)
    return routes


def _add_model_routes(
    routes: APIRouter,
    documents: DocumentsFor,
    suffix: str,
    summary: str,
    answer: Callable[[Documents, str, str | None], Awaitable[Document]],
) -> None:
    errors = documented("unauthorized", "not_found", "unavailable")

    @routes.get(_MODEL + suffix, summary=f"A model: {summary}", responses=errors)
    async def of_model(request: Request, name: str) -> Document:
        return await answer(documents(request), name, None)

    @routes.get(_VERSION + suffix, summary=f"One version: {summary}", responses=errors)
    async def of_version(request: Request, name: str, version: str) -> Document:
        return await answer(documents(request), name, version)


def _add_repository_routes(routes: APIRouter, core: Core, keys: Keys, documents: DocumentsFor) -> None:
    refusals = ("invalid_input", "unauthorized", "too_large")
    index_body = {"content": {"application/json": {"schema": IndexRequest.model_json_schema()}}}

    async def admin_parameters(request: Request) -> dict[str, Any]:
        keys.check_admin(request.headers.get("authorization", "").encode("latin-1"))
        return (await _read_body(request, core, _CONTROL_REQUEST)).parameters or {}

    @routes.post(
        "/repository/index",
        summary="Every version of every model, and its state",
        responses=documented(*refusals),
        openapi_extra={"requestBody": index_body},
    )
    async def index(request: Request) -> list[Document]:
        return documents(request).index((await _read_body(request, core, _INDEX_REQUEST)).ready)

    @routes.post(
        f"/repository{_MODEL}/load",
        summary="Load or reload a model, with the admin key",
        responses=documented(*refusals, "load_failed", "forbidden", "not_found"),
    )
    async def load(name: str, request: Request) -> Document:
        await documents(request).load(name, await admin_parameters(request))
        return {"name": name, "load": True}

    @routes.post(
        f"/repository{_MODEL}/unload",
        summary="Unload a model until its next load, with the admin key",
        responses=documented(*refusals, "forbidden", "not_found"),
    )
    async def unload(name: str, request: Request) -> Document:
        await documents(request).unload(name, await admin_parameters(request))
        return {"name": name, "unload": True}


async def _read_body(request: Request, core: Core, schema: TypeAdapter[Envelope]) -> Envelope:
    """It may be empty."""
    body, seconds = b"", core.settings.stall_timeout_seconds
    try:
        async with asyncio.timeout(seconds):
            async for piece in request.stream():
                body += piece
                check_control_size(len(body))
    except TimeoutError:
        raise StalledUpload(f"The body took more than {seconds:g} s (--stall-timeout-seconds).") from None
    except ClientDisconnect:
        raise InvalidInput("The body was cut short.") from None
    return read_envelope(read_json(body or b"{}", JsonRules(core.settings.max_json_depth)), schema)


def _refusal(feature: str) -> Callable[[Request], Awaitable[Any]]:
    async def refuse(request: Request) -> None:
        raise Unsupported(feature)

    return refuse
