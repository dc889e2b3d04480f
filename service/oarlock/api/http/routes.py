"""What a protocol gives the app."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from oarlock.api.http.errors import error_response
from oarlock.api.http.exchange import Exchange
from oarlock.errors import OarlockError
from oarlock.serving.core import Core
from oarlock.serving.grants import EVERYTHING, Grant
from oarlock.serving.listing import Listing

Handler = Callable[[Exchange], Awaitable[None]]
"""Reads a POST, takes it through the engine and replies, or raises. The gateway does the rest."""

GRANT = "oarlock.grant"


class Routes:
    """Inference routes are plain handlers, since FastAPI's routing would halve a small model's throughput."""

    operations: Sequence[dict[str, Any]] = ()
    """Its handlers for OpenAPI, each as the arguments of `APIRouter.post`."""
    prefixes: tuple[str, ...] = ()
    """On paths that begin so, a missing key is answered by `refusal` too."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.engine = core.engine

    def handler(self, path: str) -> Handler | None:
        raise NotImplementedError

    def router(self) -> APIRouter | None:
        """Its ordinary routes."""
        return None

    def refusal(self, error: OarlockError) -> Response:
        """An error in the protocol's own envelope."""
        return error_response(error)


def grant_of(request: Request) -> Grant:
    """What the request's key allows."""
    grant: Grant = request.scope.get(GRANT, EVERYTHING)
    return grant


async def _listing(request: Request) -> Listing:
    return Listing(request.app.core.engine, grant_of(request))


Listed = Annotated[Listing, Depends(_listing)]
"""As a route's parameter, what the request's key may see."""
