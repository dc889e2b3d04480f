"""The gRPC methods but for ModelInfer, each from its request to the fields of its reply."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from oarlock.api.v2.checks import Unsupported
from oarlock.api.v2.documents import SERVER_METADATA, Document, Documents
from oarlock.api.v2.grpc_messages import HEALTH, INFERENCE, Message, read_parameters
from oarlock.errors import NotFound, Unavailable, quote
from oarlock.serving.core import Core
from oarlock.serving.grants import Grant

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
    answer: Callable[[Message, Grant], Document | Awaitable[Document | None]]
    key: Literal["none", "api", "admin"] = "api"
    service: str = INFERENCE


def methods(core: Core) -> dict[str, Method]:
    documents = partial(Documents, core.engine)

    def is_ready(request: Message, grant: Grant) -> Document:
        try:
            documents(grant).listing.find_ready(request.name, request.version or None)
        except (NotFound, Unavailable):
            return {"ready": False}
        return {"ready": True}

    async def config(request: Message, grant: Grant) -> Document:
        return {"config": await documents(grant).config(request.name, request.version or None)}

    def health(request: Message, _: Grant) -> Document:
        if request.service not in ("", INFERENCE, "liveness"):
            raise NotFound(f"There is no service {quote(request.service)}; expected '' or 'liveness'.")
        serves = request.service == "liveness" or not core.readiness.why_not()
        return {"status": "SERVING" if serves else "NOT_SERVING"}

    def in_repository(request: Message, grant: Grant) -> Documents:
        if request.repository_name:
            raise Unsupported("named repositories")
        return documents(grant)

    return {
        "Check": Method(health, "none", HEALTH),
        "ServerLive": Method(lambda *_: {"live": True}, "none"),
        "ServerReady": Method(lambda *_: {"ready": not core.readiness.why_not()}, "none"),
        "ServerMetadata": Method(lambda *_: SERVER_METADATA),
        "ModelReady": Method(is_ready),
        "ModelMetadata": Method(lambda r, grant: documents(grant).metadata(r.name, r.version or None)),
        "ModelConfig": Method(config),
        "ModelStatistics": Method(
            lambda r, grant: documents(grant).statistics(r.name or None, r.version or None)
        ),
        "RepositoryIndex": Method(lambda r, grant: {"models": in_repository(r, grant).index(r.ready)}),
        "RepositoryModelLoad": Method(
            lambda r, grant: in_repository(r, grant).load(r.model_name, read_parameters(r.parameters)),
            "admin",
        ),
        "RepositoryModelUnload": Method(
            lambda r, grant: in_repository(r, grant).unload(r.model_name, read_parameters(r.parameters)),
            "admin",
        ),
    }
