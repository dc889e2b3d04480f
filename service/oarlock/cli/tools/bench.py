"""Load on a running server, with one request, at several concurrencies."""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote as url_quote

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from oarlock.cli.tools.load_generator import Load, Target, generate
from oarlock.cli.tools.progress import Progress
from oarlock.errors import LoadError, SetupError, quote

_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.15, 1.0
_SATURATED = 0.85


@dataclass(frozen=True, slots=True)
class BenchOrder:
    url: str
    model: str | None
    version: int | None
    body: bytes | None
    api_key: str | None
    concurrencies: Sequence[int]
    seconds: float


@dataclass(frozen=True, slots=True)
class Level:
    concurrency: int
    requests: int
    """Those that succeeded. Only they count towards throughput and latency."""
    failures: dict[str, int]
    requests_per_second: float
    p50_ms: float | None
    p90_ms: float | None
    p99_ms: float | None
    mean_batch_size: float | None
    """Rows in a run, from the server's metrics."""
    client_busy: float
    client_is_bottleneck: bool


@dataclass(frozen=True, slots=True)
class Benched:
    model: str
    version: str
    request_bytes: int
    reply_bytes: int
    levels: list[Level]


async def bench(order: BenchOrder, progress: Progress) -> Benched:
    url, tls = _read_url(order.url), ssl.create_default_context()
    headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
    if key := (order.api_key or "").strip():
        if not (key.isascii() and key.isprintable()):
            raise SetupError("The API key holds characters that no header can carry.")
        headers["Authorization"] = f"Bearer {key}"
    # No proxy, since the load goes straight to the server as well.
    async with httpx.AsyncClient(
        base_url=url, headers=headers, verify=tls, trust_env=False, timeout=70
    ) as http:
        name = order.model or await _only_model(http)
        version = {} if order.version is None else {"version": order.version}
        body = order.body
        if body is None:
            body = (
                await _ask(http, "GET", f"models/{url_quote(name, safe='')}/example", params=version)
            ).content
        trial = await _ask(http, "POST", "predict", params={"model": name, **version}, content=body)
        labels = {"model": name, "version": str(_field(trial, "version"))}
        port = url.port or (443 if url.scheme == "https" else 80)
        target = Target(url.host, port, tls if url.scheme == "https" else None, _as_bytes(trial.request))

        levels = []
        for concurrency in progress.through(f"Measuring {name}", order.concurrencies):
            try:
                await generate(target, concurrency, min(order.seconds * _WARM_UP_SHARE, _LONGEST_WARM_UP))
                before = await _rows_and_runs(http, labels)
                load = await generate(target, concurrency, order.seconds)
            except OSError as error:
                reason = error.strerror or type(error).__name__
                raise LoadError(
                    f"{concurrency} connections to {url} could not be opened: {reason}."
                ) from None
            rows, runs = await _rows_and_runs(http, labels) - before
            levels.append(summarize(load, concurrency, float(rows / runs) if runs > 0 else None))
    return Benched(name, labels["version"], len(body), len(trial.content), levels)


def summarize(load: Load, concurrency: int, mean_batch_size: float | None) -> Level:
    count, busy = len(load.latencies), min(load.busy_seconds / load.seconds, 1.0)
    p50, p90, p99 = (np.percentile(load.latencies, (50, 90, 99)) * 1000).tolist() if count else [None] * 3
    rate, failures = count / load.seconds, dict(load.failures)
    return Level(concurrency, count, failures, rate, p50, p90, p99, mean_batch_size, busy, busy > _SATURATED)


def _read_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 65536:
            return url
    except httpx.InvalidURL:
        pass
    raise SetupError(f"--url: {quote(text)} is not of the form http://HOST:PORT.")


async def _ask(http: httpx.AsyncClient, method: str, route: str, **options: Any) -> httpx.Response:
    try:
        reply = await http.request(method, route, **options)
    except httpx.HTTPError as error:
        reason = str(error) or type(error).__name__
        raise SetupError(
            f"No server answers at {http.base_url} ({reason}); start one, or set --url."
        ) from None
    if reply.status_code == 401:
        raise SetupError("The server wants its API key; set OARLOCK_API_KEY.")
    if reply.status_code != 200:
        raise (SetupError if reply.status_code < 422 else LoadError)(str(_field(reply, "error")))
    return reply


def _field(reply: httpx.Response, key: str) -> Any:
    try:
        return reply.json()[key]
    except (LookupError, TypeError, ValueError):
        raise SetupError(
            f"{reply.url} gave status {reply.status_code}, and not as Oarlock would; check --url."
        ) from None


async def _only_model(http: httpx.AsyncClient) -> str:
    names = sorted({model["name"] for model in _field(await _ask(http, "GET", "models"), "models")})
    if len(names) != 1:
        raise SetupError(f"Name a model; the server has {', '.join(names) or 'none'}.")
    return str(names[0])


def _as_bytes(request: httpx.Request) -> bytes:
    head = [b"POST %s HTTP/1.1" % request.url.raw_path, *map(b": ".join, request.headers.raw)]
    return b"\r\n".join([*head, b"", request.content])


async def _rows_and_runs(http: httpx.AsyncClient, labels: dict[str, str]) -> Any:
    """NaN where a proxy hides /metrics."""
    totals = {"oarlock_batch_size_sum": 0.0, "oarlock_batch_size_count": 0.0}
    try:
        for family in text_string_to_metric_families((await http.get("metrics")).raise_for_status().text):
            totals |= {s.name: s.value for s in family.samples if s.name in totals and s.labels == labels}
    except (httpx.HTTPError, ValueError):
        return np.full(2, np.nan)
    return np.array(list(totals.values()))
