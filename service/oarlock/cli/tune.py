"""`oarlock tune`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.text import table

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress
    from oarlock.serving.plans import ContestResults, Plan
    from oarlock.serving.tuning.tuner import Outcome


def tune(
    path: options.Models,
    version: options.Version = None,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Choose each model's runtime and instances ahead of time, for `serve` with this cache.

    oarlock tune models --cache-dir /var/cache/oarlock
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.backends.runtimes import first_runtime
        from oarlock.cli.tools.tuning import tune_models

        facts: list[dict[str, Any]] = []
        lines: list[str] = []
        for source, outcome in await tune_models(options.select(path, version, cache_dir), progress):
            runtime = source.files and first_runtime(source.files, source.manifest)
            runtime = outcome.plan.candidate.runtime if outcome.plan else runtime
            facts.append(
                {"name": source.name, "version": source.version, "runtime": runtime} | _facts(outcome)
            )
            lines += _lines(f"{source.name} version {source.version}: {runtime or '-'}", outcome)
        return Result(not any(each["error"] for each in facts), {"models": facts}, lines)

    run(work, as_json)


def _facts(outcome: "Outcome") -> dict[str, Any]:
    plan = outcome.plan
    return {
        "instances": plan and plan.layout.instances,
        "threads": plan and plan.layout.threads,
        "note": plan and plan.note,
        "measured": outcome.results,
        "skipped": outcome.skipped,
        "error": outcome.problem,
    }


def _lines(title: str, outcome: "Outcome") -> Iterator[str]:
    yield f"{title} (no contest: {outcome.skipped})" if outcome.skipped else title
    if outcome.results and outcome.plan:
        yield from table(_rows(outcome.results, outcome.plan), "  ")
        yield f"  {outcome.plan.note}"
    if outcome.problem:
        yield f"  Error: {outcome.problem}"


def _rows(results: "ContestResults", plan: "Plan") -> Iterator[tuple[str, ...]]:
    yield "Runtime", "At once", "Threads", "Run, ms", "Batch", "Requests/s", "Speed", "Difference", ""
    plain = results.candidates[0].timings[0]
    for candidate in results.candidates:
        if candidate.loss:
            yield candidate.runtime, *"-" * 7, "out"
            continue
        for timing in candidate.timings:
            yield (
                candidate.runtime,
                str(timing.instances),
                str(timing.threads),
                f"{timing.seconds[1] * 1000:.2f}",
                str(timing.paying_batch()),
                f"{timing.rate():.1f}",
                f"{timing.rate() / plain.rate():.2f}x",
                "-" if candidate.difference is None else f"{candidate.difference:.1e}",
                "chosen" if timing is plan.timing else "",
            )
