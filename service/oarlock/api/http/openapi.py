"""The OpenAPI document, with the inference routes that FastAPI does not serve."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.utils import get_openapi

from oarlock.api.http.gateway import is_open


def openapi_document(app: FastAPI, operations: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Each of `operations` is the arguments of `APIRouter.post`."""
    inference = APIRouter()
    for number, operation in enumerate(operations):
        inference.post(name=f"infer_{number}", **operation)(lambda: None)
    routes = [*inference.routes, *app.routes]
    document = get_openapi(title=app.title, version=app.version, description=app.description, routes=routes)

    components = document.setdefault("components", {})
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, methods in document["paths"].items():
        for operation in methods.values():
            # FastAPI lists its own 422 for any parameter. Ours is a 400, in the usual form.
            if operation["responses"].get("422", {}).get("description") == "Validation Error":
                del operation["responses"]["422"]
            if not is_open(path):
                operation["security"] = [{"key": []}, {}]
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    return document
