"""`oarlock.Client` and `oarlock.AsyncClient`, which differ only in how they wait."""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from itertools import count
from math import ceil
from ssl import SSLContext
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar
from zipfile import BadZipFile

import httpx

from oarlock.client import calls
from oarlock.client.calls import Answer, HttpCall
from oarlock.errors import OarlockError, Overloaded, RateLimited, Timeout, Unavailable, error_for, quote

Arguments = ParamSpec("Arguments")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)
Method = TypeVar("Method", bound=Callable[..., Any])

# For the replies of a proxy, which carry no `code`.
_CODES = {400: "invalid_input", 401: "unauthorized", 403: "forbidden", 404: "not_found", 408: "timeout"}
_CODES |= {413: "too_large", 429: "overloaded", 502: "unavailable", 503: "unavailable", 504: "timeout"}
_NEVER_PROXIED = ("all://127.0.0.1", "all://localhost", "all://[::1]")


class _BaseClient(Generic[Http]):
    _kind: type[Http]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float | None = 120,
        retries: int = 5,
        verify: bool | SSLContext = True,
        routing_key: str | None = None,
    ) -> None:
        self._timeout, self._retries = timeout, retries
        headers = {b"authorization": api_key and f"Bearer {api_key.strip()}", b"x-routing-key": routing_key}
        self._http: Http = self._kind(
            base_url=url if "://" in url else f"http://{url}",
            headers={name: value.encode() for name, value in headers.items() if value},
            timeout=timeout,
            verify=verify,
            mounts=dict.fromkeys(_NEVER_PROXIED),
            # Under plain uvicorn an idle connection is closed at 5 s, and a request must not cross that.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
        )
        self._address = self._http.base_url.netloc.decode()

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except httpx.TimeoutException as error:
            raise Timeout(f"The server at {self._address} did not answer in {self._timeout:g} s.") from error
        except httpx.RequestError as error:
            raise Unavailable(f"The server at {self._address} cannot be reached ({error}).") from error

    def _pause_after(self, response: httpx.Response, attempt: int) -> float | None:
        """The seconds until it is tried again, or None where this is the last reply."""
        if response.status_code != 503 or attempt >= self._retries:
            return None
        wait = _seconds_to_wait(response.headers.get("retry-after", ""))
        return None if self._timeout is not None and wait > max(self._timeout, 1) else wait

    def _read(self, call: HttpCall[Answer], response: httpx.Response) -> Answer:
        if response.status_code != 200:
            error = _error_in(response)
            if isinstance(error, Overloaded | RateLimited):
                error.retry_seconds = ceil(_seconds_to_wait(response.headers.get("retry-after", "")))
            raise error
        try:
            return call.read(response)
        except (BadZipFile, KeyError, TypeError, ValueError):
            raise OarlockError(
                f"The reply from {self._address} is not one that an Oarlock server gives."
            ) from None


def _blocking(
    build: Callable[Arguments, HttpCall[Answer]],
) -> Callable[Concatenate["Client", Arguments], Answer]:
    def method(self: "Client", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
        return self.send(build(*arguments, **keywords))

    return _documented(method, build)


def _awaitable(
    build: Callable[Arguments, HttpCall[Answer]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Answer]]:
    async def method(
        self: "AsyncClient", /, *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> Answer:
        return await self.send(build(*arguments, **keywords))

    return _documented(method, build)


def _documented(method: Method, build: Callable[..., Any]) -> Method:
    """So that `help` shows the call's own name, text and arguments."""
    owner, *_ = inspect.signature(method).parameters.values()
    vars(method)["__signature__"] = inspect.Signature([owner, *inspect.signature(build).parameters.values()])
    method.__name__, method.__doc__ = build.__name__, build.__doc__
    return method


class Client(_BaseClient[httpx.Client]):
    """A connection to a server. Threads may share one.

    `timeout` is the seconds to wait for the server at each step, or None. A 503 is tried again
    `retries` times. `verify` is False or an `SSLContext` for a certificate that the system does not trust.
    Where a model's traffic is split, all requests with one `routing_key` reach one version.
    """

    _kind = httpx.Client
    predict = _blocking(calls.predict)
    classify = _blocking(calls.classify)
    detect = _blocking(calls.detect)
    segment = _blocking(calls.segment)
    ocr = _blocking(calls.ocr)
    embed = _blocking(calls.embed)
    entities = _blocking(calls.entities)
    rerank = _blocking(calls.rerank)
    invoke = _blocking(calls.invoke)
    models = _blocking(calls.models)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(self, call: HttpCall[Answer]) -> Answer:
        for attempt in count():
            with self._sending():
                response = self._http.request(call.method, call.path, **call.options)
            if (pause := self._pause_after(response, attempt)) is None:
                break
            time.sleep(pause)
        return self._read(call, response)


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """`Client` for asyncio: the same arguments, and the same methods to await."""

    _kind = httpx.AsyncClient
    predict = _awaitable(calls.predict)
    classify = _awaitable(calls.classify)
    detect = _awaitable(calls.detect)
    segment = _awaitable(calls.segment)
    ocr = _awaitable(calls.ocr)
    embed = _awaitable(calls.embed)
    entities = _awaitable(calls.entities)
    rerank = _awaitable(calls.rerank)
    invoke = _awaitable(calls.invoke)
    models = _awaitable(calls.models)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    aclose = close

    async def send(self, call: HttpCall[Answer]) -> Answer:
        for attempt in count():
            with self._sending():
                response = await self._http.request(call.method, call.path, **call.options)
            if (pause := self._pause_after(response, attempt)) is None:
                break
            await asyncio.sleep(pause)
        return self._read(call, response)


def _seconds_to_wait(retry_after: str) -> float:
    """The header is a number of seconds or a date."""
    with suppress(ValueError):
        if 0 <= (seconds := float(retry_after)) < 1e9:
            return seconds
    with suppress(ValueError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return 1


def _error_in(response: httpx.Response) -> OarlockError:
    try:
        body = response.json()
        return error_for(body["code"], body.get("error") or body["message"])
    except (AttributeError, KeyError, TypeError, ValueError):
        status = f"{response.status_code} {response.reason_phrase}"
        code = _CODES.get(response.status_code, "internal")
        return error_for(code, f"The server answered {status}: {quote(response.text, 200)}")
