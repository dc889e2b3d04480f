"""An error as an HTTP reply."""

from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from oarlock.errors import InvalidInput, NotFound, OarlockError, Overloaded, RateLimited, Timeout, quote

_STATUSES = {
    "invalid_input": (400, "Refused before it reached the model."),
    "load_failed": (400, "The model did not load."),
    "unauthorized": (401, "The key is missing or wrong."),
    "forbidden": (
        403,
        "The key does not allow this, admin routes are off, or the host or origin is foreign.",
    ),
    "not_found": (404, "No such model, version or route."),
    "too_large": (413, "Past a limit, which the message names."),
    "model_error": (422, "The runtime raised on this request, run alone."),
    "rate_limited": (429, "The key is past its rate. Retry as Retry-After says."),
    "worker_crashed": (500, "The request killed or hung a worker."),
    "internal": (500, "A fault of the server's own."),
    "overloaded": (503, "The queue is full. Retry as Retry-After says."),
    "unavailable": (503, "The model is loading, has failed or is unloaded."),
    "timeout": (504, "The deadline passed."),
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 408: {"connection": "close"}, 503: {"retry-after": "1"}}
_HEADERS[405] = {"allow": "POST"}


class StalledUpload(Timeout):
    status = 408


class OnlyPost(InvalidInput):
    status = 405


class Error(BaseModel):
    error: str = Field(description="One sentence: what is wrong, where, and what was expected.")
    code: str = Field(examples=["invalid_input"])


def status_of(error: OarlockError) -> int:
    return getattr(error, "status", _STATUSES.get(error.code, (500,))[0])


def error_response(error: OarlockError, body: object = None, status: int | None = None) -> Response:
    """Another protocol gives its own `body`, and perhaps its own `status`."""
    status = status or status_of(error)
    headers = (
        {"retry-after": str(error.retry_seconds)}
        if isinstance(error, RateLimited | Overloaded)
        else _HEADERS.get(status)
    )
    text = orjson.dumps(body or {"error": error.message, "code": error.code})
    return Response(text, status, headers, "application/json")


def documented(*codes: str) -> dict[int | str, dict[str, Any]]:
    """The OpenAPI `responses` for these codes."""
    meanings: dict[int, list[str]] = {}
    for code in codes:
        status, meaning = _STATUSES[code]
        meanings.setdefault(status, []).append(f"`{code}`: {meaning}")
    return {status: {"description": " ".join(lines), "model": Error} for status, lines in meanings.items()}


INFERENCE_ERRORS = documented(*(code for code in _STATUSES if code != "load_failed"))
INFERENCE_ERRORS[408] = {"description": "`timeout`: The upload stalled.", "model": Error}


def answer_errors_as_json(app: FastAPI) -> None:
    @app.exception_handler(OarlockError)
    async def ours(request: Request, error: OarlockError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def parameter(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return error_response(InvalidInput(f"{problem['loc'][-1]}: {problem['msg']}."))

    @app.exception_handler(HTTPException)
    async def routing(request: Request, error: HTTPException) -> Response:
        route = f"{request.method} {quote(request.scope['path'])}"
        if error.status_code == 404:
            return error_response(NotFound(f"There is no route {route}; /docs lists the routes."))
        response = error_response(InvalidInput(f"{route}: {error.detail}."))
        response.status_code = error.status_code
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def unforeseen(request: Request, error: Exception) -> Response:
        return error_response(internal_error())


def internal_error() -> OarlockError:
    return OarlockError("The server failed on this request; its log has the details.")
