"""The two pages and their files, under a policy that lets them load nothing from another host."""

import re
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

_STATIC = Path(__file__).with_name("static")
_PAGES = {"/": "index.html", "/docs": "docs.html", "/favicon.ico": "icon.svg"}


def _content_security_policy() -> str:
    inline_scripts = re.findall(rb"<script>(.*?)</script>", (_STATIC / "index.html").read_bytes(), re.DOTALL)
    hashes = " ".join(f"'sha256-{b64encode(sha256(script).digest()).decode()}'" for script in inline_scripts)
    return (
        f"default-src 'none'; script-src 'self' {hashes}; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


def router() -> APIRouter:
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

    for path, name in _PAGES.items():
        serve(path, name)
    serve("/static/{name:path}")
    return routes
