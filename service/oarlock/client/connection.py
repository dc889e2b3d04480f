"""`oarlock.Client`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ssl import SSLContext
from typing import Any, Self
from zipfile import BadZipFile

import httpx

from oarlock.client.bodies import Prediction, form_files, is_by_name
from oarlock.client.items import Results, task_body
from oarlock.errors import InvalidInput, OarlockError, Timeout, Unavailable, error_for, quote

# For the replies of a proxy, which carry no `code`.
_CODES = {400: "invalid_input", 401: "unauthorized", 403: "forbidden", 404: "not_found", 408: "timeout"}
_CODES |= {413: "too_large", 429: "overloaded", 502: "unavailable", 503: "unavailable", 504: "timeout"}
_ITEM_KEYWORDS = ("image", "text", "text_pair", "rows", "columns")
_NEVER_PROXIED = ("all://127.0.0.1", "all://localhost", "all://[::1]")


class Client:
    """A connection to a server. Threads may share one.

    `timeout` is the seconds to wait for the server at each step, or None. A 503 is tried again
    `retries` times. `verify` is False or an `SSLContext` for a certificate that the system does not trust.
    Where a model's traffic is split, all requests with one `routing_key` reach one version.
    """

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
        self._http = httpx.Client(
            base_url=url if "://" in url else f"http://{url}",
            headers={name: value.encode() for name, value in headers.items() if value},
            timeout=timeout,
            verify=verify,
            mounts=dict.fromkeys(_NEVER_PROXIED),
            # Under plain uvicorn an idle connection is closed at 5 s, and a request must not cross that.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
        )
        self._address = self._http.base_url.netloc.decode()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def predict(
        self,
        model: str,
        inputs: Any = None,
        /,
        *,
        version: int | str | None = None,
        outputs: Sequence[str] | None = None,
        timeout_ms: float | None = None,
        **named: Any,
    ) -> Prediction:
        """Run a model, and return its outputs by name.

        Inputs are keywords, or a mapping for any name at all, or the one value of a model with one input.
        Each is an array or a list, ragged too, a SciPy matrix, a `Coo`, or a file as `bytes` or a `Path`.
        A list of image files is a batch. `text=`, `rows=` and `scan=` go through the model's task;
        `match` and `on_error` may stand beside `rows`.
        """
        options: dict[str, Any] = {
            key: named.pop(key) for key in ("match", "on_error") if "rows" in named and key in named
        }
        if inputs is None and is_by_name(named.get("inputs")):
            inputs = named.pop("inputs")
        given = {} if inputs is None else inputs if is_by_name(inputs) else {"input": inputs}
        if twice := given.keys() & named.keys():
            raise InvalidInput(f"Input {quote(min(twice))} is given twice.")
        if not given and not named:
            raise InvalidInput("No input is given; write predict(MODEL, NAME=array).")
        wanted = [outputs] if isinstance(outputs, str) else list(outputs or ())
        query = {"model": model, "version": version, "outputs": wanted, "timeout_ms": timeout_ms, **options}
        response = self._request(
            "POST",
            "/predict",
            params={key: value for key, value in query.items() if value is not None},
            files=form_files({**given, **named}),
            headers={"accept": "application/x-npz"},
        )
        try:
            return Prediction(response.content, response.headers)
        except (BadZipFile, ValueError):
            raise self._stranger() from None

    def classify(self, model: str | None, items: Any = None, /, **keywords: Any) -> Results:
        """The labels of pictures, text or rows. `model` may be None where only one has the task.

        Items are a file as `bytes` or a `Path`, a string, a list of either, records, or a data frame.
        Keywords are `image`, `text`, `text_pair`, `rows` and `columns` in place of `items`, `version`,
        `timeout_ms`, and the route's options, such as `top_k`.
        """
        return self._task("classify", model, items, keywords)

    def detect(self, model: str | None, items: Any = None, /, **keywords: Any) -> Results:
        """The objects in pictures. See `classify`."""
        return self._task("detect", model, items, keywords)

    def segment(self, model: str | None, items: Any = None, /, **keywords: Any) -> Results:
        """A mask for each picture. See `classify`."""
        return self._task("segment", model, items, keywords)

    def ocr(self, model: str | None, items: Any = None, /, **keywords: Any) -> Results:
        """The text on each page of pictures and documents. See `classify`."""
        return self._task("ocr", model, items, keywords)

    def embed(self, model: str | None, items: Any = None, /, **keywords: Any) -> Results:
        """A vector for each text or picture. See `classify`."""
        return self._task("embed", model, items, keywords)

    def invoke(self, model: str | None, item: Any = None, /, **keywords: Any) -> Results:
        """What the model's hooks make of a file, or of anything that JSON can hold."""
        return self._task("invoke", model, item, keywords)

    def _task(self, route: str, model: str | None, items: Any, keywords: dict[str, Any]) -> Results:
        named = {key: keywords.pop(key, None) for key in _ITEM_KEYWORDS}
        query = {key: value for key, value in {"model": model, **keywords}.items() if value is not None}
        response = self._request(
            "POST", f"/{route}", params=query, **task_body(items, named, route == "invoke")
        )
        try:
            return Results(response.json())
        except (KeyError, TypeError, ValueError):
            raise self._stranger() from None

    def models(self) -> list[dict[str, Any]]:
        """Every version of every model, as `GET /models` describes them."""
        response = self._request("GET", "/models")
        try:
            return list(response.json()["models"])
        except (KeyError, TypeError, ValueError):
            raise self._stranger() from None

    def _request(self, method: str, path: str, **options: Any) -> httpx.Response:
        response = self._send(method, path, options)
        for _ in range(self._retries):
            if response.status_code != 503:
                break
            wait = _seconds_to_wait(response.headers.get("retry-after", ""))
            if self._timeout is not None and wait > max(self._timeout, 1):
                break
            time.sleep(wait)
            response = self._send(method, path, options)
        if response.status_code != 200:
            raise _error_in(response)
        return response

    def _send(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        try:
            return self._http.request(method, path, **options)
        except httpx.TimeoutException as error:
            raise Timeout(f"The server at {self._address} did not answer in {self._timeout:g} s.") from error
        except httpx.RequestError as error:
            raise Unavailable(f"The server at {self._address} cannot be reached ({error}).") from error

    def _stranger(self) -> OarlockError:
        return OarlockError(f"The reply from {self._address} is not one that an Oarlock server gives.")


def _seconds_to_wait(retry_after: str) -> float:
    """The header is a number of seconds or a date."""
    with suppress(ValueError):
        if (seconds := float(retry_after)) >= 0:
            return seconds
    with suppress(ValueError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return 1


def _error_in(response: httpx.Response) -> OarlockError:
    try:
        body = response.json()
        return error_for(body["code"], body["error"])
    except (KeyError, TypeError, ValueError):
        status = f"{response.status_code} {response.reason_phrase}"
        code = _CODES.get(response.status_code, "internal")
        return error_for(code, f"The server answered {status}: {quote(response.text, 200)}")
