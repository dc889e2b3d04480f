"""Every HTTP request's first stop: its id and its key, and for an inference request, its call and its log."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI
from starlette.types import Message, Receive, Scope, Send

from oarlock.api.http.errors import OnlyPost, StalledUpload, error_response, internal_error
from oarlock.api.http.exchange import Exchange, Headers
from oarlock.api.http.keys import Keys
from oarlock.api.http.origins import OriginGuard
from oarlock.api.http.request_log import RequestLog
from oarlock.api.http.routes import GRANT, Handler, Routes
from oarlock.api.http.tracing import tracer_from_environment
from oarlock.api.http.uvicorn_internals import CLOSE
from oarlock.api.http.watchdog import Watchdog
from oarlock.errors import OarlockError
from oarlock.serving.call import Call
from oarlock.serving.core import Core

if TYPE_CHECKING:
    from oarlock.api.http.spans import Tracer

_PATHS_REMEMBERED = 4096
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/favicon.ico", "/healthz", "/readyz"}
_OPEN_PREFIXES = ("/static/", "/v2/health/")


def is_open(path: str) -> bool:
    """Whether it needs no key."""
    return path in _OPEN_PATHS or path.startswith(_OPEN_PREFIXES)


class Gateway(FastAPI):
    def __init__(self, core: Core, protocols: Sequence[Routes], **options: Any) -> None:
        super().__init__(**options)
        self.core = core
        self.protocols = protocols
        self.keys = Keys(core.settings)
        self.request_log = RequestLog(core.settings.access_log)
        self._guard = None if self.keys.are_required else OriginGuard(core.settings)
        self._tracer: Tracer | None = None
        self._handler_for = lru_cache(_PATHS_REMEMBERED)(self._find_handler)
        self._watchdog = Watchdog(core.settings.stall_timeout_seconds)

    @asynccontextmanager
    async def tracing(self) -> AsyncIterator[None]:
        """Within the block, requests are traced if OpenTelemetry's variables say so."""
        self._tracer = tracer = tracer_from_environment()
        try:
            yield
        finally:
            if tracer is not None:
                await asyncio.to_thread(tracer.close)

    def identify(self, call: Call, headers: dict[bytes, bytes]) -> None:
        """Check the key and the rate of an inference request of any protocol."""
        call.identify(self.keys.check(headers.get(b"authorization")), headers.get(b"x-routing-key") or None)

    def ended(
        self,
        route: str,
        headers: dict[bytes, bytes],
        request_id: bytes,
        call: Call,
        error: BaseException | None = None,
    ) -> None:
        """Log and trace an inference request of any protocol."""
        if error is not None or self.request_log.every_request:
            self.request_log.record(request_id, route, call, error)
        if self._tracer is not None:
            self._tracer.record(route, headers, request_id, call, error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        headers = dict(scope["headers"])
        request_id = self.request_log.request_id(headers.get(b"x-request-id"))
        reply_headers = [(b"x-request-id", request_id)]
        if self.core.readiness.stopping:
            reply_headers.append(CLOSE)  # So that the client's next request goes to another replica.
        path = scope["path"].removeprefix(scope.get("root_path", ""))

        if (found := self._handler_for(path) if len(path) < 1000 else None) is None:
            return await self._route(path, headers, scope, receive, _adding(reply_headers, send))
        protocol, handler = found
        call = self.core.engine.admit()
        exchange = Exchange(scope, receive, send, headers, request_id, reply_headers, call)
        try:
            with call:
                await self._handle(exchange, handler)
        except (Exception, asyncio.CancelledError) as error:
            self.ended(_route_of(scope), headers, request_id, call, error)
            await self._fail(exchange, protocol, error)
        else:
            if self.request_log.every_request or self._tracer is not None:
                self.ended(_route_of(scope), headers, request_id, call)

    def _find_handler(self, path: str) -> tuple[Routes, Handler] | None:
        return next(((each, handler) for each in self.protocols if (handler := each.handler(path))), None)

    async def _handle(self, exchange: Exchange, handler: Handler) -> None:
        if self._guard:
            self._guard.check(exchange.scope, exchange.headers)
        self.identify(exchange.call, exchange.headers)
        if (method := exchange.scope["method"]) != "POST":
            raise OnlyPost(f"This route takes POST, not {method}.")
        self._watchdog.watch(exchange)
        try:
            await handler(exchange)
        except asyncio.CancelledError:
            self._explain_cancellation(exchange)
            raise
        finally:
            self._watchdog.forget(exchange)

    async def _route(
        self, path: str, headers: dict[bytes, bytes], scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            if self._guard:
                self._guard.check(scope, headers)
            if not is_open(path):
                scope[GRANT] = self.keys.check(headers.get(b"authorization"))
        except OarlockError as error:
            refusal = next((p.refusal for p in self.protocols if path.startswith(p.prefixes)), error_response)
            return await refusal(error)(scope, receive, send)
        return await super().__call__(scope, receive, send)

    async def _fail(self, exchange: Exchange, protocol: Routes, error: BaseException) -> None:
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise error
        if exchange.phase in ("receiving", "working"):
            # To a client that has gone, the reply is dropped.
            response = protocol.refusal(error if isinstance(error, OarlockError) else internal_error())
            await response(exchange.scope, exchange.receive, _adding(exchange.reply_headers, exchange.send))

    def _explain_cancellation(self, exchange: Exchange) -> None:
        """A cancellation by the watchdog fails this request, and leaves its task running."""
        task = asyncio.current_task()
        if task is not None and self._watchdog.forget(exchange):
            task.uncancel()
            if exchange.phase == "receiving":
                seconds = self.core.settings.stall_timeout_seconds
                raise StalledUpload(
                    f"The body stalled or came too slowly for {seconds:g} s (--stall-timeout-seconds)."
                ) from None


def _route_of(scope: Scope) -> str:
    return f"{scope['method']} {scope['path'][:200]}"


def _adding(headers: Headers, send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), *headers]
        await send(message)

    return send_with_headers
