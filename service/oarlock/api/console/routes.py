"""The two pages, their files and the OpenAPI document. The pages may load nothing from another host."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import orjson
from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

from oarlock.api.console.examples import with_examples
from oarlock.api.http.gateway import Gateway
from oarlock.errors import Unauthorized
from oarlock.serving.listing import Entry, Listing

_STATIC = Path(__file__).with_name("static")
_PAGES = {"/": "index.html", "/docs": "docs.html", "/favicon.ico": "icon.svg"}


def _content_security_policy() -> str:
    inline_scripts = re.findall(rb"<script>(.*?)</script>", (_STATIC / "index.html").read_bytes(), re.DOTALL)
    hashes = " ".join(f"'sha256-{b64encode(sha256(script).digest()).decode()}'" for script in inline_scripts)
    return (
        f"default-src 'none'; script-src 'self' {hashes}; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


def _usable_with(key: bytes | None, app: Gateway) -> list[Entry]:
    """The version that requests reach, of each model that the key may use."""
    try:
        return Listing(app.core.engine, app.keys.check(key)).defaults()
    except Unauthorized:
        return []


def router(app: Gateway) -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    files = StaticFiles(directory=_STATIC, packages=[("fastapi_offline", "static")])
    headers = {
        "content-security-policy": _content_security_policy(),
        "x-content-type-options": "nosniff",
        # Always revalidated, so that an upgrade never mixes old modules with new.
        "cache-control": "no-cache",
    }

    def serve(path: str, name: str | None = None) -> None:
        @routes.api_route(path, methods=["GET", "HEAD"])
        async def file(request: Request) -> Response:
            response = await files.get_response(name or request.path_params["name"], request.scope)
            response.headers.update(headers)
            return response

    @routes.api_route("/openapi.json", methods=["GET", "HEAD"])
    async def openapi(request: Request) -> Response:
        """It needs no key, but without one that the server asks for, it names no model."""
        entries = _usable_with(dict(request.scope["headers"]).get(b"authorization"), app)
        document = with_examples(app.openapi(), entries)
        if prefix := request.scope.get("root_path", "").rstrip("/"):
            document["servers"] = [{"url": prefix}]
        # No shared cache may hand one key's examples to another caller.
        private = {"cache-control": "no-store"}
        return Response(orjson.dumps(document), media_type="application/json", headers=private)

    for path, name in _PAGES.items():
        serve(path, name)
    serve("/static/{name:path}")
    return routes
