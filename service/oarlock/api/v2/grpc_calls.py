"""What `Gateway` does for HTTP, for a gRPC call: its id, its key, its deadline, its status and its log.

Every method is registered as taking a stream, which is the same on the wire. The handler then starts
before the message is read, so a caller with no key cannot make the server take one in.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, NoReturn

import grpc
from grpc import StatusCode

from oarlock.api.http.errors import internal_error
from oarlock.api.http.gateway import Gateway
from oarlock.api.http.tracing import server_timing
from oarlock.api.v2.checks import Unsupported, check_control_size
from oarlock.api.v2.grpc_infer import infer
from oarlock.api.v2.grpc_messages import INFERENCE, messages_of, parse
from oarlock.api.v2.grpc_methods import UNSUPPORTED_METHODS, Method, methods
from oarlock.api.v2.grpc_uploads import Uploads
from oarlock.errors import InvalidInput, OarlockError, RateLimited, Timeout
from oarlock.serving.call import Call
from oarlock.serving.grants import EVERYTHING

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[bytes, bytes]
Metadata = dict[bytes, bytes]

_STATUSES = {
    "invalid_input": StatusCode.INVALID_ARGUMENT,
    "load_failed": StatusCode.FAILED_PRECONDITION,
    "unauthorized": StatusCode.UNAUTHENTICATED,
    "forbidden": StatusCode.PERMISSION_DENIED,
    "not_found": StatusCode.NOT_FOUND,
    "too_large": StatusCode.RESOURCE_EXHAUSTED,
    "model_error": StatusCode.INVALID_ARGUMENT,
    "rate_limited": StatusCode.RESOURCE_EXHAUSTED,
    "overloaded": StatusCode.UNAVAILABLE,
    "unavailable": StatusCode.UNAVAILABLE,
    "timeout": StatusCode.DEADLINE_EXCEEDED,
}
_INFER_ROUTE = f"{INFERENCE}/ModelInfer"
# Clients refuse more than 8 KiB of trailers, and a byte of a message can take three there.
_MAX_DETAILS_BYTES = 2000
# A client gives up by its own clock, which started a little before ours.
_DEADLINE_SLACK_SECONDS = 0.025
_SENT_AT_ONCE_BYTES = 32 << 10


class Calls:
    def __init__(self, gateway: Gateway) -> None:
        self.in_hand = 0
        self._gateway = gateway
        self._engine = gateway.core.engine
        self._uploads = Uploads(self._engine.budget, self._engine.body_limit.size)
        self._stall_seconds = gateway.core.settings.stall_timeout_seconds

    def handlers(self) -> dict[str, dict[str, Any]]:
        """By service and method."""
        services: dict[str, dict[str, Any]] = {INFERENCE: {"ModelInfer": self._handler(self._infer)}}
        for name, method in methods(self._gateway.core).items():
            answer = partial(self._answer, method, *messages_of(method.service, name))
            services.setdefault(method.service, {})[name] = self._handler(answer)
        for name, feature in UNSUPPORTED_METHODS.items():
            services[INFERENCE][name] = self._handler(partial(_refuse, feature))
        return services

    def _handler(self, answer: Callable[[Context, Metadata, bytes], Awaitable[bytes]]) -> Any:
        async def handle(_: object, context: Context) -> bytes:
            metadata = {
                key.encode(): value.encode(errors="replace")
                for key, value in context.invocation_metadata() or ()
                if isinstance(value, str)
            }
            request_id = self._gateway.request_log.request_id(metadata.get(b"x-request-id"))
            context.set_trailing_metadata((("x-request-id", request_id.decode()),))
            self.in_hand += 1
            try:
                return await answer(context, metadata, request_id)
            except OarlockError as error:
                failure = error.with_traceback(None)
            except Exception:
                log.exception("A gRPC call failed.", extra={"fields": {"request_id": request_id.decode()}})
                failure = internal_error()
            finally:
                self.in_hand -= 1
            return await _fail(context, failure)

        return grpc.stream_unary_rpc_method_handler(handle)

    async def _answer(
        self,
        method: Method,
        request_kind: Any,
        reply_kind: Any,
        context: Context,
        metadata: Metadata,
        _: bytes,
    ) -> bytes:
        keys, authorization = self._gateway.keys, metadata.get(b"authorization")
        grant = keys.check(authorization) if method.key == "api" else EVERYTHING
        if method.key == "admin":
            keys.check_admin(authorization)
        data = await self._read(context)
        check_control_size(len(data))
        answer = method.answer(parse(request_kind, data), grant)
        fields = answer if isinstance(answer, dict) else await answer or {}
        return bytes(reply_kind(**fields).SerializeToString())

    async def _infer(self, context: Context, metadata: Metadata, request_id: bytes) -> bytes:
        gateway, call = self._gateway, self._engine.admit()
        if (remaining := context.time_remaining()) is not None:
            call.deadline = call.started + remaining
        try:
            with call:
                gateway.identify(call, metadata)
                try:
                    reply = await infer(self._engine, call, await self._read_in_turn(context, call))
                except asyncio.CancelledError:
                    if monotonic() > call.deadline - _DEADLINE_SLACK_SECONDS:
                        raise call.expired() from None
                    raise
        except (Exception, asyncio.CancelledError) as error:
            gateway.ended(_INFER_ROUTE, metadata, request_id, call, error)
            if isinstance(error, OarlockError | asyncio.CancelledError):
                raise
            raise internal_error() from None
        gateway.ended(_INFER_ROUTE, metadata, request_id, call)
        if timing := server_timing(metadata, call):
            _add_trailer(context, "server-timing", timing.decode())
        if len(reply) > _SENT_AT_ONCE_BYTES:
            self._hold_until_sent(len(reply))
        return reply

    async def _read_in_turn(self, context: Context, call: Call) -> bytes:
        async with self._uploads.turn():
            data = await self._read(context)
            self._engine.body_limit.check(len(data), "The message")
            call.received(len(data))
        return data

    async def _read(self, context: Context) -> bytes:
        try:
            async with asyncio.timeout(self._stall_seconds):
                data = await context.read()
        except TimeoutError:
            raise Timeout(
                f"The message did not arrive within {self._stall_seconds:g} s (--stall-timeout-seconds)."
            ) from None
        if not isinstance(data, bytes):
            raise InvalidInput("The call ended without a whole message, or gRPC refused it for its size.")
        return data

    def _hold_until_sent(self, size: int) -> None:
        """gRPC sends the reply later in the handler's task, and cannot be made to drop it."""
        task = asyncio.current_task()
        assert task is not None
        self._engine.budget.hold_until(task, size)


async def _refuse(feature: str, *_: object) -> bytes:
    raise Unsupported(feature)


async def _fail(context: Context, error: OarlockError) -> NoReturn:
    """After `set_code`, gRPC would still send an empty message, which a stream takes for a reply."""
    status = StatusCode.UNIMPLEMENTED if isinstance(error, Unsupported) else _STATUSES.get(error.code)
    details = str(error).encode(errors="replace")[:_MAX_DETAILS_BYTES].decode(errors="ignore")
    _add_trailer(context, "oarlock-code", error.code)
    if isinstance(error, RateLimited):
        _add_trailer(context, "retry-after", str(error.retry_seconds))
    try:
        await context.abort(status or StatusCode.INTERNAL, details)
    except grpc.aio.InternalError:
        # The client's own deadline or cancellation ended the call first. gRPC would log this as our fault.
        raise asyncio.CancelledError from None


def _add_trailer(context: Context, key: str, value: str) -> None:
    context.set_trailing_metadata((*context.trailing_metadata(), (key, value)))
