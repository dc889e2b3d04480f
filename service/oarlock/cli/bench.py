"""`oarlock bench`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.text import table
from oarlock.errors import SetupError, quote

if TYPE_CHECKING:
    from oarlock.cli.tools.bench import Benched, Level
    from oarlock.cli.tools.progress import Progress

_MOST_CONNECTIONS = 10_000
_HEADINGS = ("Concurrency", "Requests/s", "p50 ms", "p90 ms", "p99 ms", "Mean batch", "Failed", "Client busy")


def bench(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="Its name, unless the server has only one.")
    ] = None,
    url: Annotated[str, typer.Option("--url", metavar="URL", help="The server.")] = "http://127.0.0.1:8000",
    concurrency: Annotated[
        str, typer.Option("--concurrency", "-c", metavar="N,N,...", help="Requests in flight, at each level.")
    ] = "1,4,16,64",
    seconds: Annotated[
        float, typer.Option(min=0.01, callback=options.finite, help="How long each level is measured.")
    ] = 3,
    body: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON body for /predict, in place of the example.")
    ] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="OARLOCK_API_KEY", metavar="KEY", help="The server's key.")
    ] = None,
    version: options.Version = None,
    as_json: options.Json = False,
) -> None:
    """Measure a running server's throughput and latency for a model.

    oarlock bench face-embedding

    oarlock bench lenet-qat --url http://127.0.0.1:9000 -c 1,32 --seconds 10
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.cli.tools import bench

        content = body.read_bytes() if body else None
        order = bench.BenchOrder(url, model, version, content, api_key, _levels(concurrency), seconds)
        done = await bench.bench(order, progress)
        return Result(not any(level.failures for level in done.levels), done, _lines(done))

    run(work, as_json)


def _levels(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if words and all(word.isdecimal() and 1 <= int(word[:9]) <= _MOST_CONNECTIONS for word in words):
        return list(map(int, words))
    raise SetupError(f"--concurrency: expected numbers from 1 to {_MOST_CONNECTIONS}, not {quote(text)}.")


def _lines(done: "Benched") -> Iterator[str]:
    yield (
        f"{done.model} version {done.version}: {done.request_bytes:,} bytes a request, "
        f"{done.reply_bytes:,} a reply. A batch is counted in rows."
    )
    yield from table([_HEADINGS, *map(_row, done.levels)])
    for level in done.levels:
        if level.failures:
            causes = ", ".join(f"{count:,} with {cause}" for cause, count in level.failures.items())
            yield f"FAILED at concurrency {level.concurrency}: {causes}."
    if limited := [str(level.concurrency) for level in done.levels if level.client_is_bottleneck]:
        yield (
            f"At concurrency {', '.join(limited)} this client was the bottleneck, so the server can do more. "
            "Run it on a core or a machine of its own, or run several."
        )


def _row(level: "Level") -> list[str]:
    times = ["-" if ms is None else f"{ms:.2f}" for ms in (level.p50_ms, level.p90_ms, level.p99_ms)]
    batch = "-" if level.mean_batch_size is None else f"{level.mean_batch_size:.1f}"
    rate = f"{level.requests_per_second:,.{0 if level.requests_per_second >= 100 else 1}f}"
    failed = f"{sum(level.failures.values()):,}"
    return [str(level.concurrency), rate, *times, batch, failed, f"{level.client_busy:.0%}"]
