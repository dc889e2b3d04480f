"""Every HTTP request's first stop: its id, its key, and the short way for the hot routes.

As an ordinary FastAPI route, the same handler loses up to half of its throughput.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI
from starlette.types import Message, Receive, Scope, Send

from oarlock.api.http.errors import OnlyPost, StalledUpload, error_response, internal_error
from oarlock.api.http.exchange import Exchange, Headers, Unsent, with_id
from oarlock.api.http.keys import Keys
from oarlock.api.http.request_log import RequestLog
from oarlock.api.http.shortcuts import CLOSE
from oarlock.api.http.tracing import tracer_from_environment
from oarlock.api.http.watchdog import Watchdog
from oarlock.errors import OarlockError
from oarlock.serving.call import Call
from oarlock.serving.core import Core
from oarlock.spec.tensors import Outputs, Tensor

if TYPE_CHECKING:
    from oarlock.api.http.spans import Tracer

Reply = Callable[[Exchange, Outputs], Unsent]
Asked = tuple[dict[str, Tensor], Hashable | None, tuple[Sequence[str] | None, float | None, Reply]]
"""A routed and decoded request: its tensors, an alias of their layout, and its terms.

The terms are the wanted outputs, the timeout, and how to answer. `Engine.start` explains the rest.
"""
Reader = Callable[[Exchange], Asked | Awaitable[Asked]]
"""Each coroutine on its way costs a small request 2%, so one that has all arrived is read with none."""
HotRoute = Callable[[str], Reader | None]
"""Gives the reader for a path that is its own."""

_PATHS_REMEMBERED = 256
_OPEN_PATHS = {"/", "/docs", "/openapi.json", "/favicon.ico", "/metrics", "/healthz", "/readyz"}
_OPEN_PREFIXES = ("/static/", "/v2/health/")


def is_open(path: str) -> bool:
    """Whether it needs no key."""
    return path in _OPEN_PATHS or path.startswith(_OPEN_PREFIXES)


class Gateway(FastAPI):
    def __init__(self, core: Core, hot_routes: Sequence[HotRoute], **options: Any) -> None:
        super().__init__(**options)
        self.core = core
        self.keys = Keys(core.settings)
        self.request_log = RequestLog(core.settings.access_log)
        self.reports_every_request = self.request_log.every_request
        """Whether `ended` wants to hear of those that succeed."""
        self._tracer: Tracer | None = None
        self._hot_reader = lru_cache(_PATHS_REMEMBERED)(
            lambda path: next(filter(None, (route(path) for route in hot_routes)), None)
        )
        self._watchdog = Watchdog(core.settings.stall_timeout_seconds)

    @asynccontextmanager
    async def tracing(self) -> AsyncIterator[None]:
        """Within the block, requests are traced if OpenTelemetry's variables say so."""
        self._tracer = tracer = tracer_from_environment()
        self.reports_every_request = self.request_log.every_request or tracer is not None
        try:
            yield
        finally:
            if tracer is not None:
                await asyncio.to_thread(tracer.close)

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
        # So that a client's next request goes to another replica.
        reply_headers = [CLOSE] if self.core.readiness.stopping else []
        path = scope["path"]
        if scope.get("root_path"):
            path = path.removeprefix(scope["root_path"])

        read = self._hot_reader(path)
        if read is None:
            return await self._route(path, headers, scope, receive, _adding(request_id, reply_headers, send))

        engine = self.core.engine
        call = engine.admit()
        exchange = Exchange(scope, receive, send, headers, request_id, reply_headers, call)
        try:
            with call:
                if self.keys.are_required:
                    self.keys.check(headers.get(b"authorization"))
                if scope["method"] != "POST":
                    raise OnlyPost(f"This route takes POST, not {scope['method']}.")
                self._watchdog.watch(exchange)
                try:
                    asked = read(exchange)
                    given, alias, (wanted, timeout_ms, reply) = (
                        asked if isinstance(asked, tuple) else await asked
                    )
                    unsent = reply(
                        exchange,
                        engine.finish(
                            call, await engine.start(call, given, wanted, timeout_ms, alias), wanted
                        ),
                    )
                    if unsent is not None:
                        await unsent
                except asyncio.CancelledError:
                    self._explain_cancellation(exchange)
                    raise
                finally:
                    self._watchdog.forget(exchange)
        except (Exception, asyncio.CancelledError) as error:
            await self._fail(exchange, error)
        else:
            if self.reports_every_request:
                self.ended(f"POST {scope['path'][:200]}", headers, request_id, call)

    async def _route(
        self, path: str, headers: dict[bytes, bytes], scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            if not is_open(path):
                self.keys.check(headers.get(b"authorization"))
        except OarlockError as error:
            return await error_response(error)(scope, receive, send)
        return await super().__call__(scope, receive, send)

    async def _fail(self, exchange: Exchange, error: BaseException) -> None:
        scope = exchange.scope
        route = f"{scope['method']} {scope['path'][:200]}"
        self.ended(route, exchange.headers, exchange.request_id, exchange.call, error)
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise error
        if exchange.phase in ("receiving", "working"):
            # To a client that has gone, the reply is dropped.
            response = error_response(error if isinstance(error, OarlockError) else internal_error())
            send = _adding(exchange.request_id, exchange.reply_headers, exchange.send)
            await response(scope, exchange.receive, send)

    def _explain_cancellation(self, exchange: Exchange) -> None:
        """One that the watchdog caused ends this request only, not its task."""
        task = asyncio.current_task()
        if task is not None and self._watchdog.forget(exchange):
            task.uncancel()
            if exchange.phase == "receiving":
                seconds = self.core.settings.stall_timeout_seconds
                raise StalledUpload(
                    f"The body stalled or came too slowly for {seconds:g} s (--stall-timeout-seconds)."
                ) from None


def _adding(request_id: bytes, headers: Headers, send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), *with_id(request_id, headers)]
        await send(message)

    return send_with_headers
