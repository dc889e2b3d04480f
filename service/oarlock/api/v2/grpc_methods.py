"""The gRPC methods but for ModelInfer, each from its request to the fields of its reply."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from oarlock.api.v2.catalog import SERVER_METADATA, Catalog, Document
from oarlock.api.v2.grpc_messages import HEALTH, INFERENCE, Message, read_parameters
from oarlock.api.v2.terms import Unsupported
from oarlock.errors import NotFound, Unavailable, quote
from oarlock.serving.core import Core

UNSUPPORTED_METHODS = {
    "ModelStreamInfer": "streaming",
    "TraceSetting": "trace settings",
    "LogSettings": "log settings",
    **{
        f"{kind}SharedMemory{action}": "shared memory"
        for kind in ("System", "Cuda")
        for action in ("Status", "Register", "Unregister")
    },
}


@dataclass(frozen=True, slots=True)
class Method:
    answer: Callable[[Message], Document | Awaitable[None]]
    key: Literal["none", "api", "admin"] = "api"
    service: str = INFERENCE


def methods(core: Core) -> dict[str, Method]:
    catalog = Catalog(core.registry)

    def is_ready(name: str, version: str | None) -> bool:
        try:
            catalog.check_ready(name, version)
        except (NotFound, Unavailable):
            return False
        return True

    def health(request: Message) -> Document:
        if request.service not in ("", INFERENCE, "liveness"):
            raise NotFound(f"There is no service {quote(request.service)}; expected '' or 'liveness'.")
        serves = request.service == "liveness" or not core.readiness.why_not()
        return {"status": "SERVING" if serves else "NOT_SERVING"}

    def in_repository(request: Message) -> Catalog:
        if request.repository_name:
            raise Unsupported("named repositories")
        return catalog

    return {
        "Check": Method(health, "none", HEALTH),
        "ServerLive": Method(lambda _: {"live": True}, "none"),
        "ServerReady": Method(lambda _: {"ready": not core.readiness.why_not()}, "none"),
        "ServerMetadata": Method(lambda _: SERVER_METADATA),
        "ModelReady": Method(lambda r: {"ready": is_ready(r.name, r.version or None)}),
        "ModelMetadata": Method(lambda r: catalog.metadata(r.name, r.version or None)),
        "ModelConfig": Method(lambda r: {"config": catalog.config(r.name, r.version or None)}),
        "ModelStatistics": Method(lambda r: catalog.statistics(r.name or None, r.version or None)),
        "RepositoryIndex": Method(lambda r: {"models": in_repository(r).index(r.ready)}),
        "RepositoryModelLoad": Method(
            lambda r: in_repository(r).load(r.model_name, read_parameters(r.parameters)), "admin"
        ),
        "RepositoryModelUnload": Method(
            lambda r: in_repository(r).unload(r.model_name, read_parameters(r.parameters)), "admin"
        ),
    }
