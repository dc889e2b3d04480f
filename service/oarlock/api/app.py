"""`create_app`: the protocols, wired to the core."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from oarlock.api.cohere.routes import Cohere
from oarlock.api.console import routes as console_routes
from oarlock.api.http.errors import answer_errors_as_json
from oarlock.api.http.gateway import Gateway
from oarlock.api.http.openapi import openapi_document
from oarlock.api.http.routes import Routes
from oarlock.api.metrics_port import metrics_service
from oarlock.api.native import health, models, predict_schema
from oarlock.api.native.predict import Predict
from oarlock.api.native.tasks import Tasks
from oarlock.api.openai.routes import OpenAi
from oarlock.api.paddlex.routes import PaddleX
from oarlock.api.tei.routes import Tei
from oarlock.api.v2 import rest_routes
from oarlock.api.v2.grpc_port import grpc_service
from oarlock.api.v2.rest_infer import RestInfer
from oarlock.errors import SetupError
from oarlock.serving.core import Core
from oarlock.settings import Settings
from oarlock.version import VERSION

_PROTOCOLS: tuple[type[Routes], ...] = (
    Predict,
    Tasks,
    RestInfer,
    OpenAi,
    Cohere,
    PaddleX,
    Tei,
)


def create_app(settings: Settings | None = None) -> ASGIApp:
    """The ASGI app. Its lifespan loads the models, so run it in a server that has lifespans on."""
    settings = settings or Settings()
    if settings.tune:
        raise SetupError("`tune` is for `oarlock serve`; run `oarlock tune` before this app starts.")
    return app_for(Core(settings))


def app_for(core: Core) -> ASGIApp:
    serving_grpc, serving_metrics = grpc_service(core.settings), metrics_service(core.settings)

    @asynccontextmanager
    async def lifespan(app: Gateway) -> AsyncIterator[None]:
        async with app.tracing(), core.running(), serving_metrics(app), serving_grpc(app):
            with app.keys.following_the_file():
                yield

    app = Gateway(
        core,
        [protocol(core) for protocol in _PROTOCOLS],
        title="Oarlock",
        description="A model server for Paddle and ONNX models, dense and sparse.",
        version=VERSION,
        lifespan=lifespan,
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    answer_errors_as_json(app)
    app.include_router(models.router())
    app.include_router(health.router(app))
    app.include_router(console_routes.router(app))
    app.include_router(rest_routes.router(core, app.keys))
    for router in filter(None, (protocol.router() for protocol in app.protocols)):
        app.include_router(router)
    operations = [operation for protocol in app.protocols for operation in protocol.operations]
    app.openapi = cache(partial(openapi_document, app, operations))  # type: ignore[method-assign]

    if not core.settings.cors_origins:
        return app
    exposed = ["Retry-After", "X-Request-Id", "Server-Timing", "Inference-Header-Content-Length"]
    exposed += predict_schema.FILE_REPLY_HEADERS
    origins = core.settings.cors_origins
    return CORSMiddleware(
        app, origins, allow_methods=["GET", "POST"], allow_headers=["*"], expose_headers=exposed
    )
